"""These are the rules of 1D-ARC. Each takes any row, so that rules can follow one another.

A bar is a maximal run of one color other than black, and a dot is a bar of one cell. The palette
holds the colors that stay the same throughout a task.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

Row = list[int]
Palette = Sequence[int]
RowRule = Callable[[Row, Palette], Row]


class Bar(NamedTuple):
    start: int
    size: int
    color: int

    @property
    def stop(self) -> int:
        return self.start + self.size


def find_bars(row: Row) -> list[Bar]:
    bars = []
    start = 0
    for color, run in groupby(row):
        size = len(list(run))
        if color:
            bars.append(Bar(start, size, color))
        start += size
    return bars


def paint(row: Row, bars: Iterable[Bar]) -> Row:
    """Return a copy of the row with the bars painted on it, as far as they fit."""
    painted = list(row)
    for bar in bars:
        for cell in range(max(bar.start, 0), min(bar.stop, len(row))):
            painted[cell] = bar.color
    return painted


def move(row: Row, palette: Palette, distance: int) -> Row:
    moved = [0] * distance + row
    return moved[: len(row)]


def move_to_marker(row: Row, palette: Palette, at_most: int | None = None) -> Row:
    """Move all that comes before the last bar, which is the marker, up to that bar."""
    bars = find_bars(row)
    if len(bars) < 2:
        return row
    bar, marker = bars[-2:]
    distance = marker.start - bar.stop
    if at_most:
        distance = min(distance, at_most)
    return move(row[: marker.start], palette, distance) + row[marker.start :]


def grow_to_marker(row: Row, palette: Palette) -> Row:
    bars = find_bars(row)
    if len(bars) < 2:
        return row
    bar, marker = bars[-2:]
    return paint(row, [bar._replace(size=marker.start - bar.start)])


def fill(row: Row, palette: Palette) -> Row:
    """Grow the first bar up to the second, the third up to the fourth, and so on."""
    bars = find_bars(row)
    ends = zip(bars[::2], bars[1::2], strict=False)
    return paint(row, [left._replace(size=right.start - left.start) for left, right in ends])


def hollow(row: Row, palette: Palette) -> Row:
    insides = [Bar(bar.start + 1, bar.size - 2, color=0) for bar in find_bars(row)]
    return paint(row, insides)


def flip(row: Row, palette: Palette) -> Row:
    """Reverse the stretch from the first bar to the last."""
    bars = find_bars(row)
    if not bars:
        return row
    start = bars[0].start
    stop = bars[-1].stop
    return row[:start] + row[start:stop][::-1] + row[stop:]


def mirror(row: Row, palette: Palette) -> Row:
    """Reflect the other bars in the last one."""
    bars = find_bars(row)
    if not bars:
        return row
    *others, pivot = bars
    images = [bar._replace(start=pivot.start + pivot.stop - bar.stop) for bar in others]
    return paint([0] * len(row), [pivot, *images])


def erase_dots(row: Row, palette: Palette) -> Row:
    return paint(row, [dot._replace(color=0) for dot in _find_dots(row)])


def take_majority(row: Row, palette: Palette) -> Row:
    """Give every colored cell the most common color."""
    counts = Counter(color for color in row if color)
    majority = max(counts, key=lambda color: counts[color], default=0)
    return [majority if color else 0 for color in row]


def grow_dots(row: Row, palette: Palette) -> Row:
    return paint(row, [Bar(dot.start - 1, 3, dot.color) for dot in _find_dots(row)])


def recolor_by_parity(row: Row, palette: Palette) -> Row:
    return paint(row, [bar._replace(color=palette[1 + bar.size % 2]) for bar in find_bars(row)])


def recolor_by_size(row: Row, palette: Palette) -> Row:
    short_bars = [bar for bar in find_bars(row) if bar.size <= 3]
    return paint(row, [bar._replace(color=palette[bar.size]) for bar in short_bars])


def recolor_longest(row: Row, palette: Palette) -> Row:
    bars = find_bars(row)
    longest = max((bar.size for bar in bars), default=0)
    return paint(row, [bar._replace(color=palette[1]) for bar in bars if bar.size == longest])


def _find_dots(row: Row) -> list[Bar]:
    return [bar for bar in find_bars(row) if bar.size == 1]
