"""Training, search and scoring all look at a task through augmentations, called views.

A view can be undone exactly, so an answer that is found under any view is an answer to the task.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from arckit.support.errors import InputError
from arckit.support.plugins import OwnCode, Plugin, check_signature, defined_at
from arckit.support.seeds import seeded
from arckit.support.settings import as_whole, override
from arckit.tasks.task import COLORS, Grid, GridLike, Pair, Task, as_grid, as_task


class Symmetry(StrEnum):
    """A rectangle has these eight symmetries. Rotations are anticlockwise."""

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

    def apply(self, grid: GridLike) -> Grid:
        transposes, down, right = _STEPS[self]
        cells = grid if isinstance(grid, np.ndarray) else as_grid(grid)
        if transposes:
            cells = cells.T
        return cells[::down, ::right]

    def undo(self, grid: GridLike) -> Grid:
        return _INVERSES.get(self, self).apply(grid)


# Each says whether to transpose first, and then in which directions to read rows and columns.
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
# Every other symmetry undoes itself.
_INVERSES = {Symmetry.ROTATE_90: Symmetry.ROTATE_270, Symmetry.ROTATE_270: Symmetry.ROTATE_90}


@dataclass(frozen=True)
class View:
    """A view is a symmetry, a permutation of the colors and an order of the demonstrations.

    Example:
        >>> View(Symmetry.TRANSPOSE).apply([[1, 2]]).tolist()
        [[1], [2]]
    """

    symmetry: Symmetry = Symmetry.IDENTITY
    colors: tuple[int, ...] = tuple(range(COLORS))  # colors[old] is the new color
    order: tuple[int, ...] = ()  # empty keeps the task's order
    extra: str = ""  # the user's own augmentation, which is applied first

    def __post_init__(self) -> None:
        if self.symmetry not in _STEPS or sorted(np.ravel(self.colors)) != list(range(COLORS)):
            raise InputError("view: expected a Symmetry, and the colors 0 to 9 in any order")
        object.__setattr__(self, "symmetry", Symmetry(self.symmetry))
        object.__setattr__(self, "colors", tuple(self.colors))
        object.__setattr__(self, "order", tuple(self.order))

    @property
    def name(self) -> str:
        return self.extra.partition("#")[0] or self.symmetry

    def apply(self, grid: GridLike) -> Grid:
        """Return the grid as it looks under this view."""
        grid = self._call_extra("apply", as_grid(grid))
        new_colors = np.array(self.colors, np.int8)
        return new_colors[self.symmetry.apply(grid)]

    def undo(self, grid: GridLike) -> Grid:
        """Return the grid that looks like this under the view."""
        grid = self.symmetry.undo(as_grid(grid))
        old_colors = np.argsort(self.colors).astype(np.int8)
        return self._call_extra("undo", old_colors[grid])

    def of(self, task: Task) -> Task:
        """Return the whole task under this view."""
        count = len(as_task(task).train)
        order = self.order or range(count)
        if sorted(order) != list(range(count)):
            raise InputError(f"view: its order is not for the {count} demonstrations of {task.id}")
        train = tuple(self._apply_to_pair(task.train[index]) for index in order)
        test = tuple(self._apply_to_pair(pair) for pair in task.test)
        return Task(task.id, train, test)

    def answer(self, reply: Any, task: Task) -> Grid | None:
        """Undo a solver's reply. Return None unless it shows a grid that may answer the task."""
        try:
            grid = self.undo(reply)
        except InputError:
            return None
        if self.extra and not np.array_equal(self.apply(grid), reply):
            return None
        return grid if max(grid.shape) <= task.max_side else None

    def _apply_to_pair(self, pair: Pair) -> Pair:
        return Pair(*map(self.apply, pair.grids))

    def _call_extra(self, method: str, grid: Grid) -> Grid:
        if not self.extra:
            return grid
        if not isinstance(self.extra, Plugin):  # opening a run never runs code that it names
            raise InputError(f"view: it was read from a run, which holds no code for {self.extra}")
        function = getattr(self.extra.instance, method)
        return as_grid(function(grid.copy()), defined_at(function))


