"""Saved runs: opening, scoring and comparing them, and new answers by merging or reranking."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
import scipy
from matplotlib.figure import Figure

from arckit import plots
from arckit.candidates import Candidate, Result
from arckit.ranking import Rule, rank_all
from arckit.run.folder import MANIFEST, REPORT, SUBMISSION, read_results, result_path, tasks_of
from arckit.run.merging import merge_results
from arckit.run.report import Run, warnings_beside
from arckit.submission import as_results, read_submission, score_task
from arckit.support.errors import InputError, one_line, printable
from arckit.support.files import PathLike, read_as, read_json, read_versioned, write_versioned
from arckit.support.manifest import make_folder
from arckit.support.plugins import as_plugin, mistake
from arckit.support.settings import flatten
from arckit.support.table import Table
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import MAX_SIDE, Pair, Task, TaskSet, as_items, excerpt

_Z = NormalDist().inv_cdf(0.975)
# From a task, its result and the index of a test input, to the candidates that count.
Choice = Callable[[Task, Result, int], Sequence[Candidate]]


@dataclass(frozen=True)
class Score:
    value: float  # from 0 to 1
    tasks: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%. It is on the wide side for tasks with several test inputs."""
        pull = _Z**2 / self.tasks
        centre = (self.value + pull / 2) / (1 + pull)
        half = (pull * self.value * (1 - self.value) + pull**2 / 4) ** 0.5 / (1 + pull)
        return max(centre - half, 0), min(centre + half, 1)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{100 * self.value:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def open_run(
    folder: PathLike,
    tasks: TaskSource,
    solutions: PathLike | None = None,
    *,
    skip_faulty: bool = False,
) -> Run:
    """The run in `folder`, which is only read. `tasks` may be more than it was given."""
    folder, given = Path(folder).expanduser(), as_tasks(tasks, solutions, skip_faulty)
    if missing := [name for name in (REPORT, MANIFEST) if not (folder / name).exists()]:
        raise InputError(f"{folder}: no {missing[0]}, so not the folder of a run that has ended")
    report, job = (read_versioned(folder / name) for name in (REPORT, MANIFEST))
    if not (own := tasks_of(folder, given)):
        raise InputError(f"{folder}: holds a run on other tasks ({job.get('tasks')})")
    paths = {task.id: result_path(folder, task.id) for task in own}
    results = {name: read_as(Result, path) for name, path in paths.items() if path.exists()}
    return Run(folder, own, results, report)


def best_two(task: Task, result: Result, test: int) -> Sequence[Candidate]:
    return result.candidates[test][:2]


def task_score(run: Run, task: Task, choose: Choice = best_two) -> float:
    result = run.results.get(task.id)
    chosen = (choose(task, result, test) if result else () for test in range(len(task.test)))
    return score_task([tuple(c.grid for c in rivals) for rivals in chosen], task, attempts=None)


def score(run: Run, choose: Choice = best_two) -> Score:
    return Score(fmean(task_score(run, task, choose) for task in run.tasks), len(run.tasks))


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
        lines = [f"{x}: {name} scores {y}, and is better on {wins}" for x, name, y, wins in sides]
        lines.append(f"Paired sign test on {self.scores[0].tasks} tasks: p = {self.p_value:.3g}")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*map(printable, lines), str(self.differences or "")])


@dataclass(frozen=True)
class Merged:
    run: Run

    def __str__(self) -> str:
        return str(self.run)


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


def merge(
    runs: Sequence[Run | PathLike],
    out: PathLike,
    tasks: TaskSource | None = None,
    weights: Sequence[float] | None = None,
) -> Merged:
    """Write `out/submission.json` from several runs, as the stages of one run are merged.

    Args:
        runs: Runs, run folders or plain submission files.
        out: A folder for the new submission and its report.
        tasks: For a score, where no `Run` among the `runs` has them.
        weights: Each run gives its n-th candidate a vote of its weight / n. By default all are 1.
    """
    given = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    whole = as_items(Run, [x for x in given if not isinstance(x, str | os.PathLike)], "runs")
    known = _all_tasks(whole) if tasks is None else as_tasks(tasks)
    opened = [x if isinstance(x, Run) else _open_any(Path(x).expanduser(), known) for x in given]
    votes = [1.0] * len(opened) if weights is None else list(weights)
    if not opened or len(votes) != len(opened):
        raise InputError(f"merge: got {len(opened)} runs and {len(votes)} weights")
    results = merge_results([run.results for run in opened], votes, _all_tasks(opened).ids)
    return Merged(_write(out, opened, results))


