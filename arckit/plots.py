"""Figures. Each is returned, for a notebook to show or for `savefig`."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from arckit.augmentations import View
from arckit.pictures import PALETTE, Panel, panels
from arckit.submission import attempts_at, score_submission
from arckit.support.errors import printable
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, as_items, as_task

_WIDTH = 9  # inches


class Picture(Figure):
    """Shows itself in a notebook, without pyplot's global state."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def chart(count: int = 1, height: float = 3.5, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Picture(figsize=(_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, count, squeeze=False).flat)


def task(task: Task, attempts: Any = ()) -> Figure:
    """The pairs, and any attempts with their wrong cells crossed. A whole submission will do."""
    shown = attempts_at(task, attempts) if isinstance(attempts, np.ndarray) or attempts else ()
    return draw(panels(as_task(task), shown), task.id)


def views(task: Task, views: Sequence[View]) -> Figure:
    """The first demonstration under each view."""
    lines = [
        list(map(Panel, (view.name, "output"), map(view.apply, as_task(task).train[0].grids)))
        for view in as_items(View, views, "views", least=1)
    ]
    return draw(lines, task.id)


def answers(tasks: TaskSource, submission: Mapping[str, Any], count: int = 6) -> Figure:
    """The first test input, answer and attempts of some tasks, up to half of them misses."""
    tasks = as_tasks(tasks)
    misses = [t for t in tasks if t.has_answers and score_submission(submission, t) < 1]
    shown = {task.id: task for task in [*misses[: count // 2], *tasks]}
    lines = []
    for task in list(shown.values())[:count]:
        question, attempts = panels(task, attempts_at(task, submission))[len(task.train) :][:2]
        lines.append([question[0]._replace(title=task.id), *question[1:], attempts[0]])
    return draw(lines)


def losses(values: Sequence[float], checks: Sequence[tuple[int, float, float]] = ()) -> Figure:
    """Of training, and beside it any checks on validation tasks: step, loss and solved rate."""
    figure, (axes, *others) = chart(1 + bool(checks))
    window = max(len(values) // 50, min(len(values), 5), 1)
    means: Any = np.convolve(values, np.full(window, 1 / window), "valid") if len(values) else []
    axes.plot(range(1, len(values) + 1), values, color="lightgray", label="each step")
    axes.plot(range(window, len(values) + 1), means, label=f"{window}-step mean")
    if checks:
        steps, validation, solved = np.transpose(checks)
        axes.plot(steps, validation, "o-", label="validation")
        others[0].plot(steps, 100 * solved, "o-", color="C1")
        others[0].set(xlabel="step", ylabel="validation tasks solved, %", ylim=(0, None))
    axes.set(xlabel="step", ylabel="loss", yscale="log")
    axes.legend()
    return figure


def positions(positions: Sequence[int], learn: Sequence[bool]) -> Figure:
    """Each token's position, and whether it carries loss."""
    figure, [axes] = chart()
    for label, color, chosen in (("read", "gray", ~np.array(learn)), ("learnt", "C1", learn)):
        tokens = np.flatnonzero(chosen)
        axes.scatter(tokens, np.take(positions, tokens), 6, color, label=label)
    axes.set(xlabel="token", ylabel="position")
    axes.legend()
    return figure


def draw(lines: Sequence[Sequence[Panel]], title: str = "") -> Figure:
    columns = max(map(len, lines))
    shapes = np.array([panel.grid.shape for line in lines for panel in line])
    cell = min(_WIDTH / columns / shapes[:, 1].max(), 2.5 / shapes[:, 0].max(), 0.25)  # inches
    heights = [cell * max(len(panel.grid) for panel in line) + 0.35 for line in lines]
    width = max(cell * shapes[:, 1].max() + 0.3, 2)
    top = 0.4 if title else 0.05
    figure = Picture(figsize=(columns * width, sum(heights) + top))
    figure.suptitle(printable(title), y=1 - 0.1 / figure.get_figheight(), parse_math=False)
    for line, height, below in zip(lines, heights, sum(heights) - np.cumsum(heights), strict=True):
        for column, panel in enumerate(line):
            tall, wide = cell * np.array(panel.grid.shape)
            inches = np.array([column * width + 0.15, below + height - 0.28 - tall, wide, tall])
            axes = figure.add_axes(tuple(inches / np.tile(figure.get_size_inches(), 2)))
            paint(axes, panel, int(11.5 * width))
    return figure


def paint(axes: Axes, panel: Panel, letters: int = 1000) -> None:
    colors, title = ListedColormap(PALETTE), printable(panel.title)
    if len(title) > letters:  # both ends, because ids differ at either
        title = f"{title[: letters // 2]}…{title[1 - letters // 2 :]}"
    axes.pcolormesh(panel.grid, cmap=colors, vmin=0, vmax=9, edgecolors="#555555", linewidth=0.3)
    if panel.wrong:
        rows, columns = np.array(list(panel.wrong)).T + 0.5
        size = (0.6 * 72 * axes.bbox.height / axes.figure.dpi / len(panel.grid)) ** 2
        axes.scatter(columns, rows, size, "white", marker="X", edgecolors="black", linewidths=0.4)
    axes.set(xlim=(0, panel.grid.shape[1]), ylim=(len(panel.grid), 0))
    axes.set_title(title, loc="left", fontsize=9, pad=3, parse_math=False)
    axes.set_axis_off()
