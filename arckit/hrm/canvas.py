"""Grids as tokens: each lies on a canvas, with end markers below it and to its right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arckit.config import Config
from arckit.tasks.augmentations import Symmetry
from arckit.tasks.task import COLORS, Grid, Task

Tokens = NDArray[np.int64]
PADDING, END, FIRST_COLOR = 0, 1, 2
VOCABULARY = FIRST_COLOR + COLORS


@dataclass(frozen=True)
class Canvas:
    rows: int = 1
    columns: int = 1

    def __len__(self) -> int:
        return self.rows * self.columns

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns}"

    def encode(self, grid: Grid, top: int = 0, left: int = 0) -> Tokens:
        bottom, right = top + grid.shape[0], left + grid.shape[1]
        canvas = np.full((self.rows, self.columns), PADDING)
        canvas[top:bottom, left:right] = grid + FIRST_COLOR
        canvas[bottom : bottom + 1, left:right] = canvas[top:bottom, right : right + 1] = END
        return canvas.ravel()

    def decode(self, tokens: Tokens) -> Grid | None:
        """The largest rectangle of colors in the top left corner; of equals, the flattest."""
        canvas = tokens.reshape(self.rows, self.columns)
        widths = np.minimum.accumulate((canvas >= FIRST_COLOR).cumprod(axis=1).sum(axis=1))
        last = np.argmax(widths * np.arange(1, self.rows + 1))
        grid = canvas[: last + 1, : widths[last]] - FIRST_COLOR
        return grid.astype(np.int8) if grid.size else None

    def symmetries_for(self, task: Task) -> set[Symmetry]:
        """Those under which all its grids fit."""
        shapes, sides = _shapes(task), (self.rows, self.columns)
        return {s for s in Symmetry if np.less_equal(_extent(shapes, s), sides).all()}

    def misfit(self, task: Task, config: Config) -> str | None:
        """Why no view of the task can lie on this canvas, if none can."""
        if self.symmetries_for(task).intersection(_symmetries(task, config)):
            return None
        return (
            f"its grids need {Canvas(*_extent(_shapes(task), Symmetry.IDENTITY))} cells and the "
            f"canvas has {self}; in a new run, raise hrm.rows and hrm.columns or set them to 0"
        )

    def grown(self, tasks: Sequence[Task], config: Config) -> "Canvas":
        """A side that the settings leave open becomes long enough for every view of the tasks."""
        extents = [(self.rows, self.columns)]
        for task in tasks:
            shapes = _shapes(task) + _scaled_answers(task)
            extents += [_extent(shapes, symmetry) for symmetry in _symmetries(task, config)]
        rows, columns = _extent(extents, Symmetry.IDENTITY)
        return Canvas(config.hrm.rows or rows, config.hrm.columns or columns)


def _symmetries(task: Task, config: Config) -> tuple[Symmetry, ...]:
    return Symmetry.IDENTITY, *config.views.symmetries_for(task)


def _shapes(task: Task) -> list[tuple[int, ...]]:
    return [grid.shape for pair in task.train + task.test for grid in pair.grids]


def _scaled_answers(task: Task) -> list[tuple[int, ...]]:
    """Where all demonstrations scale alike, an answer may be larger than any grid in sight."""
    scales = {tuple(np.divide(pair.grids[-1].shape, pair.input.shape)) for pair in task.train}
    if len(scales) != 1 or not task.test:
        return []
    scaled = np.rint(np.multiply([pair.input.shape for pair in task.test], scales.pop()))
    return list(map(tuple, np.minimum(scaled, task.max_side).astype(int).tolist()))


def _extent(shapes: Sequence[tuple[int, ...]], symmetry: Symmetry) -> tuple[int, int]:
    rows, columns = map(max, zip(*shapes, strict=True))
    return (columns, rows) if symmetry.transposes else (rows, columns)
