"""A mask marks some cells of a grid, and a selector finds those that a rule is to work on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from arckit.generators.scenes import GridDice, Step
from arckit.tasks.task import Grid

Mask = NDArray[np.bool_]
Selector = Callable[[Grid], Mask]


def shifted(cells: NDArray[Any], step: Step) -> NDArray[Any]:
    """Move the cells by one step. What leaves the grid is lost."""
    moved = np.roll(cells, step, axis=(0, 1))
    for lines, distance in zip((moved, moved.T), step, strict=True):
        if distance >= 0:
            lines[:distance] = 0
        else:
            lines[distance:] = 0
    return moved


def bounds(mask: Mask) -> tuple[slice, ...]:
    """Return the smallest box around the marked cells, or the whole grid if there are none."""
    if not mask.any():
        return slice(None), slice(None)
    return tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(mask))


def foreground(grid: Grid) -> Mask:
    return grid > 0


def by_color(grid: Grid) -> list[Mask]:
    return [grid == color for color in np.unique(grid) if color]


def objects(grid: Grid) -> list[Mask]:
    """Return a mask for each connected area of one color."""
    masks = []
    for color_mask in by_color(grid):
        labels, count = scipy.ndimage.label(color_mask)
        masks += [labels == label for label in range(1, count + 1)]
    return masks


def union(grid: Grid, masks: list[Mask]) -> Mask:
    marked = np.zeros(grid.shape, bool)
    for mask in masks:
        marked |= mask
    return marked


def some_cells(dice: GridDice) -> Selector:
    """Select one color, the part that is extreme by some measure, or the objects of some kind."""
    size = dice.between(1, 3)
    sign = dice.pick([1, -1])
    find_parts = dice.pick([objects, by_color])
    tests: list[Callable[[Mask], Any]] = [
        lambda mask: mask.sum() <= size,
        lambda mask: mask.sum() > size,
        lambda mask: mask.sum() > mask[1:-1, 1:-1].sum(),  # it touches the edge
        lambda mask: mask[bounds(mask)].all(),  # it is a rectangle
    ]
    passes_test = dice.pick(tests)
    measure = dice.pick([_area, _area, _top_row])

    def first_color(grid: Grid) -> Mask:
        return np.equal(grid, dice.colors[0])

    def extreme_part(grid: Grid) -> Mask:
        ranked = sorted(find_parts(grid), key=lambda mask: sign * measure(mask))
        stands_out = len(ranked) > 1 and measure(ranked[0]) != measure(ranked[1])
        return union(grid, ranked[:1] if stands_out else [])

    def passing_objects(grid: Grid) -> Mask:
        return union(grid, [mask for mask in objects(grid) if passes_test(mask)])

    return dice.pick([first_color, extreme_part, passing_objects])


def any_cells(dice: GridDice) -> Selector:
    """Select all the colored cells, or less often only some."""
    return foreground if dice.chance(0.65) else some_cells(dice)


def _area(mask: Mask) -> int:
    return int(mask.sum())


def _top_row(mask: Mask) -> int:
    rows, _ = bounds(mask)
    return int(rows.start)
