"""Generators of two-dimensional tasks: our own families, and the oriented ones of Xu et al."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from arckit.augmentations import Symmetry
from arckit.generators import Generator, drawing, moving
from arckit.generators import scenes as s
from arckit.support.errors import InputError
from arckit.tasks.task import Grid, Pair

_Draw = Callable[[np.random.Generator, int, int], tuple[Grid, Grid]]


class Family(NamedTuple):
    draw_rule: Callable[[s.GridDice], drawing.Rule]
    scenes: tuple[s.Scene, ...]


_OBJECTS = (s.shapes, s.blocks, s.lines, s.marked)
_ANY = (*_OBJECTS, s.noise, s.dots, s.patch, s.bars)
FAMILIES = {
    draw_rule.__name__: Family(draw_rule, scenes)
    for draw_rule, scenes in [
        (drawing.recolor, _ANY),
        (drawing.map_colors, _ANY),
        (drawing.swap_colors, (*_ANY, s.frames)),
        (drawing.take_color, (*_OBJECTS, s.marked, s.noise)),
        (drawing.color_by_size, (s.shapes, s.lines, s.noise)),
        (drawing.stamp, (s.dot, s.dots, s.dots, s.shapes, s.marked)),
        (drawing.rays, (s.dot, s.dots, s.dots, s.edge, s.marked)),
        (drawing.connect, (s.dot_pairs, s.dot_pairs, s.corners)),
        (drawing.fill_box, (s.corners, s.shapes, s.dots, s.patch)),
        (drawing.fill_holes, (s.frames, s.noise)),
        (drawing.by_neighbors, (*_OBJECTS, s.noise)),
        (drawing.mark_lines, (s.lines, s.noise, s.dots)),
        (drawing.stencil, (s.noise, s.dot, s.blocks)),
        (drawing.count, (s.dots, s.shapes)),
        (drawing.copy_to_marker, (s.marked,)),
        (drawing.touched, (s.marked, s.noise)),
        (moving.turn, _ANY),
        (moving.turn_in_place, (s.patch, s.shapes, s.marked)),
        (moving.symmetrize, (s.corner, s.half, s.shapes, s.dots)),
        (moving.move, _ANY),
        (moving.move_by_color, (s.dots, s.shapes)),
        (moving.fall, (s.noise, s.dots, s.shapes, s.edge)),
        (moving.slide, (*_OBJECTS, s.patch, s.dots)),
        (moving.reorder, (s.bars, s.bars, s.noise)),
        (moving.repeat, (s.edge, s.corner, s.patch)),
        (moving.overlay, (s.noise,)),
        (moving.crop, (s.patch, s.shapes, s.marked, s.frames)),
        (moving.enlarge, (s.patch, s.corner)),
    ]
}
_RULES_TO_TRY, _TRIES_PER_PAIR = 200, 3


@dataclass(frozen=True)
class Arc2D(Generator):
    """An endless supply of small tasks. Each draws its own variant of its family's rule."""

    families: tuple[str, ...] = tuple(FAMILIES)
    demonstrations: int = 4
    sides: tuple[int, ...] = (3, 4, 5, 5, 5, 5, 6, 7)  # a task draws from these

    _KNOWN = FAMILIES

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.sides, default=0) < 3:
            raise InputError("sides must be at least 3")

    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        for _ in range(_RULES_TO_TRY):
            if pairs := self._try([FAMILIES[part] for part in name.split("+")], count, rng):
                return pairs
        raise InputError(f"family {name}: too few grids that each rule changes; compose others")

    def _try(self, steps: list[Family], count: int, rng: np.random.Generator) -> list[Pair] | None:
        palette, used = rng.permutation(range(1, 10)).tolist(), rng.choice([1, 1, 2, 2, 2, 3, 4])
        dice = s.GridDice(rng, palette[:used], palette[4:])
        rules, scene = [step.draw_rule(dice) for step in steps], dice.pick(steps[0].scenes)
        symmetry, side = dice.pick(list(Symmetry)), dice.pick(self.sides)
        varied_sides, constant = dice.chance(0.15), dice.pick([used, used, 1, 0])
        pairs: list[Pair] = []
        for _ in range(_TRIES_PER_PAIR * count):
            shape = rng.choice(self.sides, 2) if varied_sides else (side, side)
            colors = [*palette[:constant], *rng.permutation(palette[constant:])][:used]
            scene(first := np.zeros(shape, np.int8), replace(dice, colors=colors))
            grids = [first]
            for rule in rules:
                grid = rule(grids[-1]).astype(np.int8)
                if not grid.any() or any(np.array_equal(grid, earlier) for earlier in grids):
                    break
                grids.append(grid)
            else:
                if (pair := Pair(symmetry.apply(first), symmetry.apply(grid))) not in pairs:
                    pairs.append(pair)
            if len(pairs) == count:
                return pairs
        return None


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
_ORIENTED = tuple(f"{rule}_{axis}" for rule in _RULES for axis in "hv")


@dataclass(frozen=True)
class Oriented(Generator):
    """Fill, Move and Pile along rows or columns: `fill_v` is `fill_h` turned by a quarter."""

    families: tuple[str, ...] = _ORIENTED

    _KNOWN = _ORIENTED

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
