"""A regularity is what all the demonstrations have in common, and an answer should have too."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import numpy as np

from arckit.tasks.task import COLORS, Grid, Pair, Task


def _colors(grid: Grid) -> frozenset[int]:
    return frozenset(grid.ravel().tolist())


def _counts(grid: Grid) -> tuple[int, ...]:
    return tuple(np.bincount(grid.ravel(), minlength=COLORS).tolist())


# Each describes a pair from its input `a` and its output `b`. False is never a regularity.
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
    "keeps the foreground": lambda a, b: a.shape == b.shape and not a[a != b].any(),
    "keeps the background": lambda a, b: a.shape == b.shape and not b[a == 0].any(),
    "rearranges each column": lambda a, b: np.array_equal(np.sort(a, 0), np.sort(b, 0)),
    "rearranges each row": lambda a, b: np.array_equal(np.sort(a, 1), np.sort(b, 1)),
    "mirrors left and right": lambda a, b: np.array_equal(b, b[:, ::-1]),
    "mirrors up and down": lambda a, b: np.array_equal(b, b[::-1]),
    "is the same after a half turn": lambda a, b: np.array_equal(b, b[::-1, ::-1]),
}


@lru_cache(maxsize=1)  # ranking asks once for each candidate
def regularities(demonstrations: tuple[Pair, ...]) -> dict[str, Hashable]:
    shared = {}
    for name, feature in FEATURES.items():
        values = {feature(*pair.grids) for pair in demonstrations}
        if len(values) == 1:
            shared[name] = values.pop()
    return {name: value for name, value in shared.items() if value is not False}


def violations(answer: Grid, task: Task, test: int) -> list[str]:
    """Return the names of the regularities that this answer breaks."""
    question = task.question(test)
    expected = regularities(task.train)
    return [name for name in expected if FEATURES[name](question, answer) != expected[name]]
