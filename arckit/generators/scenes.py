"""Random input grids. Each scene draws on an empty grid, with the colors that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from arckit.generators import Dice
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
