"""These rules move, copy or resize. Each function draws one rule of its kind at random.

The figure of a grid is what lies in the smallest box around its colored cells.
"""

from collections.abc import Callable

import numpy as np

from arckit.augmentations import Symmetry
from arckit.generators.drawing import Rule
from arckit.generators.masks import Mask, any_cells, bounds, by_color, objects, shifted
from arckit.generators.scenes import DIAGONAL, STRAIGHT, GridDice, Step
from arckit.tasks.task import Grid

_SYMMETRIES = [symmetry for symmetry in Symmetry if symmetry != Symmetry.IDENTITY]
_FLIPS = [Symmetry.FLIP_LEFT_RIGHT, Symmetry.FLIP_UP_DOWN, Symmetry.ROTATE_180]
_QUARTER_TURNS = [Symmetry.ROTATE_270, Symmetry.ROTATE_90]
_DOWN = (1, 0)
_RIGHT = (0, 1)


def turn(dice: GridDice) -> Rule:
    return dice.pick(_SYMMETRIES).apply


def turn_in_place(dice: GridDice) -> Rule:
    """Rotate or flip the figure within its box, if it still fits."""
    symmetry = dice.pick(_SYMMETRIES)

    def rule(grid: Grid) -> Grid:
        box = bounds(grid > 0)
        figure = symmetry.apply(grid[box])
        drawn = grid.copy()
        if figure.shape == grid[box].shape:
            drawn[box] = figure
        return drawn

    return rule


def symmetrize(dice: GridDice) -> Rule:
    """Fill the black cells from flipped or rotated images of the grid."""
    single = dice.pick(_SYMMETRIES)
    symmetries: list[Symmetry] = dice.pick([[single], _FLIPS, _QUARTER_TURNS])
    uses_ink = dice.chance(0.3)

    def rule(grid: Grid) -> Grid:
        source = np.where(grid, dice.inks[0], 0) if uses_ink else grid
        drawn = grid
        for symmetry in symmetries:
            image = symmetry.apply(source)
            if image.shape == grid.shape:
                drawn = np.where(drawn, drawn, image)
        return drawn

    return rule


def move(dice: GridDice) -> Rule:
    select = any_cells(dice)
    distance = dice.pick([1, 1, 1, 2, 2, 3])
    down, right = dice.pick(STRAIGHT * 2 + DIAGONAL)
    step = (down * distance, right * distance)
    wraps_around = dice.chance(0.35)
    keeps_source = dice.chance(0.2)

    def rule(grid: Grid) -> Grid:
        source = np.where(select(grid), grid, 0)
        moved = np.roll(source, step, axis=(0, 1)) if wraps_around else shifted(source, step)
        background = grid if keeps_source else grid - source
        return np.where(moved, moved, background)

    return rule


def move_by_color(dice: GridDice) -> Rule:
    steps = {color: dice.pick(STRAIGHT) for color in dice.colors}

    def rule(grid: Grid) -> Grid:
        drawn = np.zeros_like(grid)
        for color, step in steps.items():
            layer = np.where(grid == color, grid, 0)
            drawn = np.maximum(drawn, shifted(layer, step))
        return drawn

    return rule


def fall(dice: GridDice) -> Rule:
    """Let every cell fall on its own."""

    def rule(grid: Grid) -> Grid:
        black_first = np.argsort(grid > 0, axis=0, kind="stable")
        return np.take_along_axis(grid, black_first, axis=0)

    return rule


def slide(dice: GridDice) -> Rule:
    """Slide whole parts, until they meet the edge or other cells."""
    select = any_cells(dice)
    steps = dice.pick([[_DOWN], [_DOWN], [_DOWN, _RIGHT], [(1, 1)]])
    ways: list[Callable[[Grid], list[Mask]]] = [objects, by_color, lambda grid: [grid > 0]]
    find_parts = dice.pick(ways)

    def rule(grid: Grid) -> Grid:
        selected = np.where(select(grid), grid, 0)
        parts = [mask for mask in find_parts(selected) if mask.any()]
        lowest_first = sorted(parts, key=lambda mask: -np.flatnonzero(mask).sum())
        for mask in lowest_first:
            piece = np.where(mask, grid, 0)
            obstacles = grid - piece
            for step in steps:
                piece = _slide_to_rest(piece, step, obstacles)
            grid = obstacles + piece
        return grid

    return rule


def _slide_to_rest(piece: Grid, step: Step, obstacles: Grid) -> Grid:
    while True:
        ahead = shifted(piece, step)
        unhindered = np.count_nonzero(ahead[obstacles == 0])
        if unhindered < np.count_nonzero(piece):
            return piece
        piece = ahead


def reorder(dice: GridDice) -> Rule:
    """Put the columns in order of how full they are, or in a fixed order."""
    fixed_keys = dice.rng.random(64)
    by_fullness = dice.chance()

    def rule(grid: Grid) -> Grid:
        width = grid.shape[1]
        keys = np.count_nonzero(grid, axis=0) if by_fullness else np.resize(fixed_keys, width)
        return grid[:, np.argsort(keys, kind="stable")]

    return rule


def repeat(dice: GridDice) -> Rule:
    """Tile the grid with its first row or its figure. Each row may be rolled one cell further."""
    roll = dice.pick([0, 0, 1])
    uses_first_row = dice.chance()

    def rule(grid: Grid) -> Grid:
        height, width = grid.shape
        tile = grid[:1] if uses_first_row else grid[bounds(grid > 0)]
        tiled = np.tile(tile, grid.shape)[:height, :width]
        return np.array([np.roll(row, index * roll) for index, row in enumerate(tiled)])

    return rule


def overlay(dice: GridDice) -> Rule:
    """Combine the upper half with the lower half, or lay it on top."""
    combine = dice.pick([np.logical_and, np.logical_or, np.logical_xor, None])
    keeps_shape = dice.chance()

    def rule(grid: Grid) -> Grid:
        upper = grid[: len(grid) // 2]
        lower = grid[(len(grid) + 1) // 2 :]
        if combine is None:
            combined = np.where(upper, upper, lower)
        else:
            combined = np.where(combine(upper, lower), dice.inks[0], 0)
        return _in_corner(combined, grid) if keeps_shape else combined

    return rule


def crop(dice: GridDice) -> Rule:
    select = any_cells(dice)
    keeps_shape = dice.chance()

    def rule(grid: Grid) -> Grid:
        cropped = grid[bounds(select(grid))]
        return _in_corner(cropped, grid) if keeps_shape else cropped

    return rule


def enlarge(dice: GridDice) -> Rule:
    """Scale, tile or mirror the figure to twice its width, and mostly to twice its height too."""
    times_down, times_across = dice.pick([(2, 2), (2, 2), (1, 2)])
    method = dice.pick(["scale", "tile", "mirror"])
    keeps_shape = dice.chance(0.7)

    def rule(grid: Grid) -> Grid:
        figure = grid[bounds(grid > 0)]
        if method == "scale":
            larger = figure.repeat(times_down, axis=0).repeat(times_across, axis=1)
        elif method == "tile":
            larger = np.tile(figure, (times_down, times_across))
        else:
            height, width = figure.shape
            added = [(0, height * (times_down - 1)), (0, width * (times_across - 1))]
            larger = np.pad(figure, added, "symmetric")
        return _in_corner(larger, grid) if keeps_shape else larger

    return rule


def _in_corner(figure: Grid, like: Grid) -> Grid:
    """Put the figure at the top left of a black grid with the shape of `like`."""
    height, width = like.shape
    padded = np.pad(figure, ((0, height), (0, width)))
    return padded[:height, :width]
