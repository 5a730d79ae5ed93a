"""A scene paints a random input on an empty grid, with the colors of its dice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arckit.generators import Dice
from arckit.tasks.task import Grid

Step = tuple[int, int]  # down and right
STRAIGHT: list[Step] = [(-1, 0), (0, 1), (1, 0), (0, -1)]
DIAGONAL: list[Step] = [(-1, -1), (-1, 1), (1, 1), (1, -1)]


@dataclass(frozen=True)
class GridDice(Dice):
    """A scene paints with `colors`. A rule paints with `inks`, and may look for the first color."""

    colors: Sequence[int]
    inks: Sequence[int]

    def color(self, index: int) -> int:
        return self.colors[index % len(self.colors)]

    def box(self, grid: Grid, min_side: int, max_side: int) -> Grid:
        """Return a random window into the grid, through which it can be painted."""
        rows, columns = grid.shape
        height = min(self.between(min_side, max_side), rows)
        width = min(self.between(min_side, max_side), columns)
        top = self.between(0, rows - height)
        left = self.between(0, columns - width)
        return grid[top : top + height, left : left + width]

    def line(self, grid: Grid) -> Grid:
        """Return a random row or column, as such a window."""
        lines = grid if self.chance() else grid.T
        return self.pick(list(lines))


Scene = Callable[[Grid, GridDice], None]


def dots(grid: Grid, dice: GridDice) -> None:
    count = dice.between(len(dice.colors), len(dice.colors) + 2)
    for index in range(count):
        dice.box(grid, 1, 1).fill(dice.color(index))


def dot(grid: Grid, dice: GridDice) -> None:
    dice.box(grid, 1, 1).fill(dice.color(0))


def noise(grid: Grid, dice: GridDice) -> None:
    draws = dice.rng.random(grid.shape)
    density = dice.pick([0.2, 0.35, 0.5, 0.7, 1])
    filled = draws < density
    grid[filled] = dice.rng.choice(dice.colors, filled.sum())


def patch(grid: Grid, dice: GridDice) -> None:
    noise(dice.box(grid, 2, 3), dice)


def corner(grid: Grid, dice: GridDice) -> None:
    rows, columns = grid.shape
    noise(grid[: (rows + 1) // 2, : (columns + 1) // 2], dice)


def half(grid: Grid, dice: GridDice) -> None:
    noise(grid[: len(grid) // 2], dice)


def edge(grid: Grid, dice: GridDice) -> None:
    noise(grid[:1], dice)


def shapes(grid: Grid, dice: GridDice) -> None:
    """Grow a few connected shapes, each from a random cell."""
    rows, columns = grid.shape
    for index in range(dice.between(1, 3)):
        cells = [(dice.between(0, rows - 1), dice.between(0, columns - 1))]
        for _ in range(dice.between(1, 8)):
            row, column = dice.pick(cells)
            down, right = dice.pick(STRAIGHT)
            if 0 <= row + down < rows and 0 <= column + right < columns:
                cells.append((row + down, column + right))
        for cell in cells:
            grid[cell] = dice.color(index)


def blocks(grid: Grid, dice: GridDice) -> None:
    count = dice.between(1, 3)
    dice.box(grid, 2, 4).fill(dice.color(0))
    for index in range(1, count):
        dice.box(grid, 1, 3).fill(dice.color(index))


def frames(grid: Grid, dice: GridDice) -> None:
    box = dice.box(grid, 3, max(grid.shape))
    box.fill(dice.color(0))
    box[1:-1, 1:-1] = 0
    if dice.chance():
        dice.box(grid, 1, 1).fill(dice.color(1))


def lines(grid: Grid, dice: GridDice) -> None:
    for index in range(dice.between(1, 4)):
        line = dice.line(grid)
        start = 0 if dice.chance() else dice.between(0, len(line) - 2)
        length = dice.pick([2, 3, len(line), len(line)])
        line[start : start + length] = dice.color(index)


def bars(grid: Grid, dice: GridDice) -> None:
    """Stand a bar on the floor of each column, as in a bar chart."""
    for column in grid.T:
        color = dice.pick(dice.colors)
        top = dice.between(0, len(column))
        column[top:] = color


def dot_pairs(grid: Grid, dice: GridDice) -> None:
    for index in range(dice.between(1, 3)):
        line = dice.line(grid)
        line[dice.rng.choice(len(line), 2)] = dice.color(index)


def corners(grid: Grid, dice: GridDice) -> None:
    """Paint two opposite corners of one or two boxes."""
    for index in range(dice.between(1, 2)):
        box = dice.box(grid, 2, 5)
        box[0, 0] = dice.color(index)
        box[-1, -1] = dice.color(index)


def marked(grid: Grid, dice: GridDice) -> None:
    """Paint a figure in the other colors, and then one cell of the first color."""
    paint_figure = dice.pick([shapes, blocks, patch, lines])
    other_colors = dice.colors[1:] or dice.inks[-1:]
    paint_figure(grid, GridDice(dice.rng, other_colors, dice.inks))
    dot(grid, dice)
