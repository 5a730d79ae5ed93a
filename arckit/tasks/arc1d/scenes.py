"""Random input rows for the families of 1D-ARC.

A scene is the objects and the black cells that its rule needs around them. The caller
draws again if it is too wide, and otherwise puts it somewhere in the row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from arckit.tasks.arc1d.rules import Palette, Row


@dataclass(frozen=True)
class Dice:
    """Random choices within the limits of one task."""

    rng: np.random.Generator
    palette: Palette
    width: int
    max_objects: int
    max_size: int

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, max(low, high) + 1))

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


Scene = Callable[[Dice], Row]


def bar(dice: Dice, room: int) -> Row:
    return [dice.color()] * dice.size(3, dice.width) + [0] * room


def bar_and_marker(dice: Dice, max_gap: int) -> Row:
    marker = dice.palette[0]
    return [dice.color(marker)] * dice.size(3, dice.width) + dice.gap(2, max_gap) + [marker]


def two_dots(dice: Dice) -> Row:
    color = dice.color()
    return [color, *[0] * (dice.size(3, dice.width) - 2), color, 0]


def dot_and_bar(dice: Dice) -> Row:
    dot = dice.color()
    return [dot, *[dice.color(dot)] * dice.size(2, dice.width // 2), 0]


def bar_and_pivot(dice: Dice) -> Row:
    pivot = dice.palette[0]
    left = [dice.color(pivot)] * dice.size(2, dice.width // 3) + dice.gap(1, 5)
    return [*left, pivot, *[0] * len(left)]


def bar_among_dots(dice: Dice) -> Row:
    sizes = [dice.size(4, 16)] + [1] * (dice.count(2, 7) - 1)
    return _spaced(dice, dice.rng.permutation(sizes).tolist(), dice.color(), max_gap=5)


def speckled_bar(dice: Dice) -> Row:
    color = dice.color()
    scene = [color] * dice.size(9, dice.width)
    for _ in range(dice.count(2, 5) - 1):
        scene[dice.between(2, len(scene) - 3)] = dice.color(color)
    return scene


def pattern_and_dots(dice: Dice, one_color: bool) -> Row:
    color = dice.color()
    scene = [color] * 3
    for _ in range(dice.count(2, 5) - 1):
        scene += [*dice.gap(2, 4), color if one_color else dice.color(), 0]
    return scene


def odd_and_even_bars(dice: Dice) -> Row:
    odd, even = (dice.size(1, 6) - 1) // 2 * 2 + 1, dice.size(2, 7) // 2 * 2
    return _some_bars(dice, [odd, even], largest=6, most=5)


def bars_up_to_three(dice: Dice) -> Row:
    return _some_bars(dice, [1, 2, 3], largest=3, most=6)


def long_and_short_bars(dice: Dice) -> Row:
    longest = dice.size(3, 8)
    return _some_bars(dice, [longest, dice.size(1, longest - 1)], largest=longest, most=7)


def _some_bars(dice: Dice, needed: list[int], largest: int, most: int) -> Row:
    extra = [dice.size(1, largest) for _ in range(dice.count(len(needed), most) - len(needed))]
    return _spaced(dice, dice.rng.permutation(needed + extra).tolist(), dice.palette[0], max_gap=3)


def _spaced(dice: Dice, sizes: Sequence[int], color: int, max_gap: int) -> Row:
    scene = [color] * sizes[0]
    for size in sizes[1:]:
        scene += dice.gap(1, max_gap) + [color] * size
    return scene
