"""The lab's pictures, among them the ARChitects' Figures 5 to 7."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from arckit import plots
from arckit.errors import printable
from arckit.lab.misses import RIGHT, verdict
from arckit.lab.runs import Score, task_score
from arckit.pictures import Panel, panels
from arckit.run.report import Run
from arckit.tasks.task import Grid
from arckit.tasks.views import View

if TYPE_CHECKING:
    from arckit.llm.inspection import Branch

_LABEL = 14  # tokens; a longer branch shows its two ends


def gallery(run: Run, most: int = 8) -> Figure:
    """Missed test inputs, each with its answer and both attempts."""
    lines, submission = [], run.submission
    for task in run.tasks:
        shown = panels(task, submission[task.id])[len(task.train) :]
        for test, (question, attempts) in enumerate(zip(shown[::2], shown[1::2], strict=True)):
            if (cause := verdict(run, task, test)) != RIGHT:
                given, answer = (panel.grid for panel in question)
                lines.append([Panel(task.id, given), Panel(f"answer, {cause}", answer), *attempts])
    if not lines:
        (figure := plots.Picture(figsize=(3, 0.4))).suptitle("Nothing was missed.")
        return figure
    spread = np.unique(np.linspace(0, len(lines) - 1, most).astype(int))
    return plots.draw([lines[index] for index in spread], f"{len(spread)} of {len(lines)} misses")


def candidate_counts(run: Run) -> Figure:
    """Figure 7: how many replies a search returns under one view."""
    cutoff, counts = run.report["config"]["search"]["min_probability"], Counter[int]()
    for result in run.results.values():
        for rivals in result.candidates:
            hits = Counter(v for c in rivals for v, p in c.found.items() if p > math.log(cutoff))
            counts.update(hits[view] for view in range(len(result.search_views)))
    figure, [axes] = plots.chart()
    axes.bar(list(counts), list(counts.values()))
    axes.axvline(1 / cutoff, color="gray", linestyle=":", label="the most that there can be")
    title = f"At {cutoff:.0%}. In the paper, at 5%, most searches return far fewer than 20"
    axes.set(xlabel="candidates under one view", ylabel="searches", title=title)
    axes.legend()
    return figure


def score_against_time(*runs: Run) -> Figure:
    """The score so far and its 95% interval, with the tasks in their order of work."""
    figure, [axes] = plots.chart()
    for run in runs:
        done = sorted((task for task in run.tasks if task.id in run.results), key=lambda t: t.size)
        costs = (run.results[task.id].cost for task in done)
        joint = sum(training["seconds"] for training in run.report["training"])
        seconds = np.cumsum([joint, *(cost.train + cost.search + cost.score for cost in costs)])
        scores = np.cumsum([0, *(task_score(run, task) for task in done)]) / len(run.tasks)
        low, high = np.transpose([Score(min(x, 1), len(run.tasks)).interval for x in scores])
        axes.step(seconds, 100 * scores, where="post", label=f" {printable(run.folder.name)}")
        axes.fill_between(seconds, 100 * low, 100 * high, step="post", alpha=0.2)
    axes.set(xlabel="seconds, summed over the workers", ylabel="score, %", xlim=(0, None))
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure


def search_tree(root: "Branch") -> Figure:
    """Figure 5. Answers are green, and branches that fell below the cutoff are gray."""
    figure, [axes] = plots.chart()
    rows = count()

    def draw(branch: "Branch", depth: int) -> float:
        heights = [draw(child, depth + 1) for child in branch.children]
        height = heights[0] if heights else next(rows)
        for below in heights:
            axes.plot([depth, depth, depth + 1], [height, below, below], color="lightgray")
        tokens = [{"\n": "/", "<eos>": "."}.get(token, token) for token in branch.tokens]
        if len(tokens) > _LABEL:
            tokens[_LABEL // 2 : -_LABEL // 2] = "…"
        color = "lightgreen" if branch.is_answer else "white" if heights else "0.88"
        label = f"{''.join(tokens) or 'start'}\n{branch.probability:.1%}"
        box = {"facecolor": color, "edgecolor": "gray", "boxstyle": "round"}
        axes.text(
            depth, height, label, size=7, family="monospace", ha="center", va="center", bbox=box
        )
        return height

    draw(root, 0)
    height, depth = next(rows), max(axes.get_xlim()[1], 1)
    figure.set_size_inches(max(1.1 * depth + 1, 4), 0.45 * height + 0.5)
    axes.set(xlim=(-0.5, depth + 0.5), ylim=(height - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def surprise(grid: Grid, views: Sequence[View], maps: Sequence[Any]) -> Figure:
    """Figure 6: a candidate, and how unexpected each of its cells is under each view."""
    columns = 1 if grid.shape[1] > 4 * len(grid) else 5
    rows = math.ceil((len(views) + 1) / columns)
    height = min(9 / columns * len(grid) / grid.shape[1], 2.5) + 0.35
    figure = plots.Picture(figsize=(9, rows * height), layout="constrained")
    first, *others = (figure.add_subplot(rows, columns, n + 1) for n in range(len(views) + 1))
    plots.paint(first, Panel("candidate", grid))
    first.set_aspect("equal")
    for axes, view, cells in zip(others, views, maps, strict=True):
        image = axes.imshow(cells, cmap="Reds", vmin=0, vmax=max(np.max(maps), 1))
        axes.set_title(f"{view.symmetry}: {cells.sum():.2f}", loc="left", fontsize=9)
        axes.set(xticks=[], yticks=[])
    figure.colorbar(image, ax=[first, *others], label="negative log-probability", shrink=0.8)
    return figure
