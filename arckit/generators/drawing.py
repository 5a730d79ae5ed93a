"""Ways to choose cells, and rules that paint them. Each function draws one of its kind."""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from arckit.generators.scenes import DIAGONAL, STRAIGHT, GridDice, Step
from arckit.tasks.task import COLORS, Grid

Rule = Callable[[Grid], Grid]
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


def recolor(dice: GridDice) -> Rule:
    choose = some_cells(dice)
    chosen, others = dice.pick(
        [(dice.inks[0], None), (0, None), (None, 0), (None, dice.inks[0]), dice.inks[:2]]
    )

    def rule(grid: Grid) -> Grid:
        rest = grid if others is None else (grid > 0) * others
        return np.where(choose(grid), grid if chosen is None else chosen, rest)

    return rule


def map_colors(dice: GridDice) -> Rule:
    table, old = np.arange(COLORS), [0] * dice.chance(0.3) + list(dice.colors)
    table[old] = np.roll(old, 1) if dice.chance() else np.resize(dice.inks, len(old))
    return lambda grid: table[grid].astype(np.int8)


def swap_colors(dice: GridDice) -> Rule:
    """Exchanges two colors; a lone color changes places with black."""

    def rule(grid: Grid) -> Grid:
        present = np.unique(grid)[-2:]
        return np.where(np.isin(grid, present), present.sum() - grid, grid)

    return rule if len(dice.colors) < 3 else map_colors(dice)


def take_color(dice: GridDice) -> Rule:
    """The color of some cells spreads to the others, to the background, or everywhere."""
    choose, where = some_cells(dice), dice.pick([np.greater, np.equal, np.greater_equal])
    return lambda grid: np.where(where(grid, 0), (grid * choose(grid)).max(), grid)


def color_by_size(dice: GridDice) -> Rule:
    inks = np.array([0, *dice.inks[:4]])
    return lambda grid: inks[sum((m * min(m.sum(), 4) for m in objects(grid)), grid * 0)]


def stamp(dice: GridDice) -> Rule:
    return _spread(dice, reach=1)


def rays(dice: GridDice) -> Rule:
    return _spread(dice, reach=dice.pick([2, 8, 8, 8]))


def connect(dice: GridDice) -> Rule:
    ink, slanted = _ink(dice), dice.chance()

    def rule(grid: Grid) -> Grid:
        drawn = grid * 0
        for mask in by_color(grid):
            for a, b in combinations(np.argwhere(mask)[:6], 2):
                near, far = sorted(abs(b - a))
                if near == 0 or (slanted and near == far):
                    line = a + np.sign(b - a) * np.arange(far)[:, None]
                    drawn[tuple(line.T)] = ink or grid[tuple(a)]
        return np.where(grid, grid, drawn)

    return rule


def fill_box(dice: GridDice) -> Rule:
    ink, parts, outline = _ink(dice), dice.pick([objects, by_color, by_color]), dice.chance(0.3)

    def rule(grid: Grid) -> Grid:
        drawn = grid * 0
        for mask in parts(grid):
            drawn[bounds(mask)] = ink or grid[mask][0]
            if outline:
                drawn[bounds(mask)][1:-1, 1:-1] = 0
        return np.where(grid, grid, drawn)

    return rule


def fill_holes(dice: GridDice) -> Rule:
    ink, inside = _ink(dice), dice.chance(0.8)

    def rule(grid: Grid) -> Grid:
        chosen = (scipy.ndimage.binary_fill_holes(grid) == inside) & (grid == 0)
        return np.where(chosen, ink or grid.max(), grid)

    return rule


def by_neighbors(dice: GridDice) -> Rule:
    """Paints the black or the colored cells that have a certain number of colored neighbors."""
    steps, count = dice.pick([STRAIGHT, STRAIGHT + DIAGONAL, STRAIGHT[::2]]), dice.between(0, 4)
    compare, colored = dice.pick([np.equal, np.greater_equal]), dice.chance(0.6)
    ink = _ink(dice) if colored else dice.inks[0]

    def rule(grid: Grid) -> Grid:
        neighbors = np.sum([shifted(grid > 0, step) for step in steps], axis=0)
        return np.where(compare(neighbors, count) & ((grid > 0) == colored), ink, grid)

    return rule


