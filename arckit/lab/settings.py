"""Find the settings in which runs differ."""

import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from arckit.lab.derived_report import solver_count
from arckit.lab.opening import read_if_ours
from arckit.run.folder import REPORT
from arckit.run.report import Run
from arckit.support.settings import flatten

_OPTIONS = ("model", "seed", "workers", "time_limit")


def differing_settings(runs: Sequence[Run]) -> dict[str, list[str]]:
    """Return each setting that differs, with its value in each run as text.

    The settings of a later stage are compared among the runs that have that stage.
    """
    differing = {}
    for number, stage_by_run in enumerate(zip_longest(*map(_by_stage, runs)), 1):
        prefix = f"stage {number}: " if number > 1 else ""
        present = [stage for stage in stage_by_run if stage]
        for name in dict.fromkeys(name for stage in present for name in stage):
            if len({_as_text(stage, name) for stage in present}) > 1:
                differing[prefix + name] = [_as_text(stage, name) for stage in stage_by_run]
    return differing


def _by_stage(run: Run) -> Iterator[dict[str, Any]]:
    """Yield the settings of each stage. The run's own report has those of the first."""
    stages = run.report.get("stages", [])
    options = {key: run.report.get(key) for key in _OPTIONS}
    options["solvers"] = solver_count(run)
    if stages:
        options["model"] = stages[0]["model"]
    yield options | _settings(run.report)

    for number, stage in enumerate(stages[1:], 2):
        report = read_if_ours(run.folder / "stages" / str(number) / REPORT)
        yield {"model": stage["model"]} | _settings(report)


def _settings(report: dict[str, Any]) -> dict[str, Any]:
    """Return the settings by dotted key. One of the user's own stays whole, whatever it holds."""
    config = dict(report.get("config", {}))
    own = config.pop("my", {})
    return flatten(config) | {f"my.{name}": value for name, value in own.items()}


def _as_text(stage: dict[str, Any] | None, name: str) -> str:
    """Write the user's own settings as JSON, which tells 1 from "1", and null from none at all."""
    if stage is None:
        return "no such stage"
    if not name.startswith("my."):
        return str(stage.get(name))
    if name not in stage:
        return "not set"
    return json.dumps(stage[name], ensure_ascii=False, sort_keys=True)
