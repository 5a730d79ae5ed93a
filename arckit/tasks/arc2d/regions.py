"""Sets of cells, as masks: the objects of a grid, and ways to choose some of its cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from arckit.tasks.arc2d.scenes import Dice, Step
from arckit.tasks.task import Grid

Mask = NDArray[np.bool_]
Choice = Callable[[Grid], Mask]


def shifted(cells: NDArray[Any], step: Step) -> NDArray[Any]:
    """What leaves the grid is lost."""
    moved = np.roll(cells, step, (0, 1))
    for lines, by in zip((moved, moved.T), step, strict=True):
        lines[slice(by) if by >= 0 else slice(by, None)] = 0
    return moved


def bounds(mask: Mask) -> tuple[slice, ...]:
    if not mask.any():
        return slice(None), slice(None)
    return tuple(slice(along.min(), along.max() + 1) for along in np.nonzero(mask))


def by_color(grid: Grid) -> list[Mask]:
    return [grid == color for color in np.unique(grid) if color]


def objects(grid: Grid) -> list[Mask]:
    labelled = map(scipy.ndimage.label, by_color(grid))
    return [labels == label + 1 for labels, count in labelled for label in range(count)]


def union(grid: Grid, masks: list[Mask]) -> Mask:
    return np.asarray(np.any([np.zeros(grid.shape, bool), *masks], axis=0))


def some_cells(dice: Dice) -> Choice:
    """One color, the objects that pass a test, or the object or color that leads by a measure."""
    color, size, sign = dice.colors[0], dice.between(1, 3), dice.pick([1, -1])
    parts = dice.pick([objects, by_color])
    test: Callable[[Mask], Any] = dice.pick(
        [
            lambda mask: mask.sum() <= size,
            lambda mask: mask.sum() > size,
            lambda mask: mask.sum() > mask[1:-1, 1:-1].sum(),
            lambda mask: mask[bounds(mask)].all(),
        ]
    )
    by_size = dice.pick([True, True, False])

    def measure(mask: Mask) -> int:
        return int(mask.sum() if by_size else bounds(mask)[0].start)

    def leading(grid: Grid) -> Mask:
        ranked = sorted(parts(grid), key=lambda mask: sign * measure(mask))
        clear = len(ranked) > 1 and measure(ranked[0]) != measure(ranked[1])
        return union(grid, ranked[:1] if clear else [])

    def passing(grid: Grid) -> Mask:
        return union(grid, [mask for mask in objects(grid) if test(mask)])

    return dice.pick([lambda grid: grid == color, leading, passing])


def any_cells(dice: Dice) -> Choice:
    return (lambda grid: grid > 0) if dice.chance(0.65) else some_cells(dice)
