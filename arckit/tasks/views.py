"""Views: the reversible augmentations that training, search and scoring all use."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from arckit.tasks.task import COLORS, Grid, Pair, Task


class Symmetry(StrEnum):
    """The eight symmetries of a rectangle. Rotations are anticlockwise."""

    IDENTITY = "identity"
    FLIP_LEFT_RIGHT = "flip_left_right"
    FLIP_UP_DOWN = "flip_up_down"
    ROTATE_180 = "rotate_180"
    TRANSPOSE = "transpose"
    ROTATE_270 = "rotate_270"
    ROTATE_90 = "rotate_90"
    ANTITRANSPOSE = "antitranspose"

    @property
    def transposes(self) -> bool:
        return _STEPS[self][0]

    def apply(self, grid: Grid) -> Grid:
        transposes, down, right = _STEPS[self]
        return (grid.T if transposes else grid)[::down, ::right]

    def undo(self, grid: Grid) -> Grid:
        transposes, down, right = _STEPS[self]
        return grid[::down, ::right].T if transposes else grid[::down, ::right]


# Whether to transpose first, then the directions in which to read rows and columns.
_STEPS = {
    Symmetry.IDENTITY: (False, 1, 1),
    Symmetry.FLIP_LEFT_RIGHT: (False, 1, -1),
    Symmetry.FLIP_UP_DOWN: (False, -1, 1),
    Symmetry.ROTATE_180: (False, -1, -1),
    Symmetry.TRANSPOSE: (True, 1, 1),
    Symmetry.ROTATE_270: (True, 1, -1),
    Symmetry.ROTATE_90: (True, -1, 1),
    Symmetry.ANTITRANSPOSE: (True, -1, -1),
}


@dataclass(frozen=True)
class View:
    """One way of looking at a task. `undo(apply(grid))` is `grid`."""

    symmetry: Symmetry = Symmetry.IDENTITY
    colors: tuple[int, ...] = tuple(range(COLORS))  # colors[old] is the new color
    order: tuple[int, ...] = ()  # of the demonstrations, where a model is shown any

    def apply(self, grid: Grid) -> Grid:
        return np.array(self.colors, np.int8)[self.symmetry.apply(grid)]

    def undo(self, grid: Grid) -> Grid:
        return np.argsort(self.colors).astype(np.int8)[self.symmetry.undo(grid)]

    def of(self, task: Task) -> Task:
        def seen(pair: Pair) -> Pair:
            return Pair(*map(self.apply, pair.grids))

        train = tuple(seen(task.train[index]) for index in self.order)
        return Task(task.id, train, tuple(map(seen, task.test)))


@dataclass(frozen=True)
class ViewConfig:
    symmetries: Annotated[tuple[Symmetry, ...], Field(min_length=1)] = tuple(Symmetry)
    keep_rows: bool = False  # never turn a single-row task into a column
    colors: Literal["all", "keep_black", "none"] = "all"
    recolor: Annotated[float, Field(ge=0, le=1)] = 1  # the share of views that permute them
    shuffle: bool = True

    def symmetries_for(self, task: Task) -> tuple[Symmetry, ...]:
        if self.keep_rows and all(len(grid) == 1 for grid in task.visible_grids):
            return tuple(s for s in self.symmetries if not s.transposes) or (Symmetry.IDENTITY,)
        return self.symmetries


def draw_views(task: Task, count: int, config: ViewConfig, rng: np.random.Generator) -> list[View]:
    """Views that take the symmetries in turn, each with its own colors and order."""
    return [draw_view(task, turn, config, rng) for turn in range(count)]


def draw_view(task: Task, turn: int, config: ViewConfig, rng: np.random.Generator) -> View:
    symmetries = config.symmetries_for(task)
    colors, order = np.arange(COLORS), np.arange(len(task.train))
    # In whole rounds of the symmetries, so that each of them is seen both ways.
    rounds = turn // len(symmetries)
    recolors = int((rounds + 1) * config.recolor) > int(rounds * config.recolor)
    if config.colors != "none" and recolors:
        rng.shuffle(colors[1:] if config.colors == "keep_black" else colors)
    if config.shuffle:
        rng.shuffle(order)
    return View(symmetries[turn % len(symmetries)], tuple(colors.tolist()), tuple(order.tolist()))
