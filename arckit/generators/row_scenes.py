"""A row scene draws the cells of one input, which are then placed somewhere in a black row."""

from collections.abc import Callable
from dataclasses import dataclass

from arckit.generators import Dice
from arckit.generators.row_rules import Palette, Row


@dataclass(frozen=True)
class RowDice(Dice):
    """These dice keep within the limits of one task."""

    palette: Palette
    width: int
    max_objects: int
    max_size: int

    def between(self, low: int, high: int) -> int:
        # This draws other numbers than `Dice.between`, and the rows depend on them.
        return int(self.rng.integers(low, max(low, high) + 1))

    def size(self, low: int, high: int) -> int:
        return self.between(low, min(high, self.max_size))

    def count(self, low: int, high: int) -> int:
        return self.between(low, min(high, self.max_objects))

    def gap(self, low: int, high: int) -> Row:
        return [0] * self.between(low, high)

    def color(self, other_than: int = 0) -> int:
        while True:
            color = self.between(1, 9)
            if color != other_than:
                return color

    def place(self, scene: Row) -> Row:
        """Put the scene at a random place in a row of the full width."""
        row = self.gap(0, self.width - len(scene)) + scene
        return row + [0] * (self.width - len(row))


RowScene = Callable[[RowDice], Row]


def bar(dice: RowDice, room: int) -> Row:
    """Draw one bar, with `room` black cells after it."""
    color = dice.color()
    size = dice.size(3, dice.width)
    return [color] * size + [0] * room


def bar_and_marker(dice: RowDice, max_gap: int) -> Row:
    marker = dice.palette[0]
    color = dice.color(other_than=marker)
    size = dice.size(3, dice.width)
    return [color] * size + dice.gap(2, max_gap) + [marker]


def two_dots(dice: RowDice) -> Row:
    color = dice.color()
    gap = [0] * (dice.size(3, dice.width) - 2)
    return [color, *gap, color, 0]


def dot_and_bar(dice: RowDice) -> Row:
    dot = dice.color()
    color = dice.color(other_than=dot)
    size = dice.size(2, dice.width // 2)
    return [dot] + [color] * size + [0]


def bar_and_pivot(dice: RowDice) -> Row:
    pivot = dice.palette[0]
    color = dice.color(other_than=pivot)
    size = dice.size(2, dice.width // 3)
    left = [color] * size + dice.gap(1, 5)
    room_for_image = [0] * len(left)
    return [*left, pivot, *room_for_image]


def bar_among_dots(dice: RowDice) -> Row:
    bar_size = dice.size(4, 16)
    dots = dice.count(2, 7) - 1
    sizes = dice.rng.permutation([bar_size] + [1] * dots).tolist()
    return _spaced_bars(dice, sizes, dice.color(), max_gap=5)


def speckled_bar(dice: RowDice) -> Row:
    color = dice.color()
    scene = [color] * dice.size(9, dice.width)
    for _ in range(dice.count(2, 5) - 1):
        speckle = dice.color(other_than=color)
        scene[dice.between(2, len(scene) - 3)] = speckle
    return scene


def pattern_and_dots(dice: RowDice, one_color: bool) -> Row:
    color = dice.color()
    scene = [color] * 3
    for _ in range(dice.count(2, 5) - 1):
        gap = dice.gap(2, 4)
        dot = color if one_color else dice.color()
        scene += [*gap, dot, 0]
    return scene


def odd_and_even_bars(dice: RowDice) -> Row:
    odd = (dice.size(1, 6) - 1) // 2 * 2 + 1
    even = dice.size(2, 7) // 2 * 2
    return _bars_including(dice, [odd, even], max_size=6, max_count=5)


def bars_up_to_three(dice: RowDice) -> Row:
    return _bars_including(dice, [1, 2, 3], max_size=3, max_count=6)


def long_and_short_bars(dice: RowDice) -> Row:
    longest = dice.size(3, 8)
    shorter = dice.size(1, longest - 1)
    return _bars_including(dice, [longest, shorter], max_size=longest, max_count=7)


def _bars_including(dice: RowDice, needed: list[int], max_size: int, max_count: int) -> Row:
    """Draw bars of the needed sizes, and perhaps some more, in a random order."""
    count = dice.count(len(needed), max_count)
    others = [dice.size(1, max_size) for _ in range(count - len(needed))]
    sizes = dice.rng.permutation(needed + others).tolist()
    return _spaced_bars(dice, sizes, dice.palette[0], max_gap=3)


def _spaced_bars(dice: RowDice, sizes: list[int], color: int, max_gap: int) -> Row:
    scene = [color] * sizes[0]
    for size in sizes[1:]:
        scene += dice.gap(1, max_gap) + [color] * size
    return scene
