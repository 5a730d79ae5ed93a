"""Augmentations, which training, search and scoring all use.

A view is one augmented way of looking at a task. It can be undone exactly, so an answer that is
found under any view is an answer to the task.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from arckit.support.errors import InputError
from arckit.support.plugins import OwnCode, Plugin, check_signature, defined_at
from arckit.support.seeds import seeded
from arckit.support.settings import as_whole, override
from arckit.tasks.task import COLORS, Grid, GridLike, Pair, Task, as_grid, as_task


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

    def apply(self, grid: GridLike) -> Grid:
        grid, (transposes, down, right) = _as_array(grid), _STEPS[self]
        return (grid.T if transposes else grid)[::down, ::right]

    def undo(self, grid: GridLike) -> Grid:
        grid, (transposes, down, right) = _as_array(grid), _STEPS[self]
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
    """A symmetry, a permutation of the colors and an order of the demonstrations.

    Example:
        >>> View(Symmetry.TRANSPOSE).apply([[1, 2]]).tolist()
        [[1], [2]]
    """

    symmetry: Symmetry = Symmetry.IDENTITY
    colors: tuple[int, ...] = tuple(range(COLORS))  # colors[old] is the new color
    order: tuple[int, ...] = ()  # of the demonstrations; empty keeps theirs
    extra: str = ""  # the user's own augmentation, which is applied first

    def __post_init__(self) -> None:
        if self.symmetry not in _STEPS or sorted(np.ravel(self.colors)) != list(range(COLORS)):
            raise InputError("view: expected a Symmetry, and the colors 0 to 9 in any order")
        for name, kind in (("symmetry", Symmetry), ("colors", tuple), ("order", tuple)):
            object.__setattr__(self, name, kind(getattr(self, name)))

    @property
    def name(self) -> str:
        return self.extra.partition("#")[0] or self.symmetry

    def apply(self, grid: GridLike) -> Grid:
        """The grid as it looks under this view."""
        return np.array(self.colors, np.int8)[self.symmetry.apply(self._own("apply", grid))]

    def undo(self, grid: GridLike) -> Grid:
        """The grid that looks like this under the view."""
        turned = self.symmetry.undo(as_grid(grid))
        return self._own("undo", np.argsort(self.colors).astype(np.int8)[turned])

    def of(self, task: Task) -> Task:
        """The whole task under this view."""
        order = self.order or range(len(as_task(task).train))
        if sorted(order) != list(range(count := len(as_task(task).train))):
            raise InputError(f"view: its order is not for the {count} demonstrations of {task.id}")
        train, test = (
            tuple(Pair(*map(self.apply, pair.grids)) for pair in pairs)
            for pairs in ([task.train[index] for index in order], task.test)
        )
        return Task(task.id, train, test)

    def answer(self, seen: Any, task: Task) -> Grid | None:
        """`undo` for a solver's reply, which may be no grid, too large, or no image of a grid."""
        try:
            grid = self.undo(seen)
        except InputError:
            return None
        is_image = not self.extra or np.array_equal(self.apply(grid), seen)
        return grid if is_image and max(grid.shape) <= task.max_side else None

    def _own(self, method: str, grid: GridLike) -> Grid:
        if not self.extra:
            return as_grid(grid)
        if not isinstance(self.extra, Plugin):  # opening a run never runs code that it names
            raise InputError(f"view: it was read from a run, which holds no code for {self.extra}")
        function = getattr(_augmentation(self.extra), method)
        return as_grid(function(as_grid(grid).copy()), defined_at(function))


@dataclass(frozen=True)
class ViewConfig:
    symmetries: Annotated[tuple[Symmetry, ...], Field(min_length=1)] = tuple(Symmetry)
    keep_rows: bool = False  # never turn a single-row task into a column
    colors: Literal["all", "keep_black", "none"] = "all"
    recolor: Annotated[float, Field(ge=0, le=1)] = 1  # the share of views that permute them
    shuffle: bool = True
    extra: tuple[OwnCode, ...] = ()

    def symmetries_for(self, task: Task) -> tuple[Symmetry, ...]:
        if self.keep_rows and all(len(grid) == 1 for grid in task.visible_grids):
            return tuple(s for s in self.symmetries if not s.transposes) or (Symmetry.IDENTITY,)
        return self.symmetries


def augment(
    task: Task, count: int = 8, seed: int = 0, *, extra: Iterable[object] = (), **options: Any
) -> list[View]:
    """Draw views of a task. They take the eight symmetries in turn.

    Args:
        task: The task to look at.
        count: How many built-in views to draw.
        seed: The same seed gives the same views.
        extra: Your own objects with `apply` and `undo`. Each adds a view to every eight.
        options: Any `views.*` setting, such as `colors="all"`. By default black stays black,
            and every second round of the symmetries permutes the other colors.

    Example:
        >>> views = augment(task, 8, seed=0)
        >>> seen = views[1].of(task)
    """
    count = as_whole("count", count)
    gentle = ViewConfig(keep_rows=True, colors="keep_black", recolor=0.5)
    config = override(gentle, {**options, "extra": extra})
    return draw_views(task, count, config, seeded(seed, as_task(task).id, "search"))


def draw_views(task: Task, count: int, config: ViewConfig, rng: np.random.Generator) -> list[View]:
    """The user's augmentations come on top of `count`, after the first view of each round."""
    views = []
    for turn in range(count):
        views.append(view := draw_view(task, turn, config, rng))
        if turn % len(config.symmetries_for(task)) == 0:
            views += [with_extra(view, extra, task) for extra in config.extra]
    return views


def training_view(task: Task, turn: int, config: ViewConfig, rng: np.random.Generator) -> View:
    """Each of the user's augmentations comes up as often as one symmetry does."""
    view = draw_view(task, turn, config, rng)
    lot = rng.integers(len(config.symmetries_for(task)) + len(config.extra))
    return with_extra(view, config.extra[lot], task) if lot < len(config.extra) else view


def with_extra(view: View, extra: Plugin, task: Task) -> View:
    view = replace(view, extra=extra)
    if not all(np.array_equal(view.undo(view.apply(g)), g) for g in task.visible_grids):
        place = defined_at(_augmentation(extra).undo)
        raise InputError(f"{place}: does not reverse apply on the grids of task {task.id}")
    return view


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


@cache
def _augmentation(extra: Plugin) -> Any:
    if isinstance(own := extra.load(), type):
        check_signature(own, "__init__()")
        own = own()
    for method in ("apply", "undo"):
        if not hasattr(own, method):
            raise InputError(f"setting views.extra: {extra} has no {method}(grid)")
        check_signature(getattr(own, method), f"{method}(grid)")
    return own


def _as_array(grid: GridLike) -> NDArray[Any]:
    return grid if isinstance(grid, np.ndarray) else as_grid(grid)
