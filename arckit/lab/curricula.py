"""Figures 1 to 3 of "How to train your HRM", from the points of our experiment."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from arckit import plots

if TYPE_CHECKING:
    from arckit.hrm.experiment import Point

_CASES = list(product((False, True), (True, False)))  # pre-trained, on all tasks


def finetuning_curves(points: "Sequence[Point]") -> Figure:
    """Figure 1: the four fine-tunings, without overfitting."""
    figure, [axes] = plots.chart()
    trunks = [point for point in points if not point.overfitting]
    for index, (pretrained, on_all) in enumerate(_CASES):
        style = {"color": f"C{index}", "linestyle": ":" if pretrained else "-"}
        _line(axes, _case(trunks, pretrained, on_all), label=_name(pretrained, on_all), **style)
    _label(axes)
    axes.legend()
    return figure


def overfitting_branches(points: "Sequence[Point]") -> Figure:
    """Figure 2: each fine-tuning in black, and the overfitting runs that branch off it."""
    figure, panels = plots.chart(2, height=6, rows=2)
    for axes, case in zip(panels, _CASES, strict=True):
        trunk = [point for point in _case(points, *case) if not point.overfitting]
        _line(axes, trunk, color="black")
        for fork in trunk:
            branch = [p for p in _case(points, *case) if p.finetuning == fork.finetuning]
            if len(branch) > 1:
                _line(axes, branch, marker=".")
        _label(axes, _name(*case))
        axes.set_ylim(0, 1 + 105 * max(point.score for point in points))
        axes.label_outer()
    return figure


def pareto_front(points: "Sequence[Point]") -> Figure:
    """Figure 3: all points, and the best score that so much compute at test time has bought."""
    figure, [axes] = plots.chart(height=4)
    for index, case in enumerate(_CASES):
        for overfitted, marker in ((False, "o"), (True, "^")):
            chosen = [p for p in _case(points, *case) if bool(p.overfitting) == overfitted]
            label = None if overfitted else _name(*case)
            _line(axes, chosen, color=f"C{index}", linestyle="", marker=marker, ms=4, label=label)
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.compute, -point.score)):
        if not front or point.score > front[-1].score:
            front.append(point)
    _line(axes, front, color="black", linewidth=1, drawstyle="steps-post", label="Pareto front")
    _label(axes, "Triangles end with overfitting")
    axes.legend()
    return figure


def _case(points: "Sequence[Point]", pretrained: bool, on_all: bool) -> "list[Point]":
    chosen = (p for p in points if (p.pretrained, p.on_all) == (pretrained, on_all))
    return sorted(chosen, key=lambda point: point.compute)


def _name(pretrained: bool, on_all: bool) -> str:
    tasks = "all tasks" if on_all else "evaluation tasks"
    return f"{'pre-trained' if pretrained else 'random'} start, {tasks}"


def _label(axes: Axes, title: str = "") -> None:
    axes.set(title=title, xscale="log", xlabel="fine-tuning-equivalent steps", ylabel="score, %")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())


def _line(axes: Axes, points: "Sequence[Point]", **style: Any) -> None:
    axes.plot([p.compute for p in points], [100 * p.score for p in points], **style)
