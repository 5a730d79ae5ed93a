"""Random input grids, and ways to choose some of their cells.

Each scene draws on an empty grid, with the colors that it is given.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from arckit.tasks.generators import Dice
from arckit.tasks.task import Grid

Step = tuple[int, int]
STRAIGHT: list[Step] = [(-1, 0), (0, 1), (1, 0), (0, -1)]
DIAGONAL: list[Step] = [(-1, -1), (-1, 1), (1, 1), (1, -1)]


@dataclass(frozen=True)
class GridDice(Dice):
    """A rule paints with `inks`, and may look for the first of `colors`."""

    colors: Sequence[int]
    inks: Sequence[int]

    def color(self, turn: int) -> int:
        return self.colors[turn % len(self.colors)]

    def box(self, grid: Grid, least: int, most: int) -> Grid:
        """A window into `grid`, to be painted."""
        tall, wide = (min(self.between(least, most), side) for side in grid.shape)
        top, left = self.between(0, len(grid) - tall), self.between(0, grid.shape[1] - wide)
        return grid[top : top + tall, left : left + wide]


Scene = Callable[[Grid, GridDice], None]


def dots(grid: Grid, dice: GridDice) -> None:
    for turn in range(dice.between(len(dice.colors), len(dice.colors) + 2)):
        dice.box(grid, 1, 1)[:] = dice.color(turn)


def dot(grid: Grid, dice: GridDice) -> None:
    dice.box(grid, 1, 1)[:] = dice.color(0)


def noise(grid: Grid, dice: GridDice) -> None:
    filled = dice.rng.random(grid.shape) < dice.pick([0.2, 0.35, 0.5, 0.7, 1])
    grid[filled] = dice.rng.choice(dice.colors, filled.sum())


def patch(grid: Grid, dice: GridDice) -> None:
    noise(dice.box(grid, 2, 3), dice)


def corner(grid: Grid, dice: GridDice) -> None:
    noise(grid[: (len(grid) + 1) // 2, : (grid.shape[1] + 1) // 2], dice)


def half(grid: Grid, dice: GridDice) -> None:
    noise(grid[: len(grid) // 2], dice)


def edge(grid: Grid, dice: GridDice) -> None:
    noise(grid[:1], dice)


def shapes(grid: Grid, dice: GridDice) -> None:
    for turn in range(dice.between(1, 3)):
        cells = [(dice.between(0, len(grid) - 1), dice.between(0, grid.shape[1] - 1))]
        for _ in range(dice.between(1, 8)):
            (row, column), (down, right) = dice.pick(cells), dice.pick(STRAIGHT)
            if 0 <= row + down < len(grid) and 0 <= column + right < grid.shape[1]:
                cells.append((row + down, column + right))
        grid[tuple(np.transpose(cells))] = dice.color(turn)


def blocks(grid: Grid, dice: GridDice) -> None:
    for turn in range(dice.between(1, 3)):
        dice.box(grid, 1 if turn else 2, 3 if turn else 4)[:] = dice.color(turn)


def frames(grid: Grid, dice: GridDice) -> None:
    box = dice.box(grid, 3, max(grid.shape))
    box[:] = dice.color(0)
    box[1:-1, 1:-1] = 0
    if dice.chance():
        dice.box(grid, 1, 1)[:] = dice.color(1)


def lines(grid: Grid, dice: GridDice) -> None:
    for turn in range(dice.between(1, 4)):
        line = dice.pick(list(grid if dice.chance() else grid.T))
        start = 0 if dice.chance() else dice.between(0, len(line) - 2)
        line[start : start + dice.pick([2, 3, len(line), len(line)])] = dice.color(turn)


def bars(grid: Grid, dice: GridDice) -> None:
    for column in grid.T:
        column[dice.between(0, len(column)) :] = dice.pick(dice.colors)


def dot_pairs(grid: Grid, dice: GridDice) -> None:
    for turn in range(dice.between(1, 3)):
        line = dice.pick(list(grid if dice.chance() else grid.T))
        line[dice.rng.choice(len(line), 2)] = dice.color(turn)


def corners(grid: Grid, dice: GridDice) -> None:
    for turn in range(dice.between(1, 2)):
        box = dice.box(grid, 2, 5)
        box[0, 0] = box[-1, -1] = dice.color(turn)


def marked(grid: Grid, dice: GridDice) -> None:
    """A figure, and one cell of the first color."""
    figure = dice.pick([shapes, blocks, patch, lines])
    figure(grid, GridDice(dice.rng, dice.colors[1:] or dice.inks[-1:], dice.inks))
    dot(grid, dice)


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


def some_cells(dice: GridDice) -> Choice:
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


def any_cells(dice: GridDice) -> Choice:
    return (lambda grid: grid > 0) if dice.chance(0.65) else some_cells(dice)
