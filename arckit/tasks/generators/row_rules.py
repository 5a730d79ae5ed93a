"""The transformations of 1D-ARC. Each takes any row, so that rules can follow one another.

A bar is a maximal run of one color other than black, and a dot is a bar of one cell.
The palette holds the colors that stay the same throughout a task.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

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
