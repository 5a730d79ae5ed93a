"""Measure what a constraint saves, and what a background stage costs the main one.

Run it in the root of a clone, as `python -m benchmarks.hooks TASKS`.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import arckit
from arckit import Constraint, Task
from arckit.support.table import Table
from benchmarks.engines import spread_by_size

# Every run does the same work, however much time it has.
_SETTINGS = {"train.sequences": 32, "train.good_loss": 0, "train.known_loss": 0}
_SETTINGS |= {"run.max_effort": 1, "search.views": 8, "score.views": 8}


def same_shape(task: Task, test: int) -> Constraint | None:
    """This is the example of docs/extending.md."""
    if any(pair.input.shape != pair.grids[-1].shape for pair in task.train):
        return None
    question = task.test[test].input
    grids = [question, *(pair.grids[-1] for pair in task.train)]
    return Constraint([question.shape], np.unique(np.concatenate(grids, axis=None)))


def constraint_savings(tasks: Sequence[Task], cutoffs: Sequence[float]) -> Table:
    """Search each task after a short training, with and without the constraint."""
    model = arckit.load_model(settings=_SETTINGS)
    totals: dict[tuple[float, str], Counter[str]] = {}
    for task in tasks:
        model.reset()
        if model.can_train_on(task):
            model.finetune(task)
        views = arckit.augment(task, 8)
        for cutoff in cutoffs:
            for name, constraint in {"free": None, "constrained": same_shape}.items():
                result = model.search(task, views, cutoff, test="all", constraint=constraint)
                counts: dict[str, Any] = {
                    "seconds": result.cost.search,
                    "passes": result.cost.model_calls,
                    "tokens": result.cost.tokens,
                    "candidates": sum(map(len, result.candidates)),
                }
                totals.setdefault((cutoff, name), Counter()).update(counts)
    return Table({"cutoff": key[0], "search": key[1], **counts} for key, counts in totals.items())


def background_cost(tasks: Sequence[Task], workers: Sequence[int], repeats: int) -> Table:
    """Time the language model's stage alone and beside a busy core. The fastest repeat counts."""
    rows = Table()
    for count in workers:
        turns = [
            (_main_seconds(tasks, count, is_alone=True), _main_seconds(tasks, count, False))
            for _ in range(repeats)
        ]
        alone, beside = np.min(turns, axis=0).tolist()
        rows.append({"workers": count, "alone": alone, "beside": beside, "ratio": beside / alone})
    return rows


def _main_seconds(tasks: Sequence[Task], workers: int, is_alone: bool) -> float:
    with TemporaryDirectory() as folder:
        main_report = str(Path(folder, "stages", "1", "report.json"))

        def keep_busy(task: Task) -> list[list[Any]]:
            while not Path(main_report).exists():
                sum(range(10**6))
            return [[pair.input] for pair in task.test]

        stages: list[dict[str, Any]] = [{"settings": _SETTINGS, "workers": workers}]
        if not is_alone:
            stages.append({"settings": {"solver": keep_busy}, "background": True})
        run = arckit.solve(tasks, stages=stages, out=folder, time_limit="10h")
    return float(run.report["stages"][0]["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", metavar="TASKS")
    parser.add_argument("--count", type=int, default=16, help="of the tasks; default: 16")
    parser.add_argument("--repeats", type=int, default=2, help="default: 2")
    options = parser.parse_args()
    torch.set_num_threads(1)

    tasks = [task for task in arckit.load_tasks(options.tasks) if task.size <= 2048]
    constrained = [task for task in tasks if same_shape(task, 0)]
    print(f"Of {len(tasks)} tasks of up to 2,048 tokens, {len(constrained)} get a constraint.")
    print(constraint_savings(spread_by_size(constrained, options.count), [0.05, 0.005]))
    print(background_cost(spread_by_size(tasks, options.count // 3), [1, 2], options.repeats))


if __name__ == "__main__":
    main()
