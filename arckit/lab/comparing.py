"""Several runs on the same tasks: compared, or merged into one submission."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import scipy

from arckit.answers.candidate import Candidate, Result
from arckit.answers.submission import write_submission
from arckit.errors import InputError, printable
from arckit.files import PathLike, read_versioned, write_json
from arckit.lab.runs import Score, score, task_score
from arckit.manifest import make_folder
from arckit.run.folder import REPORT, SUBMISSION, VERSION
from arckit.run.report import Run
from arckit.table import Table
from arckit.tasks.task import TaskSet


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
    """Writes `out/submission.json`. Each run gives its n-th candidate a vote of 1/n.

    Ranks are the one evidence that all solvers have. A tie goes to the better rank, and then to
    the earlier run.
    """
    out, tasks, results = Path(out).expanduser(), _all_tasks(runs), {}
    is_merge = (out / REPORT).exists() and "merged" in read_versioned(out / REPORT, VERSION)
    if not is_merge and (taken := [n for n in (SUBMISSION, REPORT) if (out / n).exists()]):
        raise InputError(f"{out}: would overwrite {taken[0]}; choose another folder")
    for task in tasks:
        found = [run.results[task.id].candidates for run in runs if task.id in run.results]
        if found:
            results[task.id] = Result(task.id, list(map(_vote, zip(*found, strict=True))))
    sources = [str(run.folder) for run in runs]
    report = {
        "format_version": VERSION,
        "merged": sources,
        "warnings": _warnings(runs),
        "score": None,
    }
    merged = Run(out, tasks, results, report)
    if all(task.has_answers for task in tasks):
        report["score"] = score(merged).value
    make_folder(out)
    write_submission(out / SUBMISSION, merged.submission)
    write_json(out / REPORT, report, indent=1)
    return Merged(merged)


def _vote(rankings: Sequence[Sequence[Candidate]]) -> list[Candidate]:
    same: dict[str, list[tuple[int, Candidate]]] = defaultdict(list)
    for ranking in rankings:
        for place, candidate in enumerate(ranking, 1):
            same[str(candidate.grid.tolist())].append((place, candidate))

    def weakness(votes: list[tuple[int, Candidate]]) -> tuple[float, int]:
        return -sum(1 / place for place, _ in votes), min(place for place, _ in votes)

    return [Candidate(votes[0][1].grid) for votes in sorted(same.values(), key=weakness)]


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
