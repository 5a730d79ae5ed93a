"""Submission files, their strict validation, and Kaggle's metric."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from arckit.candidates import Result, candidate_for
from arckit.support.errors import InputError
from arckit.support.files import PathLike, write_json
from arckit.tasks.archives import on_disk
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Grid, Task, as_grids, excerpt, parse_grid

Attempts = tuple[Grid, ...]  # two, for one test input

FILLER: Grid = np.zeros((1, 1), np.int8)
_NO_GRID: Grid = np.zeros((0, 0), np.int8)  # holds the place of an invalid attempt
_KEYS = ("attempt_1", "attempt_2")


class Submission(dict[str, list[Attempts]]):
    """By task id, the two attempts at each test input."""

    def to_json(self) -> dict[str, Any]:
        """In Kaggle's form, for `json.dump`."""

        def entry(attempts: Any) -> dict[str, Any]:
            grids = as_grids(attempts.values() if type(attempts) is dict else attempts, "attempts")
            return {k: g.tolist() for k, g in zip(_KEYS, [*grids, FILLER, FILLER], strict=False)}

        return {task_id: list(map(entry, tests)) for task_id, tests in self.items()}

    def save(self, path: PathLike) -> None:
        (path := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        write_json(path, self.to_json())


def make_submission(tasks: Sequence[Task], results: Mapping[str, Result]) -> Submission:
    """The two best candidates for each test input, and filler where there are fewer."""

    def attempts(task: Task, test: int) -> Attempts:
        best = results[task.id].candidates[test][:2] if task.id in results else []
        return (*(candidate.grid for candidate in best), FILLER, FILLER)[:2]

    return Submission({t.id: [attempts(t, test) for test in range(len(t.test))] for t in tasks})


def read_submission(
    path: PathLike, tasks: Sequence[Task], faults: list[str] | None = None
) -> Submission:
    """Refuses any file that does not answer exactly these tasks in exactly Kaggle's form.

    Given a list for the `faults`, it notes them there instead, and leaves those attempts out.
    """
    data = on_disk(file := Path(path).expanduser(), Path(file.name)).read()
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected attempts by task id, got {excerpt(data)}")
    missing = [task.id for task in tasks if task.id not in data]
    if missing and (faults is None or len(missing) == len(tasks)):
        raise InputError(
            f"{path}: task {missing[0]} is missing ({len(missing)} of {len(tasks)} are); "
            "if it was solved with --limit, give the same here"
        )
    with _noted(faults):
        if foreign := data.keys() - {task.id for task in tasks}:
            raise InputError(f"{path}: task {min(foreign)} is not among the tasks")
    return Submission(
        {t.id: _parse_task(data.get(t.id), t, f"{path}: task {t.id}", faults) for t in tasks}
    )


def as_results(submission: Submission) -> dict[str, Result]:
    """Its attempts as candidates, without the filler and without repeats."""
    results = {name: Result(name, [[] for _ in tests]) for name, tests in submission.items()}
    for name, tests in submission.items():
        for attempts, rivals in zip(tests, results[name].candidates, strict=True):
            for grid in attempts:
                if not np.array_equal(grid, FILLER):
                    candidate_for(grid, rivals)
    return results


def attempts_at(task: Task, submission: Any) -> list[Attempts]:
    """From a whole submission or from the task's own entry, ours or as `json.load` gives it."""
    entries: Any = submission.get(task.id) if isinstance(submission, Mapping) else submission
    is_whole = isinstance(entries, list | tuple) and len(entries) == len(task.test)
    if is_whole and all(isinstance(attempts, list | tuple) for attempts in entries):
        return [tuple(as_grids(x, f"attempts[{test}]")) for test, x in enumerate(entries)]
    return _parse_task(entries, task, f"submission: task {task.id}")


def score_submission(submission: Mapping[str, Any], tasks: TaskSource, attempts: int = 2) -> float:
    """Kaggle's metric: the mean over the tasks of the share of test inputs that are matched."""
    return fmean(score_task(attempts_at(t, submission), t, attempts) for t in as_tasks(tasks))


def check_scorable(task: Task) -> None:
    if not task.has_answers:
        raise InputError(f"task {task.id}: no test outputs to score against; give solutions")


def score_task(tests: Sequence[Attempts], task: Task, attempts: int | None = 2) -> float:
    check_scorable(task)
    return fmean(
        any(np.array_equal(grid, pair.grids[-1]) for grid in grids[:attempts])
        for grids, pair in zip(tests, task.test, strict=True)
    )


@contextmanager
def _noted(faults: list[str] | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if faults is None:
            raise
        faults.append(str(error))


def _parse_task(
    entries: Any, task: Task, place: str, faults: list[str] | None = None
) -> list[Attempts]:
    with _noted(faults):
        if entries is None:
            raise InputError(f"{place} is missing")
        if not isinstance(entries, list):
            raise InputError(f"{place}: expected a list of attempts, got {excerpt(entries)}")
        if len(entries) != len(task.test):
            raise InputError(f"{place}: {len(entries)} entries for {len(task.test)} test inputs")
    given = enumerate(entries[: len(task.test)] if isinstance(entries, list) else [])
    tests = [_parse_entry(x, task.max_side, f"{place}, test[{i}]", faults) for i, x in given]
    return tests + [()] * (len(task.test) - len(tests))


def _parse_entry(entry: Any, max_side: int, place: str, faults: list[str] | None) -> Attempts:
    with _noted(faults):
        if not isinstance(entry, dict) or entry.keys() != set(_KEYS):
            found = list(entry) if isinstance(entry, dict) else entry
            raise InputError(f"{place}: expected attempt_1 and attempt_2, got {excerpt(found)}")
    grids = dict.fromkeys(_KEYS, _NO_GRID)
    for key in (key for key in _KEYS if isinstance(entry, dict) and key in entry):
        with _noted(faults):
            if max((grid := parse_grid(entry[key], f"{place}.{key}")).shape) > max_side:
                raise InputError(f"{place}.{key}: a side of {max(grid.shape)}, over {max_side}")
            if any(type(cell) is not int for row in entry[key] for cell in row):
                raise InputError(
                    f'{place}.{key}: cells must be written as integers, not as 1.0 or "1"'
                )
            grids[key] = grid
    return tuple(grids.values())
