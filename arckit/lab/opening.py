"""Open run folders and plain submissions. Nothing is written, and no code that they name is run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from arckit.candidates import Candidate, CandidateSet, Result, grid_key
from arckit.run.folder import MANIFEST, REPORT, SUBMISSION, read_results, result_path, tasks_of
from arckit.run.merging import merge_results
from arckit.run.report import Run, scores
from arckit.submission import FILLER, Attempts, Submission, read_submission
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_as, read_json, read_versioned
from arckit.support.seeds import seeded
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import COLORS, MAX_SIDE, Pair, Task, TaskSet, excerpt


class Placeholder(Task):
    """It stands for a task of which a submission tells only the id and the number of tests."""


def open_run(
    folder: PathLike,
    tasks: TaskSource,
    solutions: PathLike | None = None,
    *,
    skip_faulty: bool = False,
) -> Run:
    """Return the run in `folder`, which is only read.

    Args:
        folder: The folder of a run that has ended, or one that `rerank` or `merge` wrote.
        tasks: The run's tasks. Any others among them are left out.
        solutions: Kaggle's file of test outputs, if the tasks lack them.
        skip_faulty: Leave out the tasks that cannot be read.
    """
    folder = Path(folder).expanduser()
    given = as_tasks(tasks, solutions, skip_faulty)
    for name in (REPORT, MANIFEST):
        if not (folder / name).exists():
            raise InputError(f"{folder}: no {name}, so not the folder of a run that has ended")
    report = read_versioned(folder / REPORT)
    own = _own_tasks(folder, given)
    results = _saved_results(folder, own)
    run = Run(folder, own, _with_evidence_of_stages(folder, own, results), report)
    if report.get("score") is None and own.has_answers:  # It was made without the test outputs.
        report.update(scores(own, run.submission, all_seen([run])))
    return run


def open_so_far(path: Path, given: TaskSet) -> Run:
    """Open a submission file or a run folder as it is now, even if the run is still going."""
    file = _submission_file(path)
    tasks = _own_tasks(path, given) if (path / MANIFEST).exists() else given
    results = {}
    for task_id, tests in read_submission(file, tasks).items():
        candidates = [_without_filler(attempts) for attempts in tests]
        if any(candidates):
            results[task_id] = Result(task_id, candidates)
    report = read_if_ours(file.with_name(REPORT)) if file.name == SUBMISSION else {}
    return Run(path, tasks, results | _saved_results(path, tasks), report)


def _submission_file(path: Path) -> Path:
    return path / SUBMISSION if path.is_dir() else path


def _without_filler(attempts: Attempts) -> list[Candidate]:
    """Leave out the filler at the end, so that each other attempt keeps its place."""
    grids = list(attempts)
    while grids and np.array_equal(grids[-1], FILLER):
        grids.pop()
    return [Candidate(grid) for grid in grids]


def _saved_results(folder: Path, tasks: TaskSet) -> dict[str, Result]:
    paths = {task.id: result_path(folder, task.id) for task in tasks}
    return {task_id: read_as(Result, path) for task_id, path in paths.items() if path.exists()}


def open_source(path: Path, known: TaskSet) -> Run:
    """Open a run folder or a submission file. Each task that is not `known` gets a placeholder."""
    file = _submission_file(path)
    by_id = {task.id: task for task in known}
    tasks = TaskSet(
        by_id.get(task_id) or _placeholder(task_id, count)
        for task_id, count in _test_counts(file).items()
    )
    attempts = _as_results(read_submission(file, tasks))
    if (path / MANIFEST).exists() and not has_placeholders(tasks):
        _own_tasks(path, tasks)  # This refuses a run on other tasks with the same ids.
    saved = _with_evidence_of_stages(path, tasks, read_results(path, tasks))
    return Run(path, tasks, attempts | saved, read_if_ours(file.with_name(REPORT)))


def _as_results(submission: Submission) -> dict[str, Result]:
    """Turn attempts into candidates, without the filler and without repeats."""
    results = {}
    for task_id, tests in submission.items():
        results[task_id] = Result(task_id, [])
        for attempts in tests:
            candidates = CandidateSet()
            for grid in attempts:
                if not np.array_equal(grid, FILLER):
                    candidates.add(grid)
            results[task_id].candidates.append(list(candidates))
    return results


def read_if_ours(path: Path) -> dict[str, Any]:
    """Return a report or a manifest, or nothing if the file is missing or is not one of ours."""
    with suppress(InputError):
        return read_versioned(path)
    return {}


def has_placeholders(tasks: TaskSet) -> bool:
    return any(isinstance(task, Placeholder) for task in tasks)


def all_tasks(runs: Sequence[Run]) -> TaskSet:
    """Return the tasks of all these runs, with their test outputs if any run has them."""
    tasks: dict[str, Task] = {}
    for run in runs:
        for task in run.tasks:
            earlier = tasks.setdefault(task.id, task)
            if not _is_same_task(task, earlier):
                raise InputError(f"{run.folder}: its task {task.id} differs from another run's")
            if task.has_answers or isinstance(earlier, Placeholder):
                tasks[task.id] = task
    return TaskSet(tasks.values())


def all_warnings(runs: Sequence[Run]) -> list[str]:
    return [f"{run.folder}: {text}" for run in runs for text in run.report.get("warnings", [])]


def all_seen(runs: Sequence[Run]) -> list[str]:
    """Return the ids of the tasks that the model of any of these runs was trained on."""
    return sorted({task_id for run in runs for task_id in run.report.get("seen", [])})


def _placeholder(task_id: str, tests: int) -> Placeholder:
    """Its input is as wide as any answer may be, and random so that it repeats no other task."""
    row = seeded(task_id).integers(COLORS, size=(1, MAX_SIDE))
    return Placeholder(task_id, (), (Pair(row),) * tests)


def _is_same_task(first: Task, second: Task) -> bool:
    if isinstance(first, Placeholder) or isinstance(second, Placeholder):
        return len(first.test) == len(second.test)
    return first.without_answers() == second.without_answers()


def _own_tasks(folder: Path, given: TaskSet) -> TaskSet:
    """Pick the tasks of the run in `folder` from those given."""
    identity = read_versioned(folder / MANIFEST).get("tasks")
    if identity is None:  # It was merged without its tasks, so their ids must do.
        ids = _test_counts(folder / SUBMISSION)
        own = TaskSet(task for task in given if task.id in ids)
        read_submission(folder / SUBMISSION, own)
        return own
    identified = tasks_of(folder, given)
    if not identified:
        raise InputError(f"{folder}: holds a run on other tasks ({identity})")
    return identified


def _test_counts(submission: Path) -> dict[str, int]:
    """Return the number of test inputs by task id. `read_submission` refuses malformed entries."""
    entries = read_json(submission)
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{submission}: expected attempts by task id, got {excerpt(entries)}")
    return {
        task_id: len(tests) if isinstance(tests, list) else 1 for task_id, tests in entries.items()
    }


def _with_evidence_of_stages(
    folder: Path, tasks: TaskSet, stored: dict[str, Result]
) -> dict[str, Result]:
    """Give merged results their evidence, as a stored run may have it only in `stages/N`."""
    count = len(read_if_ours(folder / REPORT).get("stages", []))
    stages = [read_results(folder / "stages" / str(n), tasks) for n in range(1, count + 1)]
    lacking = [task_id for task_id, result in stored.items() if not result.score_views]
    merged = merge_results(stages, [1] * count, lacking)
    return stored | {
        task_id: _in_stored_order(result, stored[task_id]) for task_id, result in merged.items()
    }


def _in_stored_order(merged: Result, stored: Result) -> Result:
    rankings = []
    for rivals, stored_rivals in zip(merged.candidates, stored.candidates, strict=True):
        by_grid = {grid_key(rival.grid): rival for rival in rivals}
        order = [grid_key(rival.grid) for rival in stored_rivals]
        if not by_grid.keys() >= set(order):  # The files of a stage are gone.
            return stored
        rankings.append([by_grid[key] for key in order])
    return replace(merged, candidates=rankings)
