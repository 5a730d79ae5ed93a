"""These rules paint cells. Each function draws one rule of its kind at random.

An ink of 0 mostly stands for the color of the cells at hand, as in `ink or grid.max()`.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import scipy

from arckit.generators.masks import (
    Mask,
    any_cells,
    bounds,
    by_color,
    objects,
    shifted,
    some_cells,
    union,
)
from arckit.generators.scenes import DIAGONAL, STRAIGHT, GridDice, Step
from arckit.tasks.task import COLORS, Grid

Rule = Callable[[Grid], Grid]

_VERTICAL = STRAIGHT[::2]


def recolor(dice: GridDice) -> Rule:
    """Give new colors to the selected cells or to the other colored ones. None keeps theirs."""
    select = some_cells(dice)
    ink, second_ink = dice.inks[:2]
    selected_color, other_color = dice.pick(
        [(ink, None), (0, None), (None, 0), (None, ink), (ink, second_ink)]
    )

    def rule(grid: Grid) -> Grid:
        selected = grid if selected_color is None else selected_color
        others = grid if other_color is None else np.where(grid, other_color, 0)
        return np.where(select(grid), selected, others)

    return rule


def map_colors(dice: GridDice) -> Rule:
    """Rotate the task's colors among themselves, or replace each with an ink."""
    old_colors = list(dice.colors)
    if dice.chance(0.3):
        old_colors.insert(0, 0)
    table = np.arange(COLORS, dtype=np.int8)
    if dice.chance():
        table[old_colors] = np.roll(old_colors, 1)
    else:
        table[old_colors] = np.resize(dice.inks, len(old_colors))
    return lambda grid: table[grid]


def swap_colors(dice: GridDice) -> Rule:
    """Exchange two colors. A lone color changes places with black."""
    if len(dice.colors) > 2:
        return map_colors(dice)

    def rule(grid: Grid) -> Grid:
        swapped = np.unique(grid)[-2:]
        return np.where(np.isin(grid, swapped), swapped.sum() - grid, grid)

    return rule


def take_color(dice: GridDice) -> Rule:
    """Spread the color of some cells to the other colored ones, to the black ones, or to all."""
    select = some_cells(dice)
    compare = dice.pick([np.greater, np.equal, np.greater_equal])

    def rule(grid: Grid) -> Grid:
        color = grid[select(grid)].max(initial=0)
        return np.where(compare(grid, 0), color, grid)

    return rule


def color_by_size(dice: GridDice) -> Rule:
    """Paint the objects of one, two, three and more cells in four inks."""

    def rule(grid: Grid) -> Grid:
        drawn = np.zeros_like(grid)
        for mask in objects(grid):
            size = min(int(mask.sum()), 4)
            drawn[mask] = dice.inks[size - 1]
        return drawn

    return rule


def stamp(dice: GridDice) -> Rule:
    return _spread(dice, reach=1)


def rays(dice: GridDice) -> Rule:
    return _spread(dice, reach=dice.pick([2, 8, 8, 8]))


def connect(dice: GridDice) -> Rule:
    """Draw lines between cells of one color in a row or a column, and perhaps on a diagonal."""
    ink = _ink(dice)
    allows_diagonals = dice.chance()

    def rule(grid: Grid) -> Grid:
        drawn = np.zeros_like(grid)
        for mask in by_color(grid):
            color = ink or grid[mask][0]
            for start, end in combinations(np.argwhere(mask)[:6], 2):
                shorter, longer = sorted(abs(end - start))
                if shorter == 0 or (allows_diagonals and shorter == longer):
                    line = start + np.outer(range(longer), np.sign(end - start))
                    drawn[tuple(line.T)] = color
        return np.where(grid, grid, drawn)

    return rule


def fill_box(dice: GridDice) -> Rule:
    """Fill or outline the box around each object, or around each color."""
    ink = _ink(dice)
    find_parts = dice.pick([objects, by_color, by_color])
    is_outline = dice.chance(0.3)

    def rule(grid: Grid) -> Grid:
        drawn = np.zeros_like(grid)
        for mask in find_parts(grid):
            box = drawn[bounds(mask)]
            box.fill(ink or grid[mask][0])
            if is_outline:
                box[1:-1, 1:-1] = 0
        return np.where(grid, grid, drawn)

    return rule


def fill_holes(dice: GridDice) -> Rule:
    """Paint the black cells that are enclosed, or less often those that are not."""
    ink = _ink(dice)
    paints_inside = dice.chance(0.8)

    def rule(grid: Grid) -> Grid:
        inside = scipy.ndimage.binary_fill_holes(grid)
        area = inside if paints_inside else ~inside
        return np.where(area & (grid == 0), ink or grid.max(), grid)

    return rule


def by_neighbors(dice: GridDice) -> Rule:
    """Paint the black or the colored cells that have a certain number of colored neighbors."""
    steps = dice.pick([STRAIGHT, STRAIGHT + DIAGONAL, _VERTICAL])
    threshold = dice.between(0, 4)
    compare = dice.pick([np.equal, np.greater_equal])
    paints_colored = dice.chance(0.6)
    ink = _ink(dice) if paints_colored else dice.inks[0]  # here 0 erases

    def rule(grid: Grid) -> Grid:
        colored = grid > 0
        neighbors = np.count_nonzero([shifted(colored, step) for step in steps], axis=0)
        area = colored if paints_colored else ~colored
        return np.where(area & compare(neighbors, threshold), ink, grid)

    return rule


