"""The Fill, Move and Pile tasks of Xu et al. (2023): one rule along rows, or along columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from arckit.support.errors import InputError
from arckit.tasks.generators import Generator
from arckit.tasks.task import Grid, Pair

_Draw = Callable[[np.random.Generator, int, int], tuple[Grid, Grid]]


def _fill(rng: np.random.Generator, dots: int, between: int) -> tuple[Grid, Grid]:
    before = np.zeros((rng.integers(7, 10), rng.integers(15, 17)), np.int8)
    after = before.copy()
    for row in rng.choice(len(before), rng.integers(2, 5), replace=False):
        length = 2 * rng.integers(2, 5) - 1
        start = rng.integers(before.shape[1] - length + 1)
        after[row, start : start + length] = between
        before[row, start : start + length : 2] = after[row, start : start + length : 2] = dots
    return before, after


def _move(rng: np.random.Generator, wall: int, slider: int) -> tuple[Grid, Grid]:
    lengths = rng.integers(1, 6, 10)
    before = ((np.arange(10) < lengths[:, None]) * wall).astype(np.int8)
    after = before.copy()
    for row in rng.choice(10, rng.integers(2, 6), replace=False):
        size = rng.integers(1, 5)
        before[row, -size:] = after[row, lengths[row] : lengths[row] + size] = slider
    return before, after


def _pile(rng: np.random.Generator, *_: int) -> tuple[Grid, Grid]:
    side = rng.choice([4, 6])
    before = ((rng.random((side, side)) < 0.4) * rng.integers(1, 10, (side, 1))).astype(np.int8)
    return before, -np.sort(-before)


_RULES: dict[str, _Draw] = {"fill": _fill, "move": _move, "pile": _pile}
_FAMILIES = tuple(f"{rule}_{axis}" for rule in _RULES for axis in "hv")


@dataclass(frozen=True)
class Oriented(Generator):
    """`fill_v` is `fill_h` turned by a quarter, and so on."""

    families: tuple[str, ...] = _FAMILIES

    _KNOWN = _FAMILIES

    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        if "+" in name:
            raise InputError(f"family {name}: these families do not compose")
        rule, _, axis = name.partition("_")
        colors, pairs = rng.choice(range(1, 10), 2, replace=False).tolist(), list[Pair]()
        while len(pairs) < count:
            pair = Pair(*(np.rot90(grid, int(axis == "v")) for grid in _RULES[rule](rng, *colors)))
            if not np.array_equal(pair.input, pair.grids[-1]) and pair not in pairs:
                pairs.append(pair)
        return pairs
