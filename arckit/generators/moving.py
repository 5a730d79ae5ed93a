"""Rules that move, copy or resize. Each function draws one rule of its kind."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arckit.augmentations import Symmetry
from arckit.generators.drawing import Rule, any_cells, bounds, by_color, objects, shifted
from arckit.generators.scenes import DIAGONAL, STRAIGHT, GridDice
from arckit.tasks.task import Grid

_TURNS = list(Symmetry)[1:]


def turn(dice: GridDice) -> Rule:
    return dice.pick(_TURNS).apply


def turn_in_place(dice: GridDice) -> Rule:
    symmetry = dice.pick(_TURNS)

    def rule(grid: Grid) -> Grid:
        turned, box = grid.copy(), bounds(grid > 0)
        if (figure := symmetry.apply(grid[box])).shape == grid[box].shape:
            turned[box] = figure
        return turned

    return rule


def symmetrize(dice: GridDice) -> Rule:
    symmetries, ink = dice.pick([[dice.pick(_TURNS)], _TURNS[:3], _TURNS[4:6]]), dice.chance(0.3)

    def rule(grid: Grid) -> Grid:
        for image in [symmetry.apply(grid) for symmetry in symmetries]:
            if image.shape == grid.shape:
                grid = np.where(grid, grid, (image > 0) * dice.inks[0] if ink else image)
        return grid

    return rule


def move(dice: GridDice) -> Rule:
    choose, distance = any_cells(dice), dice.pick([1, 1, 1, 2, 2, 3])
    down, right = dice.pick(STRAIGHT * 2 + DIAGONAL)
    step, wrap, copy = (down * distance, right * distance), dice.chance(0.35), dice.chance(0.2)

    def rule(grid: Grid) -> Grid:
        chosen = grid * choose(grid)
        moved = np.roll(chosen, step, (0, 1)) if wrap else shifted(chosen, step)
        return np.where(moved, moved, grid if copy else grid - chosen)

    return rule


def move_by_color(dice: GridDice) -> Rule:
    steps = {color: dice.pick(STRAIGHT) for color in dice.colors}
    return lambda grid: np.max([shifted(grid * (grid == c), s) for c, s in steps.items()], axis=0)


def fall(dice: GridDice) -> Rule:
    """Every cell on its own."""
    return lambda grid: np.take_along_axis(grid, np.argsort(grid > 0, 0, kind="stable"), 0)


def slide(dice: GridDice) -> Rule:
    """Whole objects, until they meet the edge or other cells."""
    choose, steps = any_cells(dice), dice.pick([[(1, 0)], [(1, 0)], [(1, 0), (0, 1)], [(1, 1)]])
    parts: Callable[[Grid], list[Any]] = dice.pick([objects, by_color, lambda grid: [grid > 0]])

    def rule(grid: Grid) -> Grid:
        lowest_first = sorted(parts(grid * choose(grid)), key=lambda m: -np.flatnonzero(m).sum())
        for mask in filter(np.any, lowest_first):
            piece, grid = grid * mask, grid * ~mask
            for step in steps:
                while np.count_nonzero((ahead := shifted(piece, step)) * (grid == 0)) == mask.sum():
                    piece = ahead
            grid = grid + piece
        return grid

    return rule


def reorder(dice: GridDice) -> Rule:
    """The columns by how full they are, or in a fixed order."""
    keys, sort = dice.rng.random(64), dice.chance()

    def rule(grid: Grid) -> Grid:
        order = np.count_nonzero(grid, 0) if sort else np.resize(keys, grid.shape[1])
        return grid[:, np.argsort(order, kind="stable")]

    return rule


def repeat(dice: GridDice) -> Rule:
    """The first row or the figure, again and again; each row may be rolled further."""
    roll, rows = dice.pick([0, 0, 1]), dice.chance()

    def rule(grid: Grid) -> Grid:
        figure = grid[:1] if rows else grid[bounds(grid > 0)]
        tiled = np.tile(figure, grid.shape)[: len(grid), : grid.shape[1]]
        return np.array([np.roll(row, index * roll) for index, row in enumerate(tiled)])

    return rule


def overlay(dice: GridDice) -> Rule:
    """The upper half with the lower half."""
    combine = dice.pick([np.logical_and, np.logical_or, np.logical_xor, None])
    same_shape = dice.chance()

    def rule(grid: Grid) -> Grid:
        upper, lower = grid[: len(grid) // 2], grid[(len(grid) + 1) // 2 :]
        both = combine(upper, lower) * dice.inks[0] if combine else np.where(upper, upper, lower)
        return _in_corner(both, grid) if same_shape else both

    return rule


def crop(dice: GridDice) -> Rule:
    choose, same_shape = any_cells(dice), dice.chance()

    def rule(grid: Grid) -> Grid:
        figure = grid[bounds(choose(grid))]
        return _in_corner(figure, grid) if same_shape else figure

    return rule


def enlarge(dice: GridDice) -> Rule:
    """The figure scaled, tiled or mirrored."""
    times, kind = dice.pick([(2, 2), (2, 2), (1, 2)]), dice.between(0, 2)
    same_shape = dice.chance(0.7)

    def rule(grid: Grid) -> Grid:
        figure = grid[bounds(grid > 0)]
        more = [(0, side * (n - 1)) for side, n in zip(figure.shape, times, strict=True)]
        larger: Grid = [
            figure.repeat(times[0], 0).repeat(times[1], 1),
            np.pad(figure, more, "wrap"),
            np.pad(figure, more, "symmetric"),
        ][kind]
        return _in_corner(larger, grid) if same_shape else larger

    return rule


def _in_corner(figure: Grid, like: Grid) -> Grid:
    tall, wide = like.shape
    return np.pad(figure, ((0, tall), (0, wide)))[:tall, :wide]
