"""Measure search and scoring: against their yardsticks, with shortcuts, and on more tasks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from arckit import Model, Result, Setup, Task, load_tasks, score_submission
from arckit.candidates import Cost, grid_key
from arckit.llm.solver import LanguageModelSolver
from arckit.presets import configure
from arckit.submission import make_submission
from arckit.support.files import PathLike
from arckit.support.settings import Settings
from arckit.support.table import Table
from benchmarks.measuring import peak_mib
from benchmarks.yardsticks import floor, generate

_SHORTCUTS: dict[str, Settings] = {
    "none": {},
    "score.on_search_views=true": {"score.on_search_views": True},
    "search.agreement=4": {"search.agreement": 4},
    "score.drop_hopeless=true": {"score.drop_hopeless": True},
}


def workloads(folder: PathLike, counts: Mapping[str, int]) -> dict[str, Sequence[Task]]:
    """Take so many tasks from each of the named sets in `folder`."""
    return {
        name: spread_by_size(load_tasks(Path(folder, name)), count)
        for name, count in counts.items()
        if count
    }


def compare_engines(model: Model, tasks: Sequence[Task], settings: Settings) -> Table:
    """Run all methods on one task before the next, so that a change in the load hits them all."""
    batched = _solver(model, settings)
    reference = _solver(model, {**settings, "search.engine": "reference"})
    search = configure(settings=settings).search

    [median] = spread_by_size(tasks, 1)
    first: list[Result] = []
    peaks = {  # Measuring these warms everything up too.
        "batched": peak_mib(lambda: first.append(batched(median))),
        "reference": peak_mib(lambda: reference(median)),
        "generate": peak_mib(lambda: generate(model, median, first[0], search)),
        "floor": peak_mib(lambda: floor(model, median, first[0], search)),
    }

    costs = {method: Cost() for method in peaks}
    gaps = []
    for task in tasks:
        ours = batched(task)
        theirs = reference(task)
        costs["batched"] += ours.cost
        costs["reference"] += theirs.cost
        costs["generate"] += generate(model, task, ours, search)
        costs["floor"] += floor(model, task, ours, search)
        gaps.append(score_gap(ours, theirs))

    table = Table(
        {"method": method, **_figures(cost), "peak MiB": peaks[method]}
        for method, cost in costs.items()
    )
    same = [gap for gap in gaps if gap is not None]
    table[0]["same as reference"] = f"{len(same)} of {len(gaps)}, to {max(same, default=0):.0e}"
    return table


def compare_shortcuts(model: Model, tasks: Sequence[Task], settings: Settings) -> Table:
    """Measure each setting that trades exactness for time, one task after another."""
    exact = {"score.on_search_views": False, **settings}
    solvers = {name: _solver(model, {**exact, **extra}) for name, extra in _SHORTCUTS.items()}
    results: dict[str, dict[str, Result]] = {name: {} for name in solvers}
    for task in tasks:
        for name, solve in solvers.items():
            results[name][task.id] = solve(task)

    table = Table()
    for name, own in results.items():
        cost = sum((result.cost for result in own.values()), Cost())
        row = {"option": name, **_figures(cost)}
        if all(task.has_answers for task in tasks):
            submission = make_submission(tasks, own)
            row["% solved"] = 100 * score_submission(submission, tasks)
            row["% at first attempt"] = 100 * score_submission(submission, tasks, attempts=1)
        table.append(row)
    return table


def measure_scaling(model: Model, sets: Sequence[Sequence[Task]], settings: Settings) -> Table:
    """Measure the time and the peak memory for each set of tasks."""
    solve = _solver(model, settings)

    def solve_all(tasks: Sequence[Task], costs: list[Cost]) -> None:
        for task in tasks:
            costs.append(solve(task).cost)

    table = Table()
    for tasks in sets:
        costs: list[Cost] = []
        peak = peak_mib(partial(solve_all, tasks, costs))
        table.append({"tasks": len(tasks), **_figures(sum(costs, Cost())), "peak MiB": peak})
    return table


def score_gap(ours: Result, theirs: Result) -> float | None:
    """Return the largest difference in log-probability, or None if more than that differs."""
    our_evidence = _evidence(ours)
    their_evidence = _evidence(theirs)
    if our_evidence.keys() != their_evidence.keys():
        return None
    return max((abs(our_evidence[key] - their_evidence[key]) for key in our_evidence), default=0)


def _evidence(result: Result) -> dict[tuple[object, ...], float]:
    evidence: dict[tuple[object, ...], float] = {}
    for test, rivals in enumerate(result.candidates):
        for place, candidate in enumerate(rivals):
            # The order counts only among the two attempts.
            key = (test, min(place, 2), grid_key(candidate.grid))
            evidence |= {(*key, "found", view): x for view, x in candidate.found.items()}
            evidence |= {(*key, "scored", view): x for view, x in candidate.scores.items()}
    return evidence


def spread_by_size(tasks: Sequence[Task], count: int) -> list[Task]:
    """Take the middle task of each of `count` equal parts of the tasks, in order of size."""
    ordered = sorted(tasks, key=lambda task: task.size)
    count = min(count, len(ordered))
    return [ordered[(2 * part + 1) * len(ordered) // (2 * count)] for part in range(count)]


def _solver(model: Model, settings: Settings) -> Callable[[Task], Result]:
    """Return a function that searches and scores with these weights, without training."""
    setup = Setup("", configure(settings={**settings, "train.enabled": False}))
    solver = LanguageModelSolver(
        setup, Model(model.network, model.card, model.backend, setup, model.folder)
    )

    def solve(task: Task) -> Result:
        result = solver.solve(task.without_answers())
        solver.model.reset()  # Its cache would otherwise hide a part of the next peak.
        return result

    return solve


def _figures(cost: Cost) -> dict[str, object]:
    return {"seconds": cost.search + cost.score, "calls": cost.model_calls, "tokens": cost.tokens}
