"""Pictures of one task: its objects, and the ARChitects' Figures 5 and 6."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from arckit import plots
from arckit.augmentations import View
from arckit.config import Config
from arckit.pictures import Panel
from arckit.prompting.objects import ABSTRACTIONS, Cell, find_objects
from arckit.solver import Setup
from arckit.support.files import PathLike
from arckit.tasks.task import Grid, GridLike, Task, as_grid

if TYPE_CHECKING:
    from arckit.llm.model import TreeNode

_LABEL = 14  # tokens; a longer branch shows its two ends
_FONT = {"size": 7, "family": "monospace"}


def objects(grid: GridLike, abstractions: Sequence[str] = tuple(ABSTRACTIONS)) -> Figure:
    """Objects in white outlines. Horizontal edges are solid lines, and vertical ones dotted."""
    figure, panes = _panes(grid := as_grid(grid), len(abstractions), 3)
    for axes, name in zip(panes, abstractions, strict=True):
        graph = find_objects(grid, name)
        title = f"{name} (objects: {len(graph.objects)}, edges: {len(graph.edges)})"
        plots.paint(axes, Panel(title, grid))
        axes.set_aspect("equal")
        sides = [side for thing in graph.objects for side in _outline(set(thing.cells))]
        axes.add_collection(LineCollection(sides, colors="white", linewidths=1.5))
        centres = np.reshape([np.mean(t.cells, axis=0)[::-1] + 0.5 for t in graph.objects], (-1, 2))
        for i, j, label in graph.edges:
            axes.plot(*centres[[i, j]].T, "-" if label == "horizontal" else ":", color="0.8")
        axes.scatter(centres[:, 0], centres[:, 1], 20, "white", edgecolors="black", zorder=3)
    return figure


def search_tree(root: "TreeNode") -> Figure:
    """Figure 5. Answers are green, and branches that fell below the cutoff are gray."""
    figure, [axes] = plots.chart()
    rows = count()

    def draw(branch: "TreeNode", depth: int) -> float:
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
        axes.text(depth, height, label, _FONT, ha="center", va="center", bbox=box)
        return height

    draw(root, 0)
    height, depth = next(rows), max(axes.get_xlim()[1], 1)
    figure.set_size_inches(max(1.1 * depth + 1, 4), 0.45 * height + 0.5)
    axes.set(xlim=(-0.5, depth + 0.5), ylim=(height - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def surprise(grid: GridLike, views: Sequence[View], maps: Sequence[Any]) -> Figure:
    """Figure 6: a candidate, and how unexpected each of its cells is under each view."""
    figure, (first, *others) = _panes(grid := as_grid(grid), len(views) + 1, 5)
    plots.paint(first, Panel("candidate", grid))
    first.set_aspect("equal")
    for axes, view, cells in zip(others, views, maps, strict=True):
        image = axes.imshow(cells, cmap="Reds", vmin=0, vmax=max(np.max(maps), 1))
        axes.set_title(f"{view.name}: {cells.sum():.2f}", loc="left", fontsize=9)
        axes.set(xticks=[], yticks=[])
    figure.colorbar(image, ax=[first, *others], label="negative log-probability", shrink=0.8)
    return figure


class Inspector:
    """What the first release's `explore` notebook calls."""

    def __init__(self, task: Task, model: PathLike, config: Config, seed: int = 0) -> None:
        from arckit.llm.solver import LanguageModelSolver

        solver = LanguageModelSolver(Setup(str(model), config, seed))
        solver.prepare([task := task.without_answers()])
        self.candidates = solver.solve(task).candidates[0]
        self.tree = partial(solver.model.search_tree, task)
        self.surprise = partial(solver.model.surprise, task)


def _panes(grid: Grid, panes: int, columns: int) -> tuple[Figure, list[Axes]]:
    columns = 1 if grid.shape[1] > 4 * len(grid) else columns
    rows = math.ceil(panes / columns)
    height = min(9 / columns * len(grid) / grid.shape[1], 2.5) + 0.35
    figure = plots.Picture(figsize=(9, rows * height), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, pane + 1) for pane in range(panes)]


def _outline(cells: set[Cell]) -> list[list[Cell]]:
    """The sides between these cells and others, each as two points (x, y)."""
    sides = []
    for y, x in cells:
        for far in (0, 1):
            if (y, x + 2 * far - 1) not in cells:
                sides.append([(x + far, y), (x + far, y + 1)])
            if (y + 2 * far - 1, x) not in cells:
                sides.append([(x, y + far), (x + 1, y + far)])
    return sides
