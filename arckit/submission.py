"""A submission holds two attempts at each test input, and is scored by Kaggle's metric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from arckit.candidates import Result
from arckit.support.errors import InputError, noting
from arckit.support.files import PathLike, write_json
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Grid, Task, as_grids, excerpt, parse_grid

Attempts = tuple[Grid, ...]  # at one test input
_Faults = list[str] | None

FILLER: Grid = np.zeros((1, 1), np.int8)
_NO_GRID: Grid = np.zeros((0, 0), np.int8)  # holds the place of an invalid attempt
_KEYS = ("attempt_1", "attempt_2")


class Submission(dict[str, list[Attempts]]):
    """A submission maps a task's id to the two attempts at each of its test inputs."""

    def to_json(self) -> dict[str, Any]:
        """Return Kaggle's form, for `json.dump`."""
        return {task_id: list(map(_as_entry, tests)) for task_id, tests in self.items()}

    def save(self, path: PathLike) -> None:
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, self.to_json())


def _as_entry(attempts: Any) -> dict[str, Any]:
    if type(attempts) is dict:
        attempts = attempts.values()
    grids = _exactly_two(as_grids(attempts, "attempts"))
    return {key: grid.tolist() for key, grid in zip(_KEYS, grids, strict=True)}


def _exactly_two(grids: list[Grid]) -> Attempts:
    return (*grids, FILLER, FILLER)[:2]


def make_submission(tasks: Sequence[Task], results: Mapping[str, Result]) -> Submission:
    """Take the two best candidates for each test input, and filler where there are fewer."""

    def attempts(task: Task, test: int) -> Attempts:
        best = results[task.id].candidates[test][:2] if task.id in results else []
        return _exactly_two([candidate.grid for candidate in best])

    submission = Submission()
    for task in tasks:
        submission[task.id] = [attempts(task, test) for test in range(len(task.test))]
    return submission


def score_submission(submission: Mapping[str, Any], tasks: TaskSource, attempts: int = 2) -> float:
    """Return Kaggle's metric: the mean over the tasks of their share of solved test inputs."""
    return fmean(
        score_task(attempts_at(task, submission), task, attempts) for task in as_tasks(tasks)
    )


def score_task(tests: Sequence[Attempts], task: Task, attempts: int | None = 2) -> float:
    check_scorable(task)
    return fmean(
        any(np.array_equal(grid, pair.grids[-1]) for grid in grids[:attempts])
        for grids, pair in zip(tests, task.test, strict=True)
    )


def check_scorable(task: Task) -> None:
    if not task.has_answers:
        raise InputError(f"task {task.id}: no test outputs to score against; give solutions")


def attempts_at(task: Task, submission: Any) -> list[Attempts]:
    """Read a whole submission or the task's own part of one, in our form or in Kaggle's."""
    entries: Any = submission.get(task.id) if isinstance(submission, Mapping) else submission
    is_complete = isinstance(entries, list | tuple) and len(entries) == len(task.test)
    if is_complete and all(isinstance(entry, list | tuple) for entry in entries):
        return [tuple(as_grids(entry, f"attempts[{test}]")) for test, entry in enumerate(entries)]
    return _parse_entries(entries, task, f"submission: task {task.id}", None)


def read_submission(path: PathLike, tasks: Sequence[Task], faults: _Faults = None) -> Submission:
    """Refuse any file that does not answer exactly these tasks in exactly Kaggle's form.

    If `faults` is a list, note them there instead, and leave those attempts out.
    """
    from arckit.tasks.archives import on_disk

    return parse_submission(on_disk(Path(path).expanduser()).read(), path, tasks, faults)


def parse_submission(
    data: Any, path: PathLike, tasks: Sequence[Task], faults: _Faults = None
) -> Submission:
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected attempts by task id, got {excerpt(data)}")
    missing = [task.id for task in tasks if task.id not in data]
    if missing and (faults is None or len(missing) == len(tasks)):
        raise InputError(
            f"{path}: task {missing[0]} is missing ({len(missing)} of {len(tasks)} are); "
            "if it was solved with --limit, give the same here"
        )
    foreign = data.keys() - {task.id for task in tasks}
    with noting(faults, str(path)):
        if foreign:
            raise InputError(f"{path}: task {min(foreign)} is not among the tasks")
    submission = Submission()
    for task in tasks:
        place = f"{path}: task {task.id}"
        submission[task.id] = _parse_entries(data.get(task.id), task, place, faults)
    return submission


def _parse_entries(entries: Any, task: Task, place: str, faults: _Faults) -> list[Attempts]:
    count = len(task.test)
    with noting(faults, place):
        if entries is None:
            raise InputError(f"{place} is missing")
        if not isinstance(entries, list):
            raise InputError(f"{place}: expected a list of attempts, got {excerpt(entries)}")
        if len(entries) != count:
            raise InputError(f"{place}: {len(entries)} entries for {count} test inputs")
    tests: list[Attempts] = [()] * count
    if isinstance(entries, list):
        for test, entry in enumerate(entries[:count]):
            tests[test] = _parse_entry(entry, task.max_side, f"{place}, test[{test}]", faults)
    return tests


def _parse_entry(entry: Any, max_side: int, place: str, faults: _Faults) -> Attempts:
    with noting(faults, place):
        if not isinstance(entry, dict) or entry.keys() != set(_KEYS):
            found = list(entry) if isinstance(entry, dict) else entry
            raise InputError(f"{place}: expected attempt_1 and attempt_2, got {excerpt(found)}")
    grids = dict.fromkeys(_KEYS, _NO_GRID)
    for key in _KEYS:
        if isinstance(entry, dict) and key in entry:
            with noting(faults, place):
                grids[key] = _parse_attempt(entry[key], max_side, f"{place}.{key}")
    return tuple(grids.values())


def _parse_attempt(rows: Any, max_side: int, place: str) -> Grid:
    grid = parse_grid(rows, place)
    if max(grid.shape) > max_side:
        raise InputError(f"{place}: a side of {max(grid.shape)}, over {max_side}")
    if any(type(cell) is not int for row in rows for cell in row):
        raise InputError(f'{place}: cells must be written as integers, not as 1.0 or "1"')
    return grid
