"""ARGA's abstractions (Xu, Khalil and Sanner, 2023): a grid as a graph of objects, and back."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from arckit.augmentations import Symmetry
from arckit.support.errors import unknown
from arckit.tasks.task import Grid, GridLike, Pair, Task, as_grid

Cell = tuple[int, int]  # row and column
Labels = NDArray[np.int64]  # of each cell's object, or 0 if it has none
_SIDES = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
_COLUMN = _SIDES * [0, 1, 0]
_USUAL = "nbccg"  # regions of one color on black
_MARGIN = 2  # another abstraction must be this many times cheaper


def greedy_rectangles(grid: Grid, background: int) -> NDArray[np.int64]:
    """Labels by ascending color. Ties go to the leftmost, the topmost, and then the tallest."""
    labels, count = np.zeros(grid.shape, np.int64), 0
    bounds = _run_lengths(grid) * _run_lengths(grid.T).T
    for color in sorted(set(np.unique(grid).tolist()) - {background}):
        mask = grid == color
        free = [int.from_bytes(row, "little") for row in np.packbits(mask, 1, bitorder="little")]
        tops, lefts = (axis.tolist() for axis in np.nonzero(mask))
        # Areas only shrink, so a corner is measured only when its last known area leads.
        corners = sorted(zip((-bounds[mask]).tolist(), lefts, tops, strict=True))
        while corners:
            bound, left, top = heapq.heappop(corners)
            area, height = _largest(free, top, left)
            if area == -bound:
                width, count = area // height, count + 1
                labels[top : top + height, left : left + width] = count
                for row in range(top, top + height):
                    free[row] &= ~((1 << width) - 1 << left)
            elif area:
                heapq.heappush(corners, (-area, left, top))
    return labels


def _largest(free: list[int], top: int, left: int) -> tuple[int, int]:
    """Area and height of the best rectangle with this corner. A row is a bit for each cell."""
    best, shared = (0, 0), -1
    for row in range(top, len(free)):
        shared &= free[row] >> left
        if not (width := (shared ^ shared + 1).bit_length() - 1):
            break
        best = max(best, (width * (row - top + 1), row - top + 1))
    return best


def _run_lengths(grid: Grid) -> NDArray[np.int64]:
    """From each cell to the right, for as long as the color stays."""
    lengths = np.ones(grid.shape, np.int64)
    for column in reversed(range(grid.shape[1] - 1)):
        lengths[:, column] += lengths[:, column + 1] * (grid[:, column] == grid[:, column + 1])
    return lengths


class Object(NamedTuple):
    cells: Sequence[Cell]
    colors: Sequence[int]  # one for each cell


@dataclass(frozen=True)
class Graph:
    objects: list[Object]
    edges: list[tuple[int, int, str]]  # two objects that see each other, and along which axis
    shape: tuple[int, ...]
    background: int  # the color of the cells that no object has


@dataclass(frozen=True)
class Abstraction:
    label: Callable[[Grid, int], Labels]  # from the grid and its background
    on_black: bool = False  # whatever the grid's own background is
    multicolor: bool = False


def _regions(grid: Grid, background: int | None, joins: Any = _SIDES) -> Labels:
    labels, count = np.zeros(grid.shape, np.int64), 0
    for color in sorted(set(np.unique(grid).tolist()) - {background}):
        found, more = scipy.ndimage.label(grid == color, joins)
        labels += found + count * (found > 0)
        count += more
    return labels


def _without_outside(grid: Grid, background: int, corners_only: bool) -> Labels:
    labels, rim = _regions(grid, None), np.zeros(grid.shape, bool)
    if corners_only:
        rim[np.ix_([0, -1], [0, -1])] = True
    else:
        rim[[0, -1]] = rim[:, [0, -1]] = True
    return np.where(np.isin(labels, labels[rim & (grid == background)]), 0, labels)


ABSTRACTIONS = {
    "na": Abstraction(lambda grid, _: np.ones(grid.shape, np.int64), multicolor=True),
    "nbccg": Abstraction(_regions, on_black=True),
    "ccgbr": Abstraction(partial(_without_outside, corners_only=True)),
    "ccgbr2": Abstraction(partial(_without_outside, corners_only=False)),
    "ccg": Abstraction(lambda grid, _: _regions(grid, None)),
    "mcccg": Abstraction(lambda grid, b: scipy.ndimage.label(grid != b)[0], multicolor=True),
    "lrg": Abstraction(greedy_rectangles, on_black=True),
    "nbvcg": Abstraction(partial(_regions, joins=_COLUMN)),
    "nbhcg": Abstraction(partial(_regions, joins=_COLUMN.T)),
}


def find_objects(grid: GridLike, abstraction: str) -> Graph:
    """Objects of one color come in ascending color, and an object's cells in reading order."""
    if abstraction not in ABSTRACTIONS:
        raise unknown("abstraction", abstraction, ABSTRACTIONS)
    cells = as_grid(grid)
    background = background_of(cells, abstraction)
    labels = ABSTRACTIONS[abstraction].label(cells, background)
    labels = np.searchsorted(np.union1d(labels, [0]), labels)  # without gaps
    objects: list[tuple[list[Cell], list[int]]] = [([], []) for _ in range(labels.max() + 1)]
    members = zip(labels.ravel().tolist(), cells.ravel().tolist(), strict=True)
    for index, (label, color) in enumerate(members):
        objects[label][0].append(divmod(index, cells.shape[1]))
        objects[label][1].append(color)
    opaque = cells != background
    edges = dict.fromkeys(_in_sight(labels.T, opaque.T), "vertical")
    edges |= dict.fromkeys(_in_sight(labels, opaque), "horizontal")
    listed = [(i, j, edges[i, j]) for i, j in sorted(edges)]
    return Graph([Object(*parts) for parts in objects[1:]], listed, cells.shape, background)