def _open_any(path: Path, known: TaskSet) -> Run:
    """Of a task that is not `known`, only the number of its test inputs can be told."""
    file = path / SUBMISSION if path.is_dir() else path
    if not isinstance(entries := read_json(file), dict) or not entries:
        raise InputError(f"{file}: expected attempts by task id, got {excerpt(entries)}")
    blank = Pair(np.zeros((1, MAX_SIDE), np.int8))  # as wide as any answer may be
    counts = {name: len(x) if isinstance(x, list) else 1 for name, x in entries.items()}
    tasks = TaskSet(
        known[k] if k in known else Task(k, (), (blank,) * n) for k, n in counts.items()
    )
    results = as_results(read_submission(file, tasks)) | read_results(path, tasks)
    return Run(path, tasks, results, {"warnings": warnings_beside(file)})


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
    plugin = as_plugin(rule) if callable(rule) or ":" in str(rule) else None
    try:
        results = {k: rank_all(x, plugin or rule, run.tasks[k]) for k, x in run.results.items()}
    except (Exception, SystemExit) as error:
        raise InputError((plugin and mistake(error, [plugin])) or one_line(error)) from error
    return _write(out, [run], results, rule=getattr(rule, "__name__", str(rule)))


def _write(out: PathLike, runs: Sequence[Run], results: dict[str, Result], **more: str) -> Run:
    out, tasks = Path(out).expanduser(), _all_tasks(runs)
    is_ours = (out / REPORT).exists() and "merged" in read_versioned(out / REPORT)
    if not is_ours and (taken := [n for n in (SUBMISSION, REPORT) if (out / n).exists()]):
        raise InputError(f"{out}: would overwrite {taken[0]}; choose another folder")
    report: dict[str, Any] = {"merged": [str(run.folder) for run in runs], **more}
    new = Run(out, tasks, results, report)
    report["score"] = score(new).value if tasks.has_answers else None
    report["warnings"] = _warnings(runs)
    make_folder(out)
    new.submission.save(out / SUBMISSION)
    write_versioned(out / REPORT, report, indent=1)
    return new


def _all_tasks(runs: Sequence[Run]) -> TaskSet:
    tasks = {task.id: task for run in runs for task in run.tasks}
    for run in runs:
        for task in run.tasks:
            if task.without_answers() != tasks[task.id].without_answers():
                raise InputError(f"{run.folder}: its task {task.id} differs from another run's")
    return TaskSet(tasks.values())


def _warnings(runs: Sequence[Run]) -> list[str]:
    return [f"{run.folder}: {warning}" for run in runs for warning in run.report["warnings"]]


def score_against_time(*runs: Run) -> Figure:
    """The score so far and its 95% interval, with the tasks in their order of work."""
    figure, [axes] = plots.chart()
    for run in runs:
        done = sorted((task for task in run.tasks if task.id in run.results), key=lambda t: t.size)
        joint = sum(training["seconds"] for training in run.report["training"])
        seconds = np.cumsum([joint, *(run.results[task.id].cost.seconds for task in done)])
        scores = np.cumsum([0, *(task_score(run, task) for task in done)]) / len(run.tasks)
        low, high = np.transpose([Score(min(x, 1), len(run.tasks)).interval for x in scores])
        axes.step(seconds, 100 * scores, where="post", label=f" {printable(run.folder.name)}")
        axes.fill_between(seconds, 100 * low, 100 * high, step="post", alpha=0.2)
    axes.set(xlabel="seconds, summed over the workers", ylabel="score, %", xlim=(0, None))
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure


def sweep(runs: Sequence[Run]) -> Table:
    """A row for each run: the settings in which they differ, its score and its seconds."""
    runs, table = as_items(Run, runs, "runs", least=1), Table()
    options = ("model", "seed", "workers", "time_limit")
    settings = [
        {key: run.report.get(key) for key in options} | flatten(run.report.get("config", {}))
        for run in runs
    ]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if len({str(each.get(key)) for each in settings}) > 1]
    for run, own in zip(runs, settings, strict=True):
        row = {"Run": run.folder.name} | {key: str(own.get(key)) for key in differing}
        seconds = {f"Seconds, {part}": x for part, x in run.report.get("seconds", {}).items()}
        table.append(row | {"Tasks": len(run.tasks), "Score": score(run)} | seconds)
    return table
