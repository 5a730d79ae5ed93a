"""The ARChitects' tables and figures for a run. Scores are in percent, with 95% intervals.

Their own scores are for the models Llama-mix and Nemo-mix, on 100 ARC-AGI-1 evaluation tasks.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from matplotlib.figure import Figure

from arckit import plots
from arckit.candidates import Candidate, Result
from arckit.lab.runs import score
from arckit.ranking import RULES, rank
from arckit.run.report import Run
from arckit.run.solvers import SOLVERS
from arckit.support.table import Table
from arckit.tasks.task import Task

_NOT_RUN = "no search.baselines"
_TABLE_6 = {
    "search_prob": (51.5, 60.5),
    "similarity": (57.0, 66.0),
    "max_prob": (57.0, 66.0),
    "min_prob": (62.0, 65.5),
    "sum_prob": (57.5, 65.0),
    "sum_log_prob": (63.5, 72.5),
}


@dataclass(frozen=True)
class Ablation:
    """The answers of a narrower run, cut from the saved evidence of a wider one."""

    baseline: str | None = None  # None is the run's own search
    rule: str | None = None  # None leaves the saved order
    views: float = math.inf
    cutoff: float = 0
    attempts: int | None = 2

    def __call__(self, task: Task, result: Result, test: int) -> Sequence[Candidate]:
        def narrowed(candidate: Candidate) -> Candidate:
            hits = candidate.found.items()
            return replace(candidate, found={v: p for v, p in hits if v < self.views and p > least})

        least = math.log(self.cutoff) if self.cutoff else -math.inf
        kept = [c for c in map(narrowed, self.source(result).candidates[test]) if c.found]
        return (rank(kept, self.rule, task, test) if self.rule else kept)[: self.attempts]

    def source(self, result: Result) -> Result:
        return result.baselines[self.baseline] if self.baseline else result

    def is_in(self, run: Run) -> bool:
        return not self.baseline or all(self.baseline in r.baselines for r in run.results.values())

    def score(self, run: Run) -> object:
        return score(run, self) if self.is_in(run) else _NOT_RUN


def ladder(run: Run) -> Table:
    """Table 1, and below it the run's own settings without and with test-time training."""
    name, own = _own_search(run)
    rungs = [
        ("Baseline: two samples", Ablation("untrained_sample", "search_prob"), (21.0, 26.0)),
        ("+ Test-time training", Ablation("sample", "search_prob", views=2), (35.5, 40.5)),
        ("+ Greedy under 8 views", Ablation("greedy", "search_prob", views=8), (55.5, 57.5)),
        ("+ Scoring views", Ablation("greedy", "sum_log_prob", views=8), (57.5, 69.0)),
        (f"+ {name}", replace(own, rule="sum_log_prob"), (63.5, 72.5)),
        ("The preset, without test-time training", Ablation("untrained"), ()),
        ("The preset", Ablation(), ()),
    ]
    return Table(_row(step, ablation, paper, run) for step, ablation, paper in rungs)


def strategies(run: Run) -> Table:
    """Table 5: solved by the two likeliest replies, found at all, and the time to search."""
    rows = [
        ("Greedy", Ablation("greedy"), "59.0, 75.0, 3:49"),
        ("Stochastic", Ablation("sample"), "58.5, 72.0, 3:55"),
        ("DFS at 17%", Ablation("dfs_17"), "60.5, 76.5, 2:35"),
        (*_own_search(run), "60.5, 80.0, 3:40 at 10%"),
    ]

    def seconds(ablation: Ablation) -> float:
        return sum(ablation.source(result).cost.search for result in run.results.values())

    return Table(
        {
            "Strategy": name,
            "Solved": replace(ablation, rule="search_prob").score(run),
            "Found": replace(ablation, attempts=None).score(run),
            "Seconds": seconds(ablation) if ablation.is_in(run) else "",
            "Paper's Nemo-mix: solved, found, h:mm": paper,
        }
        for name, ablation, paper in rows
    )


def ranking_rules(run: Run) -> Table:
    """Table 6, with the rules of the competitors' code and our own."""
    return Table(_row(rule, Ablation(rule=rule), _TABLE_6.get(rule, ()), run) for rule in RULES)


def _own_search(run: Run) -> tuple[str, Ablation]:
    """Without what the greedy fallback added."""
    search, solver = run.report["config"]["search"], SOLVERS.get(run.report["config"]["solver"])
    if not (solver and solver.reads("search.method")) or search["method"] != "dfs":
        return "The run's own search", Ablation()
    cutoff = search["min_probability"]
    return f"DFS at {cutoff:.0%}", Ablation(cutoff=cutoff)


def _row(name: str, ablation: Ablation, paper: Sequence[float], run: Run) -> dict[str, object]:
    return {
        "Method": name,
        "Two attempts": ablation.score(run),
        "One attempt": replace(ablation, attempts=1).score(run),
        "Paper's Llama-mix, Nemo-mix": ", ".join(map(str, paper)),
    }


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
    title = f"Cutoff {cutoff:.0%}. At 5%, most of the ARChitects' searches return far fewer than 20"
    axes.set(xlabel="candidates under one view", ylabel="searches", title=title)
    axes.locator_params(integer=True)
    axes.legend()
    return figure