def background_of(grid: Grid, abstraction: str) -> int:
    """Black if there is any, and else the commonest color."""
    is_black = ABSTRACTIONS[abstraction].on_black or not grid.all()
    return 0 if is_black else int(np.bincount(grid.ravel()).argmax())


def paint(objects: Iterable[Object], shape: Sequence[int], background: int = 0) -> Grid:
    """Cells outside the grid are ignored."""
    grid = np.full(shape, background, np.int8)
    for cells, colors in objects:
        for (row, column), color in zip(cells, colors, strict=True):
            if 0 <= row < shape[0] and 0 <= column < shape[1]:
                grid[row, column] = color
    return grid


def _in_sight(labels: Labels, opaque: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Along rows: cells side by side, and opaque cells with only transparent ones between."""
    rows, solid = np.nonzero(opaque)[0], labels[opaque]
    same_row = rows[1:] == rows[:-1]
    left = np.concatenate([labels[:, :-1].ravel(), solid[:-1][same_row]])
    right = np.concatenate([labels[:, 1:].ravel(), solid[1:][same_row]])
    low, high = np.minimum(left, right) - 1, np.maximum(left, right) - 1
    real = (low >= 0) & (low < high)
    return list(zip(low[real].tolist(), high[real].tolist(), strict=True))


def choose_abstraction(task: Task) -> str:
    costs = {name: sum(_cost(pair, name) for pair in task.train) for name in ABSTRACTIONS}
    costs[_USUAL] /= _MARGIN
    return min(costs, key=lambda name: (costs[name], name != _USUAL))


def _cost(pair: Pair, abstraction: str) -> float:
    """Each object counts 1. An output object counts 1 more if it is an input object that has
    moved, turned or taken one new color, and all its cells more if it is new."""
    before, after = (find_objects(grid, abstraction).objects for grid in pair.grids)
    known = {_form(thing) for thing in before}
    changed = [thing for thing in after if thing not in before]
    return len(before) + len(after) + sum(1 if _form(t) in known else len(t.cells) for t in changed)


def _form(thing: Object) -> Hashable:
    """The same wherever and however it lies. For an object of one color, in any color."""
    cells = np.array(thing.cells) - np.min(thing.cells, axis=0)
    colors = [0] * len(cells) if len(set(thing.colors)) == 1 else thing.colors
    picture = paint([Object(cells.tolist(), colors)], cells.max(axis=0) + 1, background=-1)
    return min((turned.shape, turned.tobytes()) for turned in (s.apply(picture) for s in Symmetry))
