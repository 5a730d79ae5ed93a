"""Generate small two-dimensional tasks, in families of our own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from arckit.augmentations import Symmetry
from arckit.generators import Generator, drawing, moving, scenes
from arckit.support.errors import InputError
from arckit.tasks.task import COLORS, Grid, Pair

_VARIANTS_TO_TRY = 200
_TRIES_PER_PAIR = 3


class Family(NamedTuple):
    """A family is a kind of rule, with the scenes that suit it. One listed twice is likelier."""

    draw_rule: Callable[[scenes.GridDice], drawing.Rule]
    scenes: tuple[scenes.Scene, ...]


_OBJECTS = (scenes.shapes, scenes.blocks, scenes.lines, scenes.marked)
_ANY = (*_OBJECTS, scenes.noise, scenes.dots, scenes.patch, scenes.bars)
_ALL_FAMILIES = [
    Family(drawing.recolor, _ANY),
    Family(drawing.map_colors, _ANY),
    Family(drawing.swap_colors, (*_ANY, scenes.frames)),
    Family(drawing.take_color, (*_OBJECTS, scenes.marked, scenes.noise)),
    Family(drawing.color_by_size, (scenes.shapes, scenes.lines, scenes.noise)),
    Family(drawing.stamp, (scenes.dot, scenes.dots, scenes.dots, scenes.shapes, scenes.marked)),
    Family(drawing.rays, (scenes.dot, scenes.dots, scenes.dots, scenes.edge, scenes.marked)),
    Family(drawing.connect, (scenes.dot_pairs, scenes.dot_pairs, scenes.corners)),
    Family(drawing.fill_box, (scenes.corners, scenes.shapes, scenes.dots, scenes.patch)),
    Family(drawing.fill_holes, (scenes.frames, scenes.noise)),
    Family(drawing.by_neighbors, (*_OBJECTS, scenes.noise)),
    Family(drawing.mark_lines, (scenes.lines, scenes.noise, scenes.dots)),
    Family(drawing.stencil, (scenes.noise, scenes.dot, scenes.blocks)),
    Family(drawing.count, (scenes.dots, scenes.shapes)),
    Family(drawing.copy_to_marker, (scenes.marked,)),
    Family(drawing.touched, (scenes.marked, scenes.noise)),
    Family(moving.turn, _ANY),
    Family(moving.turn_in_place, (scenes.patch, scenes.shapes, scenes.marked)),
    Family(moving.symmetrize, (scenes.corner, scenes.half, scenes.shapes, scenes.dots)),
    Family(moving.move, _ANY),
    Family(moving.move_by_color, (scenes.dots, scenes.shapes)),
    Family(moving.fall, (scenes.noise, scenes.dots, scenes.shapes, scenes.edge)),
    Family(moving.slide, (*_OBJECTS, scenes.patch, scenes.dots)),
    Family(moving.reorder, (scenes.bars, scenes.bars, scenes.noise)),
    Family(moving.repeat, (scenes.edge, scenes.corner, scenes.patch)),
    Family(moving.overlay, (scenes.noise,)),
    Family(moving.crop, (scenes.patch, scenes.shapes, scenes.marked, scenes.frames)),
    Family(moving.enlarge, (scenes.patch, scenes.corner)),
]
FAMILIES = {family.draw_rule.__name__: family for family in _ALL_FAMILIES}


@dataclass(frozen=True)
class Arc2D(Generator):
    """Generate any number of small tasks. Each draws its own variant of its family's rule."""

    families: tuple[str, ...] = tuple(FAMILIES)
    demonstrations: int = 4
    sides: tuple[int, ...] = (3, 4, 5, 5, 5, 5, 6, 7)  # a task draws from these

    _KNOWN = FAMILIES

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.sides, default=0) < 3:
            raise InputError("sides must be at least 3")

    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        steps = [FAMILIES[part] for part in name.split("+")]
        for _ in range(_VARIANTS_TO_TRY):
            pairs = self._try_variant(steps, count, rng)
            if len(pairs) == count:
                return pairs
        raise InputError(f"family {name}: too few grids that each rule changes; compose others")

    def _try_variant(self, steps: list[Family], count: int, rng: np.random.Generator) -> list[Pair]:
        """Draw one variant of the rules, and up to `count` pairs that show it."""
        palette = rng.permutation(range(1, COLORS)).tolist()
        color_count = rng.choice([1, 1, 2, 2, 2, 3, 4])
        dice = scenes.GridDice(rng, colors=palette[:color_count], inks=palette[4:])
        rules = [step.draw_rule(dice) for step in steps]
        paint_scene = dice.pick(steps[0].scenes)
        symmetry = dice.pick(list(Symmetry))
        side = dice.pick(self.sides)
        varies_shape = dice.chance(0.15)
        fixed_count = dice.pick([color_count, color_count, 1, 0])  # colors that all pairs share

        pairs: list[Pair] = []
        for _ in range(_TRIES_PER_PAIR * count):
            shape = rng.choice(self.sides, 2) if varies_shape else (side, side)
            colors = [*palette[:fixed_count], *rng.permutation(palette[fixed_count:])]
            before = np.zeros(shape, np.int8)
            paint_scene(before, replace(dice, colors=colors[:color_count]))
            after = _apply_rules(rules, before)
            if after is None:
                continue
            pair = Pair(symmetry.apply(before), symmetry.apply(after))
            if pair not in pairs:
                pairs.append(pair)
            if len(pairs) == count:
                break
        return pairs


def _apply_rules(rules: list[drawing.Rule], start: Grid) -> Grid | None:
    """Apply the rules in order. Return None if one gives an empty or an earlier grid."""
    grids = [start]
    for rule in rules:
        grid = rule(grids[-1]).astype(np.int8)
        if not grid.any() or any(np.array_equal(grid, earlier) for earlier in grids):
            return None
        grids.append(grid)
    return grids[-1]
