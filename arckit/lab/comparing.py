"""New answers from saved runs, by merging or reranking them, and the comparison of two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import scipy

from arckit.answers.candidates import Result
from arckit.answers.ranking import Rule, find_rule, merge_rankings, rank_all
from arckit.lab.runs import Score, score, task_score
from arckit.run.folder import REPORT, SUBMISSION
from arckit.run.report import Run
from arckit.support.errors import InputError, printable
from arckit.support.files import PathLike, read_versioned, write_versioned
from arckit.support.manifest import make_folder
from arckit.support.plugins import as_plugin, mistake
from arckit.support.table import Table
from arckit.tasks.task import TaskSet, as_items


@dataclass(frozen=True)
class Comparison:
    """On the tasks that both runs have."""

    names: tuple[str, str]
    scores: tuple[Score, Score]
    differences: Table  # the tasks on which they differ
    wins: tuple[int, int]
    warnings: list[str]

    @property
    def p_value(self) -> float:
        """Of the exact sign test, which is McNemar's where every task has one test input."""
        if not sum(self.wins):
            return 1.0
        return float(scipy.stats.binomtest(self.wins[0], sum(self.wins)).pvalue)

    def __str__(self) -> str:
        sides = zip("AB", self.names, self.scores, self.wins, strict=True)
        lines = [
            f"{x}: {name} scores {score}, and is better on {wins}" for x, name, score, wins in sides
        ]
        lines.append(f"Paired sign test on {self.scores[0].tasks} tasks: p = {self.p_value:.3g}")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*map(printable, lines), str(self.differences or "")])


@dataclass(frozen=True)
class Merged:
    run: Run

    def __str__(self) -> str:
        run = self.run
        lines = [f"Merged:  {run.folder / SUBMISSION}"]
        if run.score is not None:
            lines.append(f"Score:   {score(run)}")
        lines += [f"Warning: {warning}" for warning in run.report["warnings"]]
        return "\n".join(map(printable, lines))


def compare(a: Run, b: Run) -> Comparison:
    both = set(a.tasks.ids) & set(b.tasks.ids)
    shared = [task for task in _all_tasks([a, b]) if task.id in both]
    if not shared:
        raise InputError(f"{a.folder} and {b.folder} have no task in common")
    rows = [(task.id, task_score(a, task), task_score(b, task)) for task in shared]
    _, first, second = zip(*rows, strict=True)
    return Comparison(
        (str(a.folder), str(b.folder)),
        (Score(fmean(first), len(rows)), Score(fmean(second), len(rows))),
        Table({"Task": name, "A": x, "B": y} for name, x, y in rows if x != y),
        (sum(x > y for _, x, y in rows), sum(x < y for _, x, y in rows)),
        _warnings([a, b]),
    )


def merge(runs: Sequence[Run], out: PathLike) -> Merged:
    """Write `out/submission.json`, in which each run gives its n-th candidate a vote of 1/n.

    A tie goes to the better rank, and then to the earlier run.
    """
    runs, results = as_items(Run, runs, "runs"), {}
    for task in _all_tasks(runs):
        if found := [run.results[task.id].candidates for run in runs if task.id in run.results]:
            results[task.id] = Result(task.id, list(map(merge_rankings, zip(*found, strict=True))))
    return Merged(_write(out, runs, results))


def rerank(run: Run, rule: str | Rule, out: PathLike) -> Run:
    """Rank a run's saved candidates by another rule, with no model, into `out/submission.json`.

    Args:
        run: What `solve` or `open_run` gave. Its folder is only read.
        rule: A built-in rule's name, your own function, or `file.py:name`.
        out: A folder for the new submission and its report.

    Example:
        >>> print(rerank(run, "sum_prob", "runs/sum-prob").score)
    """
    [run] = as_items(Run, [run], "run")
    code = [as_plugin(rule)] if isinstance(rule, str) and ":" in rule else []
    merit = find_rule(rule)
    try:
        results = {name: rank_all(x, merit, run.tasks[name]) for name, x in run.results.items()}
    except Exception as error:
        if place := mistake(error, code):
            raise InputError(place) from error
        raise
    return _write(out, [run], results, rule=getattr(rule, "__name__", str(rule)))


def _write(out: PathLike, runs: Sequence[Run], results: dict[str, Result], **more: str) -> Run:
    out, tasks = Path(out).expanduser(), _all_tasks(runs)
    is_ours = (out / REPORT).exists() and "merged" in read_versioned(out / REPORT)
    if not is_ours and (taken := [n for n in (SUBMISSION, REPORT) if (out / n).exists()]):
        raise InputError(f"{out}: would overwrite {taken[0]}; choose another folder")
    report: dict[str, Any] = {"merged": [str(run.folder) for run in runs], **more}
    new = Run(out, tasks, results, report)
    report["score"] = score(new).value if all(task.has_answers for task in tasks) else None
    report["warnings"] = _warnings(runs)
    make_folder(out)
    new.submission.save(out / SUBMISSION)
    write_versioned(out / REPORT, report, indent=1)
    return new


def _all_tasks(runs: Sequence[Run]) -> TaskSet:
    if not runs:
        raise InputError("runs: there are none")
    tasks = {task.id: task for run in runs for task in run.tasks}
    for run in runs:
        for task in run.tasks:
            if task.without_answers() != tasks[task.id].without_answers():
                raise InputError(f"{run.folder}: its task {task.id} differs from another run's")
    return TaskSet(tasks.values())


def _warnings(runs: Sequence[Run]) -> list[str]:
    return [f"{run.folder}: {warning}" for run in runs for warning in run.report["warnings"]]
