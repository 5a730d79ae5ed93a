"""Draw tasks and training. Each function returns its figure, for a notebook or for `savefig`."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from arckit.augmentations import View
from arckit.pictures import PALETTE, Panel, attempt_panels, pair_panels, panels
from arckit.submission import attempts_at, score_submission
from arckit.support.errors import printable
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, as_items, as_task

# These sizes are in inches.
WIDTH = 9
TALLEST_GRID = 2.5
TITLE_HEIGHT = 0.35
_LARGEST_CELL = 0.25
_MARGIN = 0.15
_LETTERS_PER_INCH = 11.5


class Picture(Figure):
    """This figure shows itself in a notebook, without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def task(task: Task, attempts: Any = ()) -> Figure:
    """Draw the pairs, and any attempts with their wrong cells crossed. A submission will do."""
    task = as_task(task)
    has_attempts = isinstance(attempts, np.ndarray) or bool(attempts)
    shown = attempts_at(task, attempts) if has_attempts else []
    return draw(panels(task, shown), task.id)


def views(task: Task, views: Sequence[View]) -> Figure:
    """Draw the first demonstration under each view."""
    given, wanted = as_task(task).train[0].grids
    rows = [
        [Panel(view.name, view.apply(given)), Panel("output", view.apply(wanted))]
        for view in as_items(View, views, "views", least=1)
    ]
    return draw(rows, task.id)


def answers(tasks: TaskSource, submission: Mapping[str, Any], count: int = 6) -> Figure:
    """Draw the first test pair and the first attempt of `count` tasks, in the tasks' order.

    Up to half of them are chosen for being missed, and the others are the first tasks.
    """
    tasks = as_tasks(tasks)
    missed = [task.id for task in tasks if _is_missed(task, submission)]
    shown = list(dict.fromkeys(missed[: count // 2] + tasks.ids))[:count]
    rows = []
    for task_id in sorted(shown, key=tasks.ids.index):
        pair = tasks[task_id].test[0]
        attempts = attempts_at(tasks[task_id], submission)[0]
        question, *answer = pair_panels("test[0]", pair)
        first_attempt = attempt_panels(attempts[:1], pair.output)
        rows.append([question._replace(title=task_id), *answer, *first_attempt])
    return draw(rows)


def _is_missed(task: Task, submission: Mapping[str, Any]) -> bool:
    return task.has_answers and score_submission(submission, task) < 1


def losses(values: Sequence[float], checks: Sequence[tuple[int, float, float]] = ()) -> Figure:
    """Draw a training's losses, and any `checks`, each a step, a loss and the share solved."""
    figure, all_axes = chart(2 if checks else 1)
    axes = all_axes[0]
    steps = range(1, len(values) + 1)
    window = max(len(values) // 50, min(len(values), 5), 1)
    means: Any = np.convolve(values, np.full(window, 1 / window), "valid") if steps else []
    marker = "o" if len(means) == 1 else ""  # A line through one point would not show.
    axes.plot(steps, values, color="lightgray", label="each step")
    axes.plot(steps[window - 1 :], means, marker=marker, label=f"{window}-step mean")
    if checks:
        checked_steps, validation_losses, solved = np.transpose(checks)
        axes.plot(checked_steps, validation_losses, "o-", label="validation")
        all_axes[1].plot(checked_steps, 100 * solved, "o-", color="C1")
        all_axes[1].set(xlabel="step", ylabel="validation tasks solved, %", ylim=(0, None))
    axes.set(xlabel="step", ylabel="loss", yscale="log")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.legend()
    return figure


def positions(positions: Sequence[int], learn: Sequence[bool]) -> Figure:
    """Draw each token's position, and whether it carries loss."""
    figure, [axes] = chart()
    only_read = np.flatnonzero(np.logical_not(learn))
    with_loss = np.flatnonzero(learn)
    axes.scatter(only_read, np.take(positions, only_read), 6, "gray", label="only read")
    axes.scatter(with_loss, np.take(positions, with_loss), 6, "C1", label="carries loss")
    axes.set(xlabel="token", ylabel="position")
    axes.legend()
    return figure


def chart(columns: int = 1, height: float = 3.5, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """Return an empty figure of the usual width, and its axes row by row."""
    figure = Picture(figsize=(WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def draw(rows: Sequence[Sequence[Panel]], title: str = "") -> Figure:
    """Draw rows of panels, with cells of one size throughout. The sizes here are in inches."""
    columns = max(map(len, rows))
    tallest, widest = np.max([panel.grid.shape for row in rows for panel in row], axis=0)
    cell = min(WIDTH / columns / widest, TALLEST_GRID / tallest, _LARGEST_CELL)
    column_width = max(cell * widest + 2 * _MARGIN, 2)
    row_heights = [cell * max(len(panel.grid) for panel in row) + TITLE_HEIGHT for row in rows]
    width = columns * column_width
    height = sum(row_heights) + (0.4 if title else 0.05)
    figure = Picture(figsize=(width, height))
    figure.suptitle(printable(title), y=1 - 0.1 / height, parse_math=False)

    top = sum(row_heights)
    for row, row_height in zip(rows, row_heights, strict=True):
        for column, panel in enumerate(row):
            grid_height, grid_width = cell * np.array(panel.grid.shape)
            left = column * column_width + _MARGIN
            bottom = top - 0.8 * TITLE_HEIGHT - grid_height
            box = (left / width, bottom / height, grid_width / width, grid_height / height)
            paint(figure.add_axes(box), panel, int(_LETTERS_PER_INCH * column_width))
        top -= row_height
    return figure


def paint(axes: Axes, panel: Panel, letters: int = 1000) -> None:
    """Fill the axes with a panel, whose title is cut down to so many `letters`."""
    rows, columns = panel.grid.shape
    colors = ListedColormap(PALETTE)
    axes.pcolormesh(panel.grid, cmap=colors, vmin=0, vmax=9, edgecolors="#555555", linewidth=0.3)
    if panel.wrong:
        y, x = np.array(list(panel.wrong)).T + 0.5
        cell_points = 72 * axes.bbox.height / axes.figure.dpi / rows
        area = (0.6 * cell_points) ** 2
        axes.scatter(x, y, area, "white", marker="X", edgecolors="black", linewidths=0.4)
    axes.set(xlim=(0, columns), ylim=(rows, 0))
    title = _shortened(printable(panel.title), letters)
    axes.set_title(title, loc="left", fontsize=9, pad=3, parse_math=False)
    axes.set_axis_off()


def _shortened(title: str, letters: int) -> str:
    """Keep both ends of a long title, because ids may differ at either."""
    if len(title) <= letters:
        return title
    half = letters // 2
    return f"{title[:half]}…{title[1 - half :]}"
