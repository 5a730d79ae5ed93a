"""Merge finished runs and plain submissions into one run."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from arckit.lab.derived_folder import save_derived
from arckit.lab.derived_report import derived_report
from arckit.lab.opening import all_tasks, open_source
from arckit.run.merging import merge_results
from arckit.run.report import Run
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import TaskSet, as_items


@dataclass(frozen=True)
class Merged:
    run: Run

    def __str__(self) -> str:
        return str(self.run)


def merge(
    runs: Sequence[Run | PathLike],
    out: PathLike,
    tasks: TaskSource | None = None,
    weights: Sequence[float] | None = None,
) -> Merged:
    """Merge several runs as the stages of one run are merged. The result's `run` is the new run.

    Args:
        runs: Runs, run folders or plain submission files. They are only read.
        out: The folder of the new run.
        tasks: The tasks, for a score where no `Run` among the `runs` has them.
        weights: Each run gives its n-th candidate a vote of its weight / n. By default all are 1.
    """
    given = [runs] if isinstance(runs, Run | str | os.PathLike) else list(runs)
    sources = _open_all(given, tasks)
    weights = _checked_weights(weights, len(sources))
    merged_tasks = all_tasks(sources)
    results = merge_results([source.results for source in sources], weights, merged_tasks.ids)
    report = derived_report(sources, merged_tasks, results)
    merged = Run(Path(out).expanduser(), merged_tasks, results, report)
    save_derived(merged, sources, tasks if isinstance(tasks, str | os.PathLike) else None)
    return Merged(merged)


def _open_all(given: Sequence[Run | PathLike], tasks: TaskSource | None) -> list[Run]:
    already_open = as_items(Run, [x for x in given if not isinstance(x, str | os.PathLike)], "runs")
    known: TaskSet = all_tasks(already_open) if tasks is None else as_tasks(tasks)
    return [x if isinstance(x, Run) else open_source(Path(x).expanduser(), known) for x in given]


def _checked_weights(weights: Sequence[float] | None, count: int) -> list[float]:
    checked = [1.0] * count if weights is None else list(weights)
    if not count or len(checked) != count:
        raise InputError(f"merge: got {count} runs and {len(checked)} weights")
    for index, weight in enumerate(checked):
        if not isinstance(weight, Real) or math.isnan(weight):
            raise InputError(f"merge: weights[{index}]: expected a number, got {weight!r}")
    return checked
