"""Turn a grid into a graph of objects and back, and choose the abstraction for a task."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arckit.augmentations import Symmetry
from arckit.prompting.abstractions import ABSTRACTIONS as ABSTRACTIONS
from arckit.prompting.abstractions import Labels
from arckit.support.errors import unknown
from arckit.tasks.task import Grid, GridLike, Pair, Task, as_grid

Cell = tuple[int, int]  # row and column
_USUAL = "nbccg"  # regions of one color on black
_MARGIN = 2  # another abstraction must be this many times cheaper


class Object(NamedTuple):
    cells: Sequence[Cell]
    colors: Sequence[int]  # one for each cell


@dataclass(frozen=True)
class Graph:
    objects: list[Object]
    edges: list[tuple[int, int, str]]  # two objects that see each other, and along which axis
    shape: tuple[int, ...]
    background: int  # the color of the cells that no object has


def find_objects(grid: GridLike, abstraction: str) -> Graph:
    """Objects of one color come in ascending color, and an object's cells in reading order."""
    if abstraction not in ABSTRACTIONS:
        raise unknown("abstraction", abstraction, ABSTRACTIONS)
    colors = as_grid(grid)
    background = background_of(colors, abstraction)
    labels = ABSTRACTIONS[abstraction].label(colors, background)
    labels = np.searchsorted(np.union1d(labels, [0]), labels)  # numbered without gaps

    is_opaque = colors != background
    axes = dict.fromkeys(_in_sight(labels.T, is_opaque.T), "vertical")
    axes |= dict.fromkeys(_in_sight(labels, is_opaque), "horizontal")
    edges = [(first, second, axes[first, second]) for first, second in sorted(axes)]
    return Graph(_collect_objects(colors, labels), edges, colors.shape, background)


def background_of(grid: Grid, abstraction: str) -> int:
    """Return black if the grid has any, and otherwise its most common color."""
    if ABSTRACTIONS[abstraction].on_black or not grid.all():
        return 0
    return int(np.bincount(grid.ravel()).argmax())


def paint(objects: Iterable[Object], shape: Sequence[int], background: int = 0) -> Grid:
    """Draw the objects on a new grid. Cells outside it are ignored."""
    grid = np.full(shape, background, np.int8)
    for cells, colors in objects:
        for (row, column), color in zip(cells, colors, strict=True):
            if 0 <= row < shape[0] and 0 <= column < shape[1]:
                grid[row, column] = color
    return grid


def _collect_objects(grid: Grid, labels: Labels) -> list[Object]:
    label_count = labels.max() + 1
    cells: list[list[Cell]] = [[] for _ in range(label_count)]
    colors: list[list[int]] = [[] for _ in range(label_count)]
    width = grid.shape[1]
    flat_colors = grid.ravel().tolist()
    for index, label in enumerate(labels.ravel().tolist()):
        cells[label].append(divmod(index, width))
        colors[label].append(flat_colors[index])
    return [Object(cells[label], colors[label]) for label in range(1, label_count)]


def _in_sight(labels: Labels, is_opaque: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the indices of objects that see each other along a row, the lower one first.

    Two cells do if they lie side by side, or if both are opaque and no cell between them is.
    """
    opaque_labels = labels[is_opaque]  # in reading order
    opaque_rows = np.nonzero(is_opaque)[0]
    in_same_row = opaque_rows[:-1] == opaque_rows[1:]
    left = np.concatenate([labels[:, :-1].ravel(), opaque_labels[:-1][in_same_row]])
    right = np.concatenate([labels[:, 1:].ravel(), opaque_labels[1:][in_same_row]])
    lower = np.minimum(left, right) - 1
    higher = np.maximum(left, right) - 1
    are_two_objects = (lower >= 0) & (lower < higher)
    return list(zip(lower[are_two_objects].tolist(), higher[are_two_objects].tolist(), strict=True))


def choose_abstraction(task: Task) -> str:
    """Return the abstraction in which the demonstrations are cheapest to describe."""
    costs = {name: sum(_cost(pair, name) for pair in task.train) for name in ABSTRACTIONS}
    cheapest = min(costs, key=lambda name: costs[name])
    return cheapest if _MARGIN * costs[cheapest] < costs[_USUAL] else _USUAL


def _cost(pair: Pair, abstraction: str) -> int:
    """Each object costs 1, and an output object costs more unless the input has it as it is."""
    inputs, outputs = (find_objects(grid, abstraction).objects for grid in pair.grids)
    known_forms = {_form(thing) for thing in inputs}
    cost = len(inputs) + len(outputs)
    for thing in outputs:
        if thing in inputs:
            continue
        if _form(thing) in known_forms:  # it has moved, turned or taken one new color
            cost += 1
        else:
            cost += len(thing.cells)
    return cost


def _form(thing: Object) -> Hashable:
    """Return a key that is the same wherever and however the object lies, and in any one color."""
    cells = np.array(thing.cells) - np.min(thing.cells, axis=0)
    has_one_color = len(set(thing.colors)) == 1
    colors = [0] * len(cells) if has_one_color else thing.colors
    picture = paint([Object(cells.tolist(), colors)], cells.max(axis=0) + 1, background=-1)
    images = [symmetry.apply(picture) for symmetry in Symmetry]
    return min((image.shape, image.tobytes()) for image in images)
