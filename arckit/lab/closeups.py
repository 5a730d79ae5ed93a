"""Draw one task up close: its objects, and the ARChitects' Figures 5 and 6."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from arckit import plots
from arckit.augmentations import View
from arckit.pictures import Panel
from arckit.prompting.objects import ABSTRACTIONS, Cell, find_objects
from arckit.tasks.task import Grid, GridLike, as_grid

if TYPE_CHECKING:
    from arckit.llm.search_tree import TreeNode

_LONGEST_LABEL = 14  # A branch with more tokens shows only its two ends.
_SYMBOLS = {"\n": "/", "<eos>": "."}
_FONT = {"size": 7, "family": "monospace"}


def objects(grid: GridLike, abstractions: Sequence[str] = tuple(ABSTRACTIONS)) -> Figure:
    """Outline a grid's objects. Horizontal edges are solid lines, and vertical ones are dotted."""
    grid = as_grid(grid)
    figure, all_axes = _axes_for(grid, len(abstractions), columns=3)
    for axes, abstraction in zip(all_axes, abstractions, strict=True):
        _draw_objects(axes, grid, abstraction)
    return figure


def _draw_objects(axes: Axes, grid: Grid, abstraction: str) -> None:
    graph = find_objects(grid, abstraction)
    title = f"{abstraction} (objects: {len(graph.objects)}, edges: {len(graph.edges)})"
    plots.paint(axes, Panel(title, grid))
    axes.set_aspect("equal")

    sides = [side for thing in graph.objects for side in _outline(set(thing.cells))]
    axes.add_collection(LineCollection(sides, colors="white", linewidths=1.5))

    centres = [np.mean(thing.cells, axis=0) + 0.5 for thing in graph.objects]
    y, x = np.reshape(centres, (-1, 2)).T
    for first, second, direction in graph.edges:
        ends = [first, second]
        axes.plot(x[ends], y[ends], "-" if direction == "horizontal" else ":", color="0.8")
    axes.scatter(x, y, 20, "white", edgecolors="black", zorder=3)


def _outline(cells: set[Cell]) -> list[list[Cell]]:
    """Return the sides between these cells and others, each as two points (x, y)."""
    sides = []
    for y, x in cells:
        if (y, x - 1) not in cells:
            sides.append([(x, y), (x, y + 1)])
        if (y - 1, x) not in cells:
            sides.append([(x, y), (x + 1, y)])
        if (y, x + 1) not in cells:
            sides.append([(x + 1, y), (x + 1, y + 1)])
        if (y + 1, x) not in cells:
            sides.append([(x, y + 1), (x + 1, y + 1)])
    return sides


def search_tree(root: "TreeNode") -> Figure:
    """Draw Figure 5. Answers are green, and branches that fell below the cutoff are gray."""
    figure, [axes] = plots.chart()
    rows = _draw_branch(axes, root, depth=0, row=0)
    depth = max(axes.get_xlim()[1], 1)
    figure.set_size_inches(max(1.1 * depth + 1, 4), 0.45 * rows + 0.5)
    axes.set(xlim=(-0.5, depth + 0.5), ylim=(rows - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def _draw_branch(axes: Axes, branch: "TreeNode", depth: int, row: int) -> int:
    """Draw a branch in `row`, and its children from there down. Return the next free row."""
    free_row = row
    for child in branch.children:
        axes.plot([depth, depth, depth + 1], [row, free_row, free_row], color="lightgray")
        free_row = _draw_branch(axes, child, depth + 1, free_row)

    if branch.is_answer:
        color = "lightgreen"
    elif branch.children:
        color = "white"
    else:
        color = "0.88"
    box = {"facecolor": color, "edgecolor": "gray", "boxstyle": "round"}
    axes.text(depth, row, _label(branch), _FONT, ha="center", va="center", bbox=box)
    return max(free_row, row + 1)


def _label(branch: "TreeNode") -> str:
    symbols = [_SYMBOLS.get(token, token) for token in branch.tokens]
    if len(symbols) > _LONGEST_LABEL:
        half = _LONGEST_LABEL // 2
        symbols = [*symbols[:half], "…", *symbols[-half:]]
    text = "".join(symbols) or "start"
    return f"{text}\n{branch.probability:.1%}"


def surprise(grid: GridLike, views: Sequence[View], maps: Sequence[Any]) -> Figure:
    """Draw Figure 6: a candidate, and how unexpected each of its cells is under each view."""
    grid = as_grid(grid)
    figure, all_axes = _axes_for(grid, len(views) + 1, columns=5)
    plots.paint(all_axes[0], Panel("candidate", grid))
    all_axes[0].set_aspect("equal")
    darkest = max(np.max(maps), 1)
    for axes, view, cells in zip(all_axes[1:], views, maps, strict=True):
        image = axes.imshow(cells, cmap="Reds", vmin=0, vmax=darkest)
        axes.set_title(f"{view.name}: {cells.sum():.2f}", loc="left", fontsize=9)
        axes.set(xticks=[], yticks=[])
    figure.colorbar(image, ax=all_axes, label="negative log-probability", shrink=0.8)
    return figure


def _axes_for(grid: Grid, count: int, columns: int) -> tuple[Figure, list[Axes]]:
    """Make a figure with room for `count` copies of the grid. A very wide one gets a whole row."""
    grid_height, grid_width = grid.shape
    if grid_width > 4 * grid_height:
        columns = 1
    rows = math.ceil(count / columns)
    inches = min(plots.WIDTH / columns * grid_height / grid_width, plots.TALLEST_GRID)
    size = (plots.WIDTH, rows * (inches + plots.TITLE_HEIGHT))
    figure = plots.Picture(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number) for number in range(1, count + 1)]
