"""Make the ARChitects' tables and figures for a run. Scores are in percent, with 95% intervals.

Their own scores are for the models Llama-mix and Nemo-mix, on 100 ARC-AGI-1 evaluation tasks.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from matplotlib.figure import Figure

from arckit import plots
from arckit.candidates import Candidate, Result
from arckit.lab.derived_report import solver_count
from arckit.lab.reranking import rank_saved
from arckit.lab.scores import Score, score
from arckit.ranking import RULES
from arckit.run.report import Run
from arckit.support.table import Table
from arckit.tasks.task import Task

_NOT_RUN = "no search.baselines"
_TABLE_6 = {
    "search_prob": "51.5, 60.5",
    "similarity": "57.0, 66.0",
    "max_prob": "57.0, 66.0",
    "min_prob": "62.0, 65.5",
    "sum_prob": "57.5, 65.0",
    "sum_log_prob": "63.5, 72.5",
}


@dataclass(frozen=True)
class Ablation:
    """An ablation cuts the answers of a narrower run from the saved evidence of a wider one."""

    baseline: str | None = None  # None is the run's own search.
    rule: str | None = None  # None leaves the saved order.
    views: float = math.inf  # Only so many search views count.
    cutoff: float = 0  # Only the replies above this probability count.
    attempts: int | None = 2  # None counts every candidate.

    def select(self, task: Task, result: Result, test: int) -> Sequence[Candidate]:
        """Return the candidates that the narrower run would have submitted."""
        candidates = self._search(result).candidates[test]
        if self.cutoff or self.views < math.inf:
            candidates = [x for x in map(self._narrowed, candidates) if x.found]
        if self.rule:
            candidates = rank_saved(candidates, self.rule, task, test)
        return candidates[: self.attempts]

    def score(self, run: Run) -> Score | str:
        return score(run, run.tasks, self.select) if self._was_searched(run) else _NOT_RUN

    def search_seconds(self, run: Run) -> float | str:
        if not self._was_searched(run):
            return ""
        return sum(self._search(result).cost.search for result in run.results.values())

    def _narrowed(self, candidate: Candidate) -> Candidate:
        least = _log(self.cutoff)
        found = {view: x for view, x in candidate.found.items() if view < self.views and x > least}
        return replace(candidate, found=found)

    def _search(self, result: Result) -> Result:
        return result.baselines[self.baseline] if self.baseline else result

    def _was_searched(self, run: Run) -> bool:
        if not self.baseline:
            return True
        return all(self.baseline in result.baselines for result in run.results.values())


def ladder(run: Run) -> Table:
    """Make Table 1, and below it the run's own settings without and with test-time training."""
    search_name, search = _own_search(run)
    steps = [
        ("Baseline: two samples", Ablation("untrained_sample", "search_prob"), "21.0, 26.0"),
        ("+ Test-time training", Ablation("sample", "search_prob", views=2), "35.5, 40.5"),
        ("+ Greedy under 8 views", Ablation("greedy", "search_prob", views=8), "55.5, 57.5"),
        ("+ Scoring views", Ablation("greedy", "sum_log_prob", views=8), "57.5, 69.0"),
        (f"+ {search_name}", replace(search, rule="sum_log_prob"), "63.5, 72.5"),
        ("The preset, without test-time training", Ablation("untrained"), ""),
        ("The preset", Ablation(), ""),
    ]
    return Table(_row(run, name, ablation, paper) for name, ablation, paper in steps)


def strategies(run: Run) -> Table:
    """Make Table 5: what the two likeliest replies solve, what is found at all, and how fast."""
    search_name, search = _own_search(run)
    searches = [
        ("Greedy", Ablation("greedy"), "59.0, 75.0, 3:49"),
        ("Stochastic", Ablation("sample"), "58.5, 72.0, 3:55"),
        ("DFS at 17%", Ablation("dfs_17"), "60.5, 76.5, 2:35"),
        (search_name, search, "60.5, 80.0, 3:40 at 10%"),
    ]
    return Table(
        {
            "Strategy": name,
            "Solved": replace(ablation, rule="search_prob").score(run),
            "Found": replace(ablation, attempts=None).score(run),
            "Seconds": ablation.search_seconds(run),
            "Paper's Nemo-mix: solved, found, h:mm": paper,
        }
        for name, ablation, paper in searches
    )


def ranking_rules(run: Run) -> Table:
    """Make Table 6, and add the rules of the competitors' code and our own."""
    return Table(_row(run, rule, Ablation(rule=rule), _TABLE_6.get(rule, "")) for rule in RULES)


def candidate_counts(run: Run) -> Figure:
    """Draw Figure 7, which shows how many replies a search returns under one view."""
    cutoff = _dfs_cutoff(run)
    searches_by_count: Counter[int] = Counter()
    for result in run.results.values():
        for rivals in result.candidates:
            searches_by_count.update(_replies_by_view(rivals, len(result.search_views), cutoff))

    figure, [axes] = plots.chart()
    axes.bar(list(searches_by_count), list(searches_by_count.values()))
    title = "At 5%, most of the ARChitects' searches return far fewer than 20"
    if cutoff:
        title = f"Cutoff {cutoff:.0%}. {title}"
        axes.axvline(1 / cutoff, color="gray", linestyle=":", label="the most that there can be")
        axes.legend()
    axes.set(xlabel="candidates under one view", ylabel="searches", title=title)
    axes.locator_params(integer=True)
    return figure


def _replies_by_view(rivals: Sequence[Candidate], views: int, cutoff: float) -> list[int]:
    least = _log(cutoff)
    counts = Counter(view for rival in rivals for view, x in rival.found.items() if x > least)
    return [counts[view] for view in range(views)]


def _own_search(run: Run) -> tuple[str, Ablation]:
    """Name the run's own search, and leave out what the greedy fallback added to a DFS."""
    cutoff = _dfs_cutoff(run)
    name = f"DFS at {cutoff:.0%}" if cutoff else "The run's own search"
    return name, Ablation(cutoff=cutoff)


def _dfs_cutoff(run: Run) -> float:
    """Return the run's cutoff, or 0 if its candidates do not come from one DFS."""
    config = run.report.get("config", {})
    if solver_count(run) > 1 or config.get("solver") != "llm":
        return 0
    search = config["search"]
    return float(search["min_probability"]) if search["method"] == "dfs" else 0


def _row(run: Run, name: str, ablation: Ablation, paper: str) -> dict[str, object]:
    return {
        "Method": name,
        "Two attempts": ablation.score(run),
        "One attempt": replace(ablation, attempts=1).score(run),
        "Paper's Llama-mix, Nemo-mix": paper,
    }


def _log(probability: float) -> float:
    return math.log(probability) if probability else -math.inf
