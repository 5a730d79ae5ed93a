"""Generators for the 18 families of 1D-ARC (Xu et al., 2023), alone or composed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from arckit.errors import InputError
from arckit.tasks.arc1d import rules, scenes
from arckit.tasks.generator import Generator
from arckit.tasks.task import Pair


@dataclass(frozen=True)
class Family:
    scene: scenes.Scene
    rule: rules.Rule
    min_width: int
    repeats: int = 1  # a row is this many rows side by side


FAMILIES = {
    "move_1p": Family(partial(scenes.bar, room=1), partial(rules.move, distance=1), 7),
    "move_2p": Family(partial(scenes.bar, room=2), partial(rules.move, distance=2), 7),
    "move_3p": Family(partial(scenes.bar, room=3), partial(rules.move, distance=3), 7),
    "move_dp": Family(partial(scenes.bar_and_marker, max_gap=16), rules.move_to_marker, 7),
    "move_2p_dp": Family(
        partial(scenes.bar_and_marker, max_gap=2), partial(rules.move_to_marker, at_most=2), 7
    ),
    "scale_dp": Family(partial(scenes.bar_and_marker, max_gap=20), rules.grow_to_marker, 7),
    "fill": Family(scenes.two_dots, rules.fill, 8),
    "padded_fill": Family(scenes.two_dots, rules.fill, 8, repeats=3),
    "hollow": Family(partial(scenes.bar, room=0), rules.hollow, 8),
    "flip": Family(scenes.dot_and_bar, rules.flip, 9),
    "mirror": Family(scenes.bar_and_pivot, rules.mirror, 12),
    "denoising_1c": Family(scenes.bar_among_dots, rules.erase_dots, 20),
    "denoising_mc": Family(scenes.speckled_bar, rules.take_majority, 16),
    "pcopy_1c": Family(partial(scenes.pattern_and_dots, one_color=True), rules.grow_dots, 16),
    "pcopy_mc": Family(partial(scenes.pattern_and_dots, one_color=False), rules.grow_dots, 16),
    "recolor_oe": Family(scenes.odd_and_even_bars, rules.recolor_by_parity, 12),
    "recolor_cnt": Family(scenes.bars_up_to_three, rules.recolor_by_size, 12),
    "recolor_cmp": Family(scenes.long_and_short_bars, rules.recolor_longest, 14),
}
_TRIES = 1000


@dataclass(frozen=True)
class Arc1D(Generator):
    """An endless supply of single-row tasks."""

    families: tuple[str, ...] = tuple(FAMILIES)
    max_width: int = 33
    max_objects: int = 7
    max_size: int = 30

    _KNOWN = FAMILIES

    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        steps = [FAMILIES[part] for part in name.split("+")]
        palettes = [rng.permutation(range(1, 10)).tolist() for _ in steps]
        width = int(rng.integers(min(steps[0].min_width, self.max_width), self.max_width + 1))
        for wider in range(width, self.max_width + 1):  # a composition may need more room
            dice = scenes.Dice(rng, palettes[0], wider, self.max_objects, self.max_size)
            pairs: list[Pair] = []
            for _ in range(_TRIES):
                if (pair := _draw_pair(steps, palettes, dice)) and pair not in pairs:
                    pairs.append(pair)
                if len(pairs) == count:
                    return pairs
        raise InputError(
            f"family {name}: too few pairs up to width {self.max_width} that each rule changes; "
            "raise max_width or compose other families"
        )


def _draw_pair(
    steps: Sequence[Family], palettes: Sequence[rules.Palette], dice: scenes.Dice
) -> Pair | None:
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
