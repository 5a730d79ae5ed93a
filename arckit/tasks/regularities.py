"""What all the demonstrations of a task have in common, which its answer should have too."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from arckit.tasks.task import COLORS, Grid, Task


def _colors(grid: Grid) -> frozenset[int]:
    return frozenset(np.unique(grid).tolist())


def _counts(grid: Grid) -> tuple[int, ...]:
    return tuple(np.bincount(grid.ravel(), minlength=COLORS).tolist())


def _in_place(test: Callable[[Grid, Grid], Any]) -> Callable[[Grid, Grid], bool]:
    return lambda before, after: before.shape == after.shape and bool(np.all(test(before, after)))


def _rearranges(axis: int) -> Callable[[Grid, Grid], bool]:
    return lambda before, after: np.array_equal(np.sort(before, axis), np.sort(after, axis))


# Each describes a pair from its input and output. False says nothing, and is never a regularity.
FEATURES: dict[str, Callable[[Grid, Grid], Hashable]] = {
    "keeps the shape": lambda a, b: a.shape == b.shape,
    "is no copy": lambda a, b: not np.array_equal(a, b),
    "is not blank": lambda a, b: bool(b.any()),
    "keeps each color's count": lambda a, b: _counts(a) == _counts(b),
    "keeps the counts, in any colors": lambda a, b: sorted(_counts(a)) == sorted(_counts(b)),
    "keeps the count of black": lambda a, b: _counts(a)[0] == _counts(b)[0],
    "adds these colors": lambda a, b: _colors(b) - _colors(a),
    "drops these colors": lambda a, b: _colors(a) - _colors(b),
    "has so many colors": lambda a, b: len(_colors(b)),
    "gains so many colors": lambda a, b: len(_colors(b)) - len(_colors(a)),
    "keeps the foreground": _in_place(lambda a, b: (a == b) | (a == 0)),
    "keeps the background": _in_place(lambda a, b: (a > 0) | (b == 0)),
    "rearranges each column": _rearranges(0),
    "rearranges each row": _rearranges(1),
    "mirrors left and right": lambda a, b: np.array_equal(b, b[:, ::-1]),
    "mirrors up and down": lambda a, b: np.array_equal(b, b[::-1]),
    "is the same after a half turn": lambda a, b: np.array_equal(b, b[::-1, ::-1]),
}


def regularities(task: Task) -> dict[str, Hashable]:
    values = {name: {of(*pair.grids) for pair in task.train} for name, of in FEATURES.items()}
    shared = {name: found.pop() for name, found in values.items() if len(found) == 1}
    return {name: value for name, value in shared.items() if value is not False}


def violations(grid: Grid, task: Task, test: int) -> list[str]:
    """The regularities that this answer breaks."""
    question = task.question(test)
    return [name for name, x in regularities(task).items() if FEATURES[name](question, grid) != x]