def mark_lines(dice: GridDice) -> Rule:
    """Paints the rows, and perhaps the columns, that are empty, full, or of one color."""
    kind, both = dice.between(0, 2), dice.chance()

    def rows(grid: Grid) -> Grid:
        tests = [grid == 0, grid > 0, (grid == grid[:, :1]) & (grid > 0)]
        return np.broadcast_to(tests[kind].all(axis=1, keepdims=True), grid.shape)

    return lambda grid: np.where(rows(grid) | (rows(grid.T).T & both), dice.inks[0], grid)


def stencil(dice: GridDice) -> Rule:
    """Paints, keeps or erases the same places in every grid."""
    kind, ink, action = dice.between(0, 5), _ink(dice), dice.between(0, 2)

    def rule(grid: Grid) -> Grid:
        (row, column), (tall, wide) = np.indices(grid.shape), grid.shape
        places = [
            (row % (tall - 1 or 1) == 0) | (column % (wide - 1 or 1) == 0),
            (row + column) % 2 == 0,
            row % 2 == 0,
            (row == column) | (row + column == wide - 1),
            (row == tall // 2) | (column == wide // 2),
            row < tall // 2,
        ][kind]
        if action == 0:
            return np.where(places & (grid > 0), ink, grid)
        return np.where(places, ink or grid.max(), grid * (action - 1))

    return rule


def count(dice: GridDice) -> Rule:
    """As many cells, in reading order, as there are chosen cells or objects."""
    choose, ink, whole = any_cells(dice), _ink(dice), dice.chance(0.3)

    def rule(grid: Grid) -> Grid:
        chosen = grid * choose(grid)
        number = len(objects(chosen)) if whole else np.count_nonzero(chosen)
        return (np.arange(grid.size).reshape(grid.shape) < number) * (ink or chosen.max())

    return rule


def copy_to_marker(dice: GridDice) -> Rule:
    marker, keep, centred = dice.colors[0], dice.chance(), dice.chance()

    def rule(grid: Grid) -> Grid:
        figure = grid * (grid != marker)
        anchor = [(s.start + s.stop) // 2 if centred else s.start for s in _box(figure)]
        drawn = grid if keep else grid * 0
        for row, column in np.argwhere(grid == marker)[:3]:
            copy = shifted(figure, (row - anchor[0], column - anchor[1]))
            drawn = np.where(copy, copy, drawn)
        return drawn

    return rule


def touched(dice: GridDice) -> Rule:
    """The objects that touch the first color take on that color, or another."""
    marker, ink = dice.colors[0], _ink(dice)

    def rule(grid: Grid) -> Grid:
        near = scipy.ndimage.binary_dilation(grid == marker)
        hit = [mask for mask in objects(grid * (grid != marker)) if (mask & near).any()]
        return np.where(union(grid, hit), ink or marker, grid)

    return rule


def _box(figure: Grid) -> tuple[slice, ...]:
    return bounds(figure > 0) if figure.any() else (slice(0, 1), slice(0, 1))


def _ink(dice: GridDice) -> int:
    """A fixed color, or 0 for that of the cells at hand."""
    return dice.pick([0, dice.inks[0]])


def _directions(dice: GridDice) -> list[Step]:
    every = STRAIGHT + DIAGONAL
    some = [dice.pick(every) for _ in range(dice.between(1, 3))]
    return dice.pick([STRAIGHT, DIAGONAL, every, STRAIGHT[::2], STRAIGHT[:1], some, some])


def _spread(dice: GridDice, reach: int) -> Rule:
    choose, keep, stride = any_cells(dice), dice.chance(0.85), 1 + dice.chance(0.15)
    strokes = [(_directions(dice), _ink(dice))]
    if dice.chance(0.25):
        strokes.append((_directions(dice), dice.inks[1]))

    def rule(grid: Grid) -> Grid:
        drawn, source = grid, grid * choose(grid)
        for distance, (steps, ink) in product(range(1, min(reach, max(grid.shape)) + 1), strokes):
            for down, right in steps:
                copy = shifted(source, (down * distance * stride, right * distance * stride))
                drawn = np.where((copy > 0) & (drawn == 0), ink or copy, drawn)
        return drawn if keep else drawn - source

    return rule
