"""Pictures of whole runs."""

import math
from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from arckit import plots
from arckit.answers.pictures import Panel, panels
from arckit.lab.misses import RIGHT, verdict
from arckit.lab.runs import Score, task_score
from arckit.run.report import Run
from arckit.support.errors import printable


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
