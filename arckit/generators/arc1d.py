"""A generator for the 18 families of 1D-ARC (Xu et al., 2023), alone or composed.

A family is a rule, which takes any row so that rules can follow one another, and a scene, which
draws an input for it. A bar is a maximal run of one color other than black, and a dot is a bar
of one cell. The palette holds the colors that stay the same throughout a task.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from arckit.generators import Dice, Generator
from arckit.support.errors import InputError
from arckit.tasks.task import Pair

Row = list[int]
Palette = Sequence[int]
Rule = Callable[[Row, Palette], Row]


class Bar(NamedTuple):
    start: int
    size: int
    color: int

    @property
    def stop(self) -> int:
        return self.start + self.size


def bars(row: Row) -> list[Bar]:
    found, start = [], 0
    for color, run in groupby(row):
        size = len(list(run))
        if color:
            found.append(Bar(start, size, color))
        start += size
    return found


def paint(row: Row, strokes: Iterable[Bar]) -> Row:
    painted = list(row)
    for bar in strokes:
        for cell in range(max(bar.start, 0), min(bar.stop, len(row))):
            painted[cell] = bar.color
    return painted


def move(row: Row, palette: Palette, distance: int) -> Row:
    return ([0] * distance + row)[: len(row)]


def move_to_marker(row: Row, palette: Palette, at_most: int | None = None) -> Row:
    if len(found := bars(row)) < 2:
        return row
    *_, bar, marker = found
    gap = marker.start - bar.stop
    return move(row[: marker.start], palette, min(gap, at_most or gap)) + row[marker.start :]


def grow_to_marker(row: Row, palette: Palette) -> Row:
    if len(found := bars(row)) < 2:
        return row
    *_, bar, marker = found
    return paint(row, [bar._replace(size=marker.start - bar.start)])


def fill(row: Row, palette: Palette) -> Row:
    found = bars(row)
    pairs = zip(found[::2], found[1::2], strict=False)
    return paint(row, (left._replace(size=right.start - left.start) for left, right in pairs))


def hollow(row: Row, palette: Palette) -> Row:
    return paint(row, (Bar(bar.start + 1, bar.size - 2, 0) for bar in bars(row)))


def flip(row: Row, palette: Palette) -> Row:
    if not (found := bars(row)):
        return row
    start, stop = found[0].start, found[-1].stop
    return row[:start] + row[start:stop][::-1] + row[stop:]


def mirror(row: Row, palette: Palette) -> Row:
    if not (found := bars(row)):
        return row
    *others, pivot = found
    images = (bar._replace(start=pivot.start + pivot.stop - bar.stop) for bar in others)
    return paint([0] * len(row), [pivot, *images])


def erase_dots(row: Row, palette: Palette) -> Row:
    return paint(row, (bar._replace(color=0) for bar in bars(row) if bar.size == 1))


def take_majority(row: Row, palette: Palette) -> Row:
    counts = Counter(filter(None, row))
    majority = max(counts, key=counts.__getitem__, default=0)
    return [majority if color else 0 for color in row]


def grow_dots(row: Row, palette: Palette) -> Row:
    return paint(row, (Bar(bar.start - 1, 3, bar.color) for bar in bars(row) if bar.size == 1))


def recolor_by_parity(row: Row, palette: Palette) -> Row:
    return paint(row, (bar._replace(color=palette[1 + bar.size % 2]) for bar in bars(row)))


def recolor_by_size(row: Row, palette: Palette) -> Row:
    return paint(row, (bar._replace(color=palette[bar.size]) for bar in bars(row) if bar.size < 4))


def recolor_longest(row: Row, palette: Palette) -> Row:
    found = bars(row)
    longest = max((bar.size for bar in found), default=0)
    return paint(row, (bar._replace(color=palette[1]) for bar in found if bar.size == longest))


@dataclass(frozen=True)
class RowDice(Dice):
    """Random choices within the limits of one task."""

    palette: Palette
    width: int
    max_objects: int
    max_size: int

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, max(low, high) + 1))  # the rows' own stream

    def size(self, low: int, high: int) -> int:
        return self.between(low, min(high, self.max_size))

    def count(self, low: int, high: int) -> int:
        return self.between(low, min(high, self.max_objects))

    def gap(self, low: int, high: int) -> Row:
        return [0] * self.between(low, high)

    def color(self, other_than: int = 0) -> int:
        while (color := self.between(1, 9)) == other_than:
            pass
        return color

    def place(self, scene: Row) -> Row:
        return (self.gap(0, self.width - len(scene)) + scene + [0] * self.width)[: self.width]


RowScene = Callable[[RowDice], Row]


def bar(dice: RowDice, room: int) -> Row:
    return [dice.color()] * dice.size(3, dice.width) + [0] * room


def bar_and_marker(dice: RowDice, gap: int) -> Row:
    marker = dice.palette[0]
    return [dice.color(marker)] * dice.size(3, dice.width) + dice.gap(2, gap) + [marker]


def two_dots(dice: RowDice) -> Row:
    color = dice.color()
    return [color, *[0] * (dice.size(3, dice.width) - 2), color, 0]


def dot_and_bar(dice: RowDice) -> Row:
    dot = dice.color()
    return [dot, *[dice.color(dot)] * dice.size(2, dice.width // 2), 0]


def bar_and_pivot(dice: RowDice) -> Row:
    pivot = dice.palette[0]
    left = [dice.color(pivot)] * dice.size(2, dice.width // 3) + dice.gap(1, 5)
    return [*left, pivot, *[0] * len(left)]


def bar_among_dots(dice: RowDice) -> Row:
    sizes = [dice.size(4, 16)] + [1] * (dice.count(2, 7) - 1)
    return _spaced(dice, dice.rng.permutation(sizes).tolist(), dice.color(), max_gap=5)


def speckled_bar(dice: RowDice) -> Row:
    color = dice.color()
    scene = [color] * dice.size(9, dice.width)
    for _ in range(dice.count(2, 5) - 1):
        scene[dice.between(2, len(scene) - 3)] = dice.color(color)
    return scene


def pattern_and_dots(dice: RowDice, one_color: bool) -> Row:
    color = dice.color()
    scene = [color] * 3
    for _ in range(dice.count(2, 5) - 1):
        scene += [*dice.gap(2, 4), color if one_color else dice.color(), 0]
    return scene


def odd_and_even_bars(dice: RowDice) -> Row:
    odd, even = (dice.size(1, 6) - 1) // 2 * 2 + 1, dice.size(2, 7) // 2 * 2
    return _some_bars(dice, [odd, even], largest=6, most=5)


def bars_up_to_three(dice: RowDice) -> Row:
    return _some_bars(dice, [1, 2, 3], largest=3, most=6)


def long_and_short_bars(dice: RowDice) -> Row:
    longest = dice.size(3, 8)
    return _some_bars(dice, [longest, dice.size(1, longest - 1)], largest=longest, most=7)


def _some_bars(dice: RowDice, needed: list[int], largest: int, most: int) -> Row:
    extra = [dice.size(1, largest) for _ in range(dice.count(len(needed), most) - len(needed))]
    return _spaced(dice, dice.rng.permutation(needed + extra).tolist(), dice.palette[0], max_gap=3)


def _spaced(dice: RowDice, sizes: Sequence[int], color: int, max_gap: int) -> Row:
    scene = [color] * sizes[0]
    for size in sizes[1:]:
        scene += dice.gap(1, max_gap) + [color] * size
    return scene


@dataclass(frozen=True)
class RowFamily:
    scene: RowScene
    rule: Rule
    min_width: int
    repeats: int = 1  # a row is this many rows side by side


FAMILIES = {
    "move_1p": RowFamily(partial(bar, room=1), partial(move, distance=1), 7),
    "move_2p": RowFamily(partial(bar, room=2), partial(move, distance=2), 7),
    "move_3p": RowFamily(partial(bar, room=3), partial(move, distance=3), 7),
    "move_dp": RowFamily(partial(bar_and_marker, gap=16), move_to_marker, 7),
    "move_2p_dp": RowFamily(partial(bar_and_marker, gap=2), partial(move_to_marker, at_most=2), 7),
    "scale_dp": RowFamily(partial(bar_and_marker, gap=20), grow_to_marker, 7),
    "fill": RowFamily(two_dots, fill, 8),
    "padded_fill": RowFamily(two_dots, fill, 8, repeats=3),
    "hollow": RowFamily(partial(bar, room=0), hollow, 8),
    "flip": RowFamily(dot_and_bar, flip, 9),
    "mirror": RowFamily(bar_and_pivot, mirror, 12),
    "denoising_1c": RowFamily(bar_among_dots, erase_dots, 20),
    "denoising_mc": RowFamily(speckled_bar, take_majority, 16),
    "pcopy_1c": RowFamily(partial(pattern_and_dots, one_color=True), grow_dots, 16),
    "pcopy_mc": RowFamily(partial(pattern_and_dots, one_color=False), grow_dots, 16),
    "recolor_oe": RowFamily(odd_and_even_bars, recolor_by_parity, 12),
    "recolor_cnt": RowFamily(bars_up_to_three, recolor_by_size, 12),
    "recolor_cmp": RowFamily(long_and_short_bars, recolor_longest, 14),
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
            dice = RowDice(rng, palettes[0], wider, self.max_objects, self.max_size)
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


def _draw_pair(steps: list[RowFamily], palettes: list[Palette], dice: RowDice) -> Pair | None:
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
