"""Generate the 18 families of 1D-ARC (Xu et al., 2023), alone or composed."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from arckit.generators import Generator
from arckit.generators import row_rules as rules
from arckit.generators import row_scenes as scenes
from arckit.support.errors import InputError
from arckit.tasks.task import COLORS, Pair

_TRIES_PER_WIDTH = 1000


@dataclass(frozen=True)
class RowFamily:
    """A family is a scene, which draws an input, and a rule, which gives its output."""

    scene: scenes.RowScene
    rule: rules.RowRule
    min_width: int
    repeats: int = 1  # a row is this many rows side by side


FAMILIES = {
    "move_1p": RowFamily(partial(scenes.bar, room=1), partial(rules.move, distance=1), 7),
    "move_2p": RowFamily(partial(scenes.bar, room=2), partial(rules.move, distance=2), 7),
    "move_3p": RowFamily(partial(scenes.bar, room=3), partial(rules.move, distance=3), 7),
    "move_dp": RowFamily(partial(scenes.bar_and_marker, max_gap=16), rules.move_to_marker, 7),
    "move_2p_dp": RowFamily(
        partial(scenes.bar_and_marker, max_gap=2), partial(rules.move_to_marker, at_most=2), 7
    ),
    "scale_dp": RowFamily(partial(scenes.bar_and_marker, max_gap=20), rules.grow_to_marker, 7),
    "fill": RowFamily(scenes.two_dots, rules.fill, 8),
    "padded_fill": RowFamily(scenes.two_dots, rules.fill, 8, repeats=3),
    "hollow": RowFamily(partial(scenes.bar, room=0), rules.hollow, 8),
    "flip": RowFamily(scenes.dot_and_bar, rules.flip, 9),
    "mirror": RowFamily(scenes.bar_and_pivot, rules.mirror, 12),
    "denoising_1c": RowFamily(scenes.bar_among_dots, rules.erase_dots, 20),
    "denoising_mc": RowFamily(scenes.speckled_bar, rules.take_majority, 16),
    "pcopy_1c": RowFamily(partial(scenes.pattern_and_dots, one_color=True), rules.grow_dots, 16),
    "pcopy_mc": RowFamily(partial(scenes.pattern_and_dots, one_color=False), rules.grow_dots, 16),
    "recolor_oe": RowFamily(scenes.odd_and_even_bars, rules.recolor_by_parity, 12),
    "recolor_cnt": RowFamily(scenes.bars_up_to_three, rules.recolor_by_size, 12),
    "recolor_cmp": RowFamily(scenes.long_and_short_bars, rules.recolor_longest, 14),
}


@dataclass(frozen=True)
class Arc1D(Generator):
    """Generate any number of tasks whose grids are single rows."""

    families: tuple[str, ...] = tuple(FAMILIES)
    max_width: int = 33
    max_objects: int = 7
    max_size: int = 30

    _KNOWN = FAMILIES

    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        steps = [FAMILIES[part] for part in name.split("+")]
        palettes = [rng.permutation(range(1, COLORS)).tolist() for _ in steps]
        min_width = min(steps[0].min_width, self.max_width)
        first_width = int(rng.integers(min_width, self.max_width + 1))
        for width in range(first_width, self.max_width + 1):  # a composition may need more room
            dice = scenes.RowDice(rng, palettes[0], width, self.max_objects, self.max_size)
            pairs: list[Pair] = []
            for _ in range(_TRIES_PER_WIDTH):
                pair = _draw_pair(steps, palettes, dice)
                if pair is not None and pair not in pairs:
                    pairs.append(pair)
                if len(pairs) == count:
                    return pairs
        raise InputError(
            f"family {name}: too few pairs up to width {self.max_width} that each rule changes; "
            "raise max_width or compose other families"
        )


def _draw_pair(
    steps: list[RowFamily], palettes: list[rules.Palette], dice: scenes.RowDice
) -> Pair | None:
    """Return None if the scene is too wide, or if a rule gives an empty or an earlier row."""
    scene = steps[0].scene(dice)
    if len(scene) > dice.width:
        return None
    rows = [dice.place(scene) * steps[0].repeats]
    for step, palette in zip(steps, palettes, strict=True):
        row = step.rule(rows[-1], palette)
        if row in rows or not any(row):
            return None
        rows.append(row)
    return Pair(np.array([rows[0]], np.int8), np.array([rows[-1]], np.int8))
