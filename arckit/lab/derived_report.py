"""Make the report of a derived run, which is one that was merged or reranked from others."""

from collections.abc import Mapping, Sequence
from typing import Any

from arckit.candidates import Cost, Result
from arckit.lab.opening import all_seen, all_warnings
from arckit.run.report import Run, scores
from arckit.submission import make_submission
from arckit.tasks.task import TaskSet

_OPTIONS = ("model", "preset", "seed", "workers", "time_limit")
_DESCRIPTION = ("backend", "quantization", "dtype", "device")


def derived_report(
    sources: Sequence[Run], tasks: TaskSet, results: Mapping[str, Result]
) -> dict[str, Any]:
    """Return a report with the entries of any run's. The work is that of the sources together."""
    reports = [source.report for source in sources]
    cost = sum((result.cost for result in results.values()), Cost())
    answered = {task_id for task_id, result in results.items() if result.answered}
    report: dict[str, Any] = {
        "format_version": 1,
        "merged": [str(source.folder) for source in sources],
        "solvers": sum(map(solver_count, sources)),
        "tasks": len(tasks),
        "tasks_answered": len(answered),
        **scores(tasks, make_submission(tasks, results), all_seen(sources)),
        "seconds": {
            part: sum(each.get("seconds", {}).get(part, 0) for each in reports)
            for part in ("train", "search", "score", "total")
        },
        "model_calls": cost.model_calls,
        "tokens": cost.tokens,
        "counts": dict(cost.counts),
        "skipped": [task_id for task_id in tasks.ids if task_id not in results],
        "filler": [task_id for task_id in tasks.ids if task_id not in answered],
        "faulty": list(tasks.faults),
        "warnings": all_warnings(sources),
    }
    for key in ("training", "measurements", "incidents"):
        report[key] = [entry for each in reports for entry in each.get(key, [])]
    for key in (*_OPTIONS, *_DESCRIPTION):
        report[key] = _common([each.get(key) for each in reports])
    for key in ("config", "versions"):
        report[key] = _common([each[key] for each in reports if key in each]) or {}
    if "my" in report["config"]:
        report["config"]["my"] = _agreed_own_settings(reports)
    return report


def solver_count(run: Run) -> int:
    """Return the number of solvers whose candidates the run holds."""
    if "stages" in run.report:
        return len(run.report["stages"])
    return int(run.report.get("solvers", 1))


def _agreed_own_settings(reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Leave out the settings `my.*` that differ, as None would reach a rule as their value."""
    first, *others = [report["config"].get("my", {}) for report in reports if "config" in report]
    return dict(item for item in first.items() if all(item in other.items() for other in others))


def _common(values: Sequence[Any]) -> Any:
    """Return what all the values have in common, with None wherever they differ."""
    if all(isinstance(value, dict) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        return {key: _common([value.get(key) for value in values]) for key in keys}
    first, *others = values
    return first if all(other == first for other in others) else None
