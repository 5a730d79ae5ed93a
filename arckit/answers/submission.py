"""Submission files, their strict validation, and Kaggle's metric."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from arckit.answers.candidate import Result
from arckit.errors import InputError
from arckit.files import PathLike, read_json, write_json
from arckit.tasks.parsing import excerpt, parse_grid
from arckit.tasks.task import Grid, Task

Attempts = tuple[Grid, ...]  # two, for one test input
Submission = Mapping[str, Sequence[Attempts]]

FILLER: Grid = np.zeros((1, 1), np.int8)
_KEYS = ("attempt_1", "attempt_2")


def make_submission(tasks: Sequence[Task], results: Mapping[str, Result]) -> Submission:
    """The two best candidates for each test input, and filler where there are fewer."""

    def attempts(task: Task, test: int) -> Attempts:
        best = results[task.id].candidates[test][:2] if task.id in results else []
        return (*(candidate.grid for candidate in best), FILLER, FILLER)[:2]

    return {task.id: [attempts(task, test) for test in range(len(task.test))] for task in tasks}


def write_submission(path: Path, submission: Submission) -> None:
    def entry(attempts: Attempts) -> dict[str, Any]:
        return {key: grid.tolist() for key, grid in zip(_KEYS, attempts, strict=True)}

    write_json(path, {task: list(map(entry, tests)) for task, tests in submission.items()})


def read_submission(path: PathLike, tasks: Sequence[Task]) -> Submission:
    """Refuses any file that does not answer exactly these tasks in exactly Kaggle's form."""
    data = read_json(Path(path).expanduser())
    if not isinstance(data, dict):
        raise InputError(f"{path}: expected attempts by task id, got {excerpt(data)}")
    if missing := [task.id for task in tasks if task.id not in data]:
        raise InputError(
            f"{path}: task {missing[0]} is missing ({len(missing)} of {len(tasks)} are); "
            "if it was solved with --limit, give the same here"
        )
    if foreign := data.keys() - {task.id for task in tasks}:
        raise InputError(f"{path}: task {min(foreign)} is not among the tasks")
    return {task.id: _parse_task(data[task.id], task, f"{path}: task {task.id}") for task in tasks}


def score_submission(submission: Submission, tasks: Sequence[Task], attempts: int = 2) -> float:
    """The mean over all tasks of the share of test inputs that an attempt matches."""
    return fmean(score_task(submission[task.id], task, attempts) for task in tasks)


def check_scorable(task: Task) -> None:
    if not task.has_answers:
        raise InputError(f"task {task.id}: no test outputs to score against; give solutions")


def score_task(tests: Sequence[Attempts], task: Task, attempts: int | None = 2) -> float:
    check_scorable(task)
    return fmean(
        any(np.array_equal(grid, pair.grids[-1]) for grid in grids[:attempts])
        for grids, pair in zip(tests, task.test, strict=True)
    )


def _parse_task(entries: Any, task: Task, place: str) -> list[Attempts]:
    if not isinstance(entries, list):
        raise InputError(f"{place}: expected a list of attempts, got {excerpt(entries)}")
    if len(entries) != len(task.test):
        raise InputError(f"{place}: {len(entries)} entries for {len(task.test)} test inputs")
    return [
        _parse_entry(entry, task.max_side, f"{place}, test[{index}]")
        for index, entry in enumerate(entries)
    ]


def _parse_entry(entry: Any, max_side: int, place: str) -> Attempts:
    if not isinstance(entry, dict) or entry.keys() != set(_KEYS):
        found = list(entry) if isinstance(entry, dict) else entry
        raise InputError(f"{place}: expected attempt_1 and attempt_2, got {excerpt(found)}")
    grids = tuple(parse_grid(entry[key], f"{place}.{key}") for key in _KEYS)
    for key, grid in zip(_KEYS, grids, strict=True):
        if max(grid.shape) > max_side:
            raise InputError(f"{place}.{key}: a side of {max(grid.shape)}, over {max_side}")
        if any(type(cell) is not int for row in entry[key] for cell in row):
            raise InputError(
                f'{place}.{key}: cells must be written as integers, as 1 and not 1.0 or "1"'
            )
    return grids
