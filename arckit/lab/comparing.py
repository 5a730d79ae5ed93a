"""Set runs side by side: in pairs, in a table, or over time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy
from matplotlib.figure import Figure

from arckit import plots
from arckit.lab.opening import all_seen, all_tasks, all_warnings
from arckit.lab.scores import Score, score, task_score
from arckit.lab.settings import differing_settings
from arckit.run.report import Run, scores
from arckit.support.errors import InputError, printable
from arckit.support.table import Table
from arckit.tasks.task import Task, TaskSet, as_items


@dataclass(frozen=True)
class Comparison:
    """Two runs are compared on the same tasks."""

    names: tuple[str, str]
    scores: tuple[Score, Score]
    differences: Table  # It has a row for each task on which they differ.
    wins: tuple[int, int]
    warnings: list[str]
    unseen: "Comparison | None" = None  # It leaves out seen and repeated tasks, if there are any.
    settings: Table = field(default_factory=Table)  # It has a row for each one that differs.

    @property
    def p_value(self) -> float:
        """The test is the exact sign test, which is McNemar's for tasks with one test input."""
        decided = sum(self.wins)
        if not decided:
            return 1.0
        return float(scipy.stats.binomtest(self.wins[0], decided).pvalue)

    def __str__(self) -> str:
        lines = self._summary()
        if self.unseen:
            unseen = self.unseen._summary()
            lines = ["On the distinct unseen tasks:", *unseen, "On all tasks:", *lines]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        tables = [str(table) for table in (self.settings, self.differences) if table]
        return "\n\n".join(["\n".join(map(printable, lines)), *tables])

    def _summary(self) -> list[str]:
        sides = zip("AB", self.names, self.scores, self.wins, strict=True)
        lines = [
            f"{letter}: {name} scores {own_score}, and is better on {wins}"
            for letter, name, own_score, wins in sides
        ]
        return [*lines, f"Paired sign test on {self.scores[0].tasks} tasks: p = {self.p_value:.3g}"]


def compare(a: Run, b: Run) -> Comparison:
    """Compare two runs on the tasks that both have, and list the settings in which they differ.

    If either model was trained on some of these, or some are there twice, the comparison on the
    remaining tasks is printed first.
    """
    runs = as_items(Run, [a, b], "runs")
    shared_ids = set(a.tasks.ids) & set(b.tasks.ids)
    shared = TaskSet(task for task in all_tasks(runs) if task.id in shared_ids)
    if not shared:
        raise InputError(f"{a.folder} and {b.folder} have no task in common")
    settings = Table(
        {"Setting": name, "A": of_a, "B": of_b}
        for name, (of_a, of_b) in differing_settings(runs).items()
    )
    comparison = replace(_compare_on(shared, a, b), settings=settings)
    unseen = _unseen(shared, runs)
    if 0 < len(unseen) < len(shared):
        return replace(comparison, unseen=_compare_on(unseen, a, b))
    return comparison


def _compare_on(tasks: Sequence[Task], a: Run, b: Run) -> Comparison:
    differences = Table()
    wins_of_a = 0
    for task in tasks:
        score_of_a = task_score(a, task)
        score_of_b = task_score(b, task)
        if score_of_a != score_of_b:
            differences.append({"Task": task.id, "A": score_of_a, "B": score_of_b})
        if score_of_a > score_of_b:
            wins_of_a += 1
    return Comparison(
        names=(str(a.folder), str(b.folder)),
        scores=(score(a, tasks), score(b, tasks)),
        differences=differences,
        wins=(wins_of_a, len(differences) - wins_of_a),
        warnings=all_warnings([a, b]),
    )


def _unseen(tasks: TaskSet, runs: Sequence[Run]) -> list[Task]:
    """Return the distinct tasks that none of the runs' models was trained on."""
    entries = scores(tasks, runs[0].submission, all_seen(runs))
    left_out = {*entries["seen"], *entries["repeated"]}
    return [task for task in tasks if task.id not in left_out]


def sweep(runs: Sequence[Run]) -> Table:
    """Return a row for each run, with the settings in which they differ, its score and its time."""
    runs = as_items(Run, runs, "runs", least=1)
    settings = differing_settings(runs)
    unseen = [_unseen(run.tasks, [run]) for run in runs]
    shows_unseen = any(len(tasks) < len(run.tasks) for run, tasks in zip(runs, unseen, strict=True))

    table = Table()
    for index, (run, own_unseen) in enumerate(zip(runs, unseen, strict=True)):
        row: dict[str, object] = {"Run": run.folder.name}
        for name, values in settings.items():
            row[name] = values[index]
        row["Tasks"] = len(run.tasks)
        if shows_unseen:
            row["Score, unseen"] = score(run, own_unseen) if own_unseen else "no such task"
        row["Score"] = score(run, run.tasks)
        for part, seconds in run.report.get("seconds", {}).items():
            row[f"Seconds, {part}"] = seconds
        table.append(row)
    return table


def score_against_time(*runs: Run) -> Figure:
    """Draw how each run's score and its 95% interval grow, with the smallest tasks first."""
    figure, [axes] = plots.chart()
    for run in as_items(Run, runs, "runs", least=1):
        seconds, so_far = _progress(run)
        intervals = [Score(min(value, 1), len(run.tasks)).interval for value in so_far]
        low, high = np.transpose(intervals)
        # Matplotlib would hide a label that begins with an underscore, hence the space.
        axes.step(seconds, 100 * so_far, where="post", label=f" {printable(run.folder.name)}")
        axes.fill_between(seconds, 100 * low, 100 * high, step="post", alpha=0.2)
    axes.set(xlabel="seconds, summed over the workers", ylabel="score, %", xlim=(0, None))
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure


def _progress(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds spent and the score reached, after joint training and after each task."""
    finished = [task for task in run.tasks if task.id in run.results]
    finished.sort(key=lambda task: task.size)
    joint_seconds = sum(training["seconds"] for training in run.report.get("training", []))
    task_seconds = [run.results[task.id].cost.seconds for task in finished]
    task_scores = [task_score(run, task) for task in finished]
    return np.cumsum([joint_seconds, *task_seconds]), np.cumsum([0, *task_scores]) / len(run.tasks)