def mark_lines(dice: GridDice) -> Rule:
    """Paint the rows, and perhaps the columns, that are empty, full, or of one color."""
    kind = dice.pick(["empty", "full", "one color"])
    paints_columns = dice.chance()

    def marked_rows(grid: Grid) -> Mask:
        fitting = grid == 0 if kind == "empty" else grid > 0
        if kind == "one color":
            fitting &= grid == grid[:, :1]
        return np.asarray(fitting.all(axis=1))

    def rule(grid: Grid) -> Grid:
        drawn = grid.copy()
        drawn[marked_rows(grid)] = dice.inks[0]
        if paints_columns:
            drawn[:, marked_rows(grid.T)] = dice.inks[0]
        return drawn

    return rule


def stencil(dice: GridDice) -> Rule:
    """Paint the same places in every grid."""
    pattern = dice.pick(["frame", "checkers", "stripes", "diagonals", "cross", "top"])
    ink = _ink(dice)
    action = dice.pick(["recolor", "replace", "paint over"])

    def rule(grid: Grid) -> Grid:
        places = _stencil_places(pattern, *grid.shape)
        if action == "recolor":  # here an ink of 0 erases
            return np.where(places & (grid > 0), ink, grid)
        elsewhere = np.zeros_like(grid) if action == "replace" else grid
        return np.where(places, ink or grid.max(), elsewhere)

    return rule


def _stencil_places(pattern: str, height: int, width: int) -> Mask:
    row, column = np.indices((height, width))
    patterns: dict[str, Mask] = {
        "frame": (row == 0) | (row == height - 1) | (column == 0) | (column == width - 1),
        "checkers": (row + column) % 2 == 0,
        "stripes": row % 2 == 0,
        "diagonals": (row == column) | (row + column == width - 1),
        "cross": (row == height // 2) | (column == width // 2),
        "top": row < height // 2,
    }
    return patterns[pattern]


def count(dice: GridDice) -> Rule:
    """Paint as many cells, in reading order, as there are selected cells or objects."""
    select = any_cells(dice)
    ink = _ink(dice)
    counts_objects = dice.chance(0.3)

    def rule(grid: Grid) -> Grid:
        selected = np.where(select(grid), grid, 0)
        number = len(objects(selected)) if counts_objects else np.count_nonzero(selected)
        drawn = np.zeros_like(grid)
        drawn.flat[:number] = ink or selected.max()
        return drawn

    return rule


def copy_to_marker(dice: GridDice) -> Rule:
    """Copy the figure to the cells of the first color, by its center or by its corner."""
    marker = dice.colors[0]
    keeps_input = dice.chance()
    is_centered = dice.chance()

    def rule(grid: Grid) -> Grid:
        figure = np.where(grid == marker, 0, grid)
        drawn = grid if keeps_input else np.zeros_like(grid)
        if not figure.any():
            return drawn
        box = bounds(figure > 0)
        anchor = [(span.start + span.stop) // 2 if is_centered else span.start for span in box]
        for target in np.argwhere(grid == marker)[:3]:
            down, right = target - anchor
            copy = shifted(figure, (down, right))
            drawn = np.where(copy, copy, drawn)
        return drawn

    return rule


def touched(dice: GridDice) -> Rule:
    """Give the objects that touch the first color that color, or another."""
    marker = dice.colors[0]
    ink = _ink(dice)

    def rule(grid: Grid) -> Grid:
        near_marker = scipy.ndimage.binary_dilation(grid == marker)
        others = objects(np.where(grid == marker, 0, grid))
        touching = [mask for mask in others if (mask & near_marker).any()]
        return np.where(union(grid, touching), ink or marker, grid)

    return rule


def _ink(dice: GridDice) -> int:
    return dice.pick([0, dice.inks[0]])


def _directions(dice: GridDice) -> list[Step]:
    every = STRAIGHT + DIAGONAL
    some = [dice.pick(every) for _ in range(dice.between(1, 3))]
    return dice.pick([STRAIGHT, DIAGONAL, every, _VERTICAL, STRAIGHT[:1], some, some])


def _spread(dice: GridDice, reach: int) -> Rule:
    """Copy the selected cells onto black ones, up to `reach` times in each of some directions."""
    select = any_cells(dice)
    keeps_source = dice.chance(0.85)
    stride = 2 if dice.chance(0.15) else 1
    directions = _directions(dice)
    first_ink = _ink(dice)
    strokes = [(step, first_ink) for step in directions]
    if dice.chance(0.25):
        strokes += [(step, dice.inks[1]) for step in _directions(dice)]

    def rule(grid: Grid) -> Grid:
        source = np.where(select(grid), grid, 0)
        drawn = grid
        copies = min(reach, max(grid.shape))
        for distance in range(stride, stride * copies + 1, stride):
            for (down, right), ink in strokes:
                copy = shifted(source, (down * distance, right * distance))
                drawn = np.where((copy > 0) & (drawn == 0), ink or copy, drawn)
        return drawn if keeps_source else drawn - source

    return rule
