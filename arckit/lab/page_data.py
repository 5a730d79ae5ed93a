"""Gather what a run's page shows, as JSON. Each text is made printable here."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arckit.candidates import Candidate, Result, grid_key
from arckit.lab.evidence import evidence, program_lines
from arckit.lab.misses import Outcome, outcomes
from arckit.lab.origins import Origin
from arckit.lab.scores import submitted
from arckit.pictures import DARK_COLORS, PALETTE, verdict
from arckit.run.folder import MANIFEST
from arckit.run.report import Run, describe_unseen, scores
from arckit.support.errors import printable
from arckit.tasks.task import Grid, Pair, Task, TaskSet

Json = dict[str, Any]

# Each filter has the outcomes that it lets through.
_FILTERS = {
    "Solved": [Outcome.SOLVED],
    "Ranked too low": [Outcome.RANKED_LOW],
    "Never found": [Outcome.WRONG_SHAPE, Outcome.NEVER_FOUND],
    "Answered": [Outcome.ANSWERED],
    "Unanswered": [Outcome.NO_CANDIDATE, Outcome.NOT_ATTEMPTED],
}
_FILTER_OF = {outcome: name for name, passing in _FILTERS.items() for outcome in passing}
_UNFINISHED = (
    "This run has no report, as it is still going or was killed. Its warnings are not known yet, "
    "nor whether its model was trained on these tasks."
)
_ONLY_ATTEMPTS = "A submission file holds only the attempts. A run's folder has all candidates."
_CURVE_POINTS = 500


def header(tasks: TaskSet, run: Run | None) -> Json:
    """Return the title, the main figures, the warnings, and the summary that `solve` printed."""
    if not run:
        return {"title": "Tasks", "figures": {"Tasks": len(tasks)}}
    scored = scores(tasks, run.submission, run.report.get("seen", []))
    answered = sum(result.answered for result in run.results.values())
    figures = {"Unseen": describe_unseen(scored), "Score": "unknown without the test outputs"}
    if scored["score"] is not None:
        figures["Score"] = f"{scored['score']:.1%}"
        figures["First attempts alone"] = f"{scored['score_first_attempt']:.1%}"
    figures["Answered"] = f"{answered} of {len(tasks)} tasks"

    warnings = list(run.report.get("warnings", []))
    summary = ""
    if run.folder.is_file():
        warnings.append(_ONLY_ATTEMPTS)
    elif run.report:
        summary = str(replace(run, report=run.report | scored))
    elif (run.folder / MANIFEST).exists():
        warnings.append(_UNFINISHED)
    return {
        "title": printable(run.folder.resolve().name),
        "figures": {name: text for name, text in figures.items() if text},
        "warnings": list(map(printable, warnings)),
        "summary": summary,
    }


def index(tasks: TaskSet, run: Run | None) -> Json:
    """Return what the list of tasks needs."""
    return {
        "palette": PALETTE,
        "darkColors": DARK_COLORS,
        "filters": _filters(tasks) if run else [],
        "tasks": [_entry(task, run) for task in tasks],
    }


def _filters(tasks: TaskSet) -> list[str]:
    """Return the filters that make sense, which depends on whether the test outputs are known."""
    is_known = [pair.output is not None for task in tasks for pair in task.test]
    names = ["Solved", "Ranked too low", "Never found"] if any(is_known) else []
    if not all(is_known):
        names.append("Answered")
    return [*names, "Unanswered"]


def _entry(task: Task, run: Run | None) -> Json:
    """A task is solved only if all its test inputs are. Otherwise it counts under each cause."""
    tests = [_FILTER_OF[outcome] for outcome in outcomes(run, task)] if run else []
    misses = [name for name in tests if name not in ("Solved", "Answered")]
    return {
        "id": printable(task.id),
        "thumbnail": _rows(task.test[0].input),
        "tests": tests,
        "filters": misses or tests,
    }


def task_details(task: Task, whole: Origin | None) -> Json:
    """Return all that the page shows when the task is opened."""
    train = [_pair(pair) for pair in task.train]
    tests = [_pair(pair) for pair in task.test]
    if not whole:
        return {"train": train, "test": tests, "messages": [], "curves": []}

    origins = whole.of(task.id)
    for test, outcome in enumerate(outcomes(whole.run, task)):
        tests[test]["outcome"] = outcome
        tests[test]["candidates"] = _candidates(task, test, whole.run, origins)
    messages = [
        printable(f"{origin.name}: {message}" if origin.name else message)
        for origin in origins
        for message in origin.messages(task.id)
    ]
    if task.id in whole.run.report.get("seen", []):
        messages.append("The model was trained on this task.")
    curves = [curve for origin in origins for curve in _curves(origin, task.id)]
    return {"train": train, "test": tests, "messages": messages, "curves": curves}


def _pair(pair: Pair) -> Json:
    return dict(zip(("input", "output"), map(_rows, pair.grids), strict=False))


def _rows(grid: Grid) -> list[str]:
    """Write each row as a string of digits."""
    return [row.tobytes().decode() for row in grid + ord("0")]


def _candidates(task: Task, test: int, run: Run, origins: Sequence[Origin]) -> list[Json]:
    """Return the two attempts, which may be filler, and then the other candidates."""
    result = run.results.get(task.id)
    others = result.candidates[test][2:] if result else []
    grids = [*submitted(run, task)[test], *(candidate.grid for candidate in others)]
    of_origins = [_evidence_by_grid(origin, task.id, test) for origin in origins]
    return [
        {
            "grid": _rows(grid),
            "verdict": verdict(grid, task.test[test].output),
            "origins": [each[grid_key(grid)] for each in of_origins if grid_key(grid) in each],
        }
        for grid in grids
    ]


def _evidence_by_grid(origin: Origin, task_id: str, test: int) -> dict[object, Json]:
    """Return what one origin says of each of its candidates, by grid."""
    result = origin.run.results.get(task_id)
    if not result:
        return {}
    return {
        grid_key(candidate.grid): {
            "name": printable(origin.name),
            "rank": rank,
            "onlyScored": _was_only_scored(candidate, result),
            "evidence": list(evidence(candidate, result).items()),
            "program": "\n".join(program_lines(candidate)),
        }
        for rank, candidate in enumerate(result.candidates[test], 1)
    }


def _was_only_scored(candidate: Candidate, result: Result) -> bool:
    """A language model also scores the answers of earlier stages, which it did not find itself."""
    return bool(result.search_views) and not (candidate.found or candidate.programs)


def _curves(origin: Origin, task_id: str) -> Iterator[Json]:
    """Yield the losses of the task's own training, or else those of the joint one."""
    result = origin.run.results.get(task_id)
    if result and any(map(math.isfinite, result.losses)):
        yield _curve("Own training", origin, result.losses, len(result.losses))
        return
    for summary in origin.joint_trainings(task_id):
        losses = summary.get("losses") or [summary["first_loss"], summary["last_loss"]]
        yield _curve("Joint training", origin, losses, summary["steps"])


def _curve(kind: str, origin: Origin, losses: Sequence[float], steps: int) -> Json:
    """Thin out the losses, evenly from the first step to the last."""
    finite = list(filter(math.isfinite, losses))
    points = min(len(finite), steps, _CURVE_POINTS)
    kept = np.linspace(0, len(finite) - 1, points, dtype=int)
    title = f"{kind} in {origin.name}" if origin.name else kind
    return {"title": printable(title), "steps": steps, "losses": [finite[each] for each in kept]}
