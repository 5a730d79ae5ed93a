"""Generate the tasks of Xu et al. that show one rule along rows, or along columns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from arckit.generators import Generator
from arckit.support.errors import InputError
from arckit.tasks.task import COLORS, Grid, Pair


def _fill(rng: np.random.Generator, dot_color: int, gap_color: int) -> tuple[Grid, Grid]:
    """Fill the gaps in some dotted lines."""
    height = rng.integers(7, 10)
    width = rng.integers(15, 17)
    before = np.zeros((height, width), np.int8)
    after = before.copy()
    for row in rng.choice(height, rng.integers(2, 5), replace=False):
        dots = rng.integers(2, 5)
        length = 2 * dots - 1
        start = rng.integers(width - length + 1)
        stop = start + length
        before[row, start:stop:2] = dot_color
        after[row, start:stop] = gap_color
        after[row, start:stop:2] = dot_color
    return before, after


def _move(rng: np.random.Generator, wall_color: int, bar_color: int) -> tuple[Grid, Grid]:
    """Slide some bars from the right edge to a ragged wall on the left."""
    side = 10
    wall_widths = rng.integers(1, 6, side)
    before = np.zeros((side, side), np.int8)
    for row, wall_width in enumerate(wall_widths):
        before[row, :wall_width] = wall_color
    after = before.copy()
    for row in rng.choice(side, rng.integers(2, 6), replace=False):
        size = rng.integers(1, 5)
        start = wall_widths[row]
        before[row, -size:] = bar_color
        after[row, start : start + size] = bar_color
    return before, after


def _pile(rng: np.random.Generator, *_: int) -> tuple[Grid, Grid]:
    """Pile up each row's cells on the left."""
    side = rng.choice([4, 6])
    filled = rng.random((side, side)) < 0.4
    row_colors = rng.integers(1, COLORS, (side, 1))
    before = np.where(filled, row_colors, 0).astype(np.int8)
    return before, np.fliplr(np.sort(before))


# Each draws an input and its output along rows, with two colors that the whole task shares.
_RULES: dict[str, Callable[[np.random.Generator, int, int], tuple[Grid, Grid]]] = {
    "fill": _fill,
    "move": _move,
    "pile": _pile,
}
_FAMILIES = tuple(f"{rule}_{axis}" for rule in _RULES for axis in "hv")


@dataclass(frozen=True)
class Oriented(Generator):
    """Generate Fill, Move and Pile tasks. `fill_v` is `fill_h` rotated by a quarter."""

    families: tuple[str, ...] = _FAMILIES

    _KNOWN = _FAMILIES

    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        if "+" in name:
            raise InputError(f"family {name}: these families do not compose")
        rule, axis = name.split("_")
        colors = rng.choice(range(1, COLORS), 2, replace=False).tolist()
        pairs: list[Pair] = []
        while len(pairs) < count:
            before, after = _RULES[rule](rng, *colors)
            if axis == "v":
                before = np.rot90(before)
                after = np.rot90(after)
            pair = Pair(before, after)
            if not np.array_equal(before, after) and pair not in pairs:
                pairs.append(pair)
        return pairs
