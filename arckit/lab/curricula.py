"""Draw Figures 1 to 3 of "How to train your HRM" from the points of our experiment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from arckit import plots

if TYPE_CHECKING:
    from arckit.hrm.experiment import Point


class _Finetuning(NamedTuple):
    """The experiment fine-tunes in four ways."""

    pretrained: bool
    on_all: bool

    @property
    def name(self) -> str:
        start = "pre-trained" if self.pretrained else "random"
        tasks = "all tasks" if self.on_all else "evaluation tasks"
        return f"{start} start, {tasks}"

    def among(self, points: Sequence[Point]) -> list[Point]:
        """Return the points of this fine-tuning and of its branches, the cheapest first."""
        own = [point for point in points if (point.pretrained, point.on_all) == self]
        return sorted(own, key=lambda point: point.compute)


_FINETUNINGS = [
    _Finetuning(pretrained, on_all) for pretrained in (False, True) for on_all in (True, False)
]


def finetuning_curves(points: Sequence[Point]) -> Figure:
    """Draw Figure 1, which shows the four fine-tunings without overfitting."""
    figure, [axes] = plots.chart()
    for index, finetuning in enumerate(_FINETUNINGS):
        trunk = [point for point in finetuning.among(points) if not point.overfitting]
        linestyle = ":" if finetuning.pretrained else "-"
        _plot(axes, trunk, label=finetuning.name, color=f"C{index}", linestyle=linestyle)
    _label_axes(axes)
    axes.legend()
    return figure


def overfitting_branches(points: Sequence[Point]) -> Figure:
    """Draw Figure 2, which has each fine-tuning in black, with its branches of overfitting."""
    figure, all_axes = plots.chart(2, height=6, rows=2)
    best_percent = 100 * max(point.score for point in points)
    for axes, finetuning in zip(all_axes, _FINETUNINGS, strict=True):
        own = finetuning.among(points)
        trunk = [point for point in own if not point.overfitting]
        _plot(axes, trunk, color="black")
        for fork in trunk:
            branch = [point for point in own if point.finetuning == fork.finetuning]
            if len(branch) > 1:
                _plot(axes, branch, marker=".")
        _label_axes(axes, finetuning.name)
        axes.set_ylim(0, 1 + 1.05 * best_percent)
        axes.label_outer()
    return figure


def pareto_front(points: Sequence[Point]) -> Figure:
    """Draw Figure 3, which has all points and the best score for each compute at test time."""
    figure, [axes] = plots.chart(height=4)
    for index, finetuning in enumerate(_FINETUNINGS):
        own = finetuning.among(points)
        trunk = [point for point in own if not point.overfitting]
        overfitted = [point for point in own if point.overfitting]
        style = {"color": f"C{index}", "linestyle": "", "markersize": 4}
        _plot(axes, trunk, marker="o", label=finetuning.name, **style)
        _plot(axes, overfitted, marker="^", **style)
    front = _front(points)
    _plot(axes, front, color="black", linewidth=1, drawstyle="steps-post", label="Pareto front")
    _label_axes(axes, "Triangles end with overfitting")
    axes.legend()
    return figure


def _front(points: Sequence[Point]) -> list[Point]:
    """Return the points that score more than every cheaper one."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.compute, -point.score)):
        if not front or point.score > front[-1].score:
            front.append(point)
    return front


def _plot(axes: Axes, points: Sequence[Point], **style: Any) -> None:
    compute = [point.compute for point in points]
    percent = [100 * point.score for point in points]
    axes.plot(compute, percent, **style)


def _label_axes(axes: Axes, title: str = "") -> None:
    axes.set(title=title, xscale="log", xlabel="fine-tuning-equivalent steps", ylabel="score, %")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
