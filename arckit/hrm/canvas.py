"""The network sees a canvas of fixed size. A grid lies on it, with end markers below and beside."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from arckit.augmentations import Symmetry
from arckit.config import Config
from arckit.tasks.task import COLORS, Grid, Task

Tokens = NDArray[np.int64]
_Shape = tuple[int, ...]

PADDING = 0
END = 1
FIRST_COLOR = 2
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
        bottom = top + grid.shape[0]
        right = left + grid.shape[1]
        canvas = np.full((self.rows, self.columns), PADDING)
        canvas[top:bottom, left:right] = grid + FIRST_COLOR
        # At the edge of the canvas these slices are empty.
        canvas[bottom : bottom + 1, left:right] = END
        canvas[top:bottom, right : right + 1] = END
        return canvas.ravel()

    def decode(self, tokens: Tokens) -> Grid | None:
        """Return the largest rectangle of colors in the top left corner; of equals the flattest."""
        canvas = tokens.reshape(self.rows, self.columns)
        is_color = canvas >= FIRST_COLOR
        leading_colors = np.logical_and.accumulate(is_color, axis=1)
        widths = np.minimum.accumulate(np.count_nonzero(leading_colors, axis=1))
        heights = np.arange(1, self.rows + 1)
        best = np.argmax(widths * heights)
        grid = canvas[: heights[best], : widths[best]] - FIRST_COLOR
        return grid.astype(np.int8) if grid.size else None

    def symmetries_for(self, task: Task) -> set[Symmetry]:
        """Return the symmetries under which all the task's grids fit."""
        shapes = _shapes(task)
        return {symmetry for symmetry in Symmetry if self._holds(_extent(shapes, symmetry))}

    def misfit(self, task: Task, config: Config) -> str | None:
        """Say why no view of the task can lie on this canvas, if none can."""
        if self.symmetries_for(task).intersection(_allowed_symmetries(task, config)):
            return None
        needed = Canvas(*_extent(_shapes(task)))
        return (
            f"its grids need {needed} cells and the canvas has {self}; "
            "in a new run, raise hrm.rows and hrm.columns or set them to 0"
        )

    def grown(self, tasks: Sequence[Task], config: Config) -> "Canvas":
        """Make each side that the settings leave open long enough for every view of the tasks."""
        extents = [(self.rows, self.columns)]
        for task in tasks:
            shapes = _shapes(task) + _scaled_answers(task)
            extents += [_extent(shapes, symmetry) for symmetry in _allowed_symmetries(task, config)]
        rows, columns = _extent(extents)
        return Canvas(config.hrm.rows or rows, config.hrm.columns or columns)

    def _holds(self, shape: _Shape) -> bool:
        return shape[0] <= self.rows and shape[1] <= self.columns


def misfit_warning(tasks: Sequence[Task], config: Config) -> str | None:
    canvas = Canvas().grown(tasks, config)
    misfits = [task for task in tasks if canvas.misfit(task, config)]
    if not misfits:
        return None
    example = f"{misfits[0].id}: {canvas.misfit(misfits[0], config)}"
    return f"{len(misfits)} of {len(tasks)} tasks are left out, such as {example}"


def _allowed_symmetries(task: Task, config: Config) -> tuple[Symmetry, ...]:
    return Symmetry.IDENTITY, *config.views.symmetries_for(task)


def _shapes(task: Task) -> list[_Shape]:
    return [grid.shape for pair in task.train + task.test for grid in pair.grids]


def _scaled_answers(task: Task) -> list[_Shape]:
    """Where all demonstrations scale alike, an answer may be larger than any grid in sight."""
    scales = {tuple(np.divide(pair.grids[-1].shape, pair.input.shape)) for pair in task.train}
    if len(scales) != 1 or not task.test:
        return []
    question_shapes = [pair.input.shape for pair in task.test]
    scaled = np.rint(np.multiply(question_shapes, scales.pop()))
    allowed = np.minimum(scaled, task.max_side).astype(int)
    return [tuple(shape) for shape in allowed.tolist()]


def _extent(shapes: Sequence[_Shape], symmetry: Symmetry = Symmetry.IDENTITY) -> tuple[int, int]:
    """Return the smallest shape that holds each of these shapes under the symmetry."""
    rows = max(shape[0] for shape in shapes)
    columns = max(shape[1] for shape in shapes)
    return (columns, rows) if symmetry.transposes else (rows, columns)