@dataclass(frozen=True)
class ViewConfig:
    """These are the `views.*` settings."""

    symmetries: Annotated[tuple[Symmetry, ...], Field(min_length=1)] = tuple(Symmetry)
    keep_rows: bool = False  # never turn a single-row task into a column
    colors: Literal["all", "keep_black", "none"] = "all"
    recolor: Annotated[float, Field(ge=0, le=1)] = 1  # the share of views that permute them
    shuffle: bool = True
    extra: tuple[OwnCode, ...] = ()

    def symmetries_for(self, task: Task) -> tuple[Symmetry, ...]:
        if self.keep_rows and all(len(grid) == 1 for grid in task.visible_grids):
            flips = tuple(symmetry for symmetry in self.symmetries if not symmetry.transposes)
            return flips or (Symmetry.IDENTITY,)
        return self.symmetries


def augment(
    task: Task, count: int = 8, seed: int = 0, *, extra: Iterable[object] = (), **options: Any
) -> list[View]:
    """Draw views of a task. They cycle through the eight symmetries.

    Args:
        task: The task to look at.
        count: How many built-in views to draw.
        seed: The same seed gives the same views.
        extra: Your own objects with `apply` and `undo`. Each adds a view to every eight.
        options: Any `views.*` setting, such as `colors="all"`. By default black stays black,
            and every second cycle permutes the other colors.

    Example:
        >>> views = augment(task, 8, seed=0)
        >>> seen = views[1].of(task)
    """
    count = as_whole("count", count)
    defaults = ViewConfig(keep_rows=True, colors="keep_black", recolor=0.5)
    config = override(defaults, {**options, "extra": extra})
    return draw_views(task, count, config, seeded(seed, as_task(task).id, "search"))


def draw_views(task: Task, count: int, config: ViewConfig, rng: np.random.Generator) -> list[View]:
    """Draw `count` views, and add the user's augmentations after the first of each cycle."""
    views = []
    for index in range(count):
        view = draw_view(task, index, config, rng)
        views.append(view)
        if index % len(config.symmetries_for(task)) == 0:
            views += [with_extra(view, extra, task) for extra in config.extra]
    return views


def training_view(task: Task, index: int, config: ViewConfig, rng: np.random.Generator) -> View:
    """Draw a view that has each of the user's augmentations as often as any one symmetry."""
    view = draw_view(task, index, config, rng)
    choice = rng.integers(len(config.symmetries_for(task)) + len(config.extra))
    if choice < len(config.extra):
        return with_extra(view, config.extra[choice], task)
    return view


def draw_view(task: Task, index: int, config: ViewConfig, rng: np.random.Generator) -> View:
    symmetries = config.symmetries_for(task)
    cycle, place_in_cycle = divmod(index, len(symmetries))

    # Whole cycles are recolored, so that each symmetry is seen both ways.
    recolors = int((cycle + 1) * config.recolor) > int(cycle * config.recolor)
    colors = np.arange(COLORS)
    if recolors and config.colors != "none":
        rng.shuffle(colors[1:] if config.colors == "keep_black" else colors)

    order = np.arange(len(task.train))
    if config.shuffle:
        rng.shuffle(order)
    return View(symmetries[place_in_cycle], tuple(colors.tolist()), tuple(order.tolist()))


def with_extra(view: View, extra: Plugin, task: Task) -> View:
    """Add the user's augmentation to a view, and check that it can be undone on this task."""
    augmentation = extra.instance
    for method in ("apply", "undo"):
        if not hasattr(augmentation, method):
            raise InputError(f"setting views.extra: {extra} has no {method}(grid)")
        check_signature(getattr(augmentation, method), f"{method}(grid)")

    view = replace(view, extra=extra)
    for grid in task.visible_grids:
        if not np.array_equal(view.undo(view.apply(grid)), grid):
            place = defined_at(augmentation.undo)
            raise InputError(f"{place}: does not reverse apply on the grids of task {task.id}")
    return view
