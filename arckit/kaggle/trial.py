"""The commit run is a short trial that meets whatever could fail, and forecasts the rerun."""

import math
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from arckit.kaggle.forecast import Forecast
from arckit.kaggle.options import SolveOptions
from arckit.run.clock import parse_duration
from arckit.run.journal import FELL_BACK, Incident
from arckit.run.machine import NO_GPU, Node, background_environments, worker_environments
from arckit.run.measurements import as_table, speed
from arckit.run.report import Run
from arckit.run.solvers import choose_method
from arckit.run.stages import Stage, read_stages, time_share
from arckit.support.errors import InputError, RunError, one_line, warn
from arckit.support.settings import Settings, as_options
from arckit.support.table import Table
from arckit.tasks.task import Task, TaskSet

_MAX_SECONDS = 45 * 60  # The trial ends sooner if its few tasks do.
_MIN_TASKS = 4
_MAX_TASKS = 8
Scenarios = Mapping[str, list[Task]]  # The hidden tasks may be as long as any of these.


def commit_run(tasks: TaskSet, public: TaskSet | None, options: SolveOptions) -> Run:
    """Try each stage by itself. In length, the `public` tasks are more like the hidden ones."""
    chosen = _spread_by_size(tasks)
    print(
        f"This commit run is a trial on {len(chosen)} of {len(tasks)} tasks, with a short training."
    )
    print("The rerun solves them all with the real settings, once you submit.")
    scenarios = {"the test file's": list(tasks)}
    if public:
        repeated = [replace(public[n % len(public)], id=str(n)) for n in range(len(tasks))]
        scenarios["the public evaluation tasks"] = repeated
    if not options.stages:
        return _try(chosen, scenarios, options)

    stages = read_stages(options.stages)
    seconds_left = parse_duration(options.time_limit)
    runs = []
    for index, stage in enumerate(stages):
        print(f"Stage {index + 1}:")
        share = time_share(stages, index)
        alone = replace(
            options.for_stage(stage),
            out=options.out / f"stage-{index + 1}" if index else options.out,
            time_limit=seconds_left * share if math.isfinite(seconds_left) else None,
            started=None,
            workers=_workers_of(stage, options.workers),
        )
        task_count = math.ceil(stage.tasks * len(tasks))
        taken = {name: hidden[:task_count] for name, hidden in scenarios.items()}
        with patch.dict(os.environ, NO_GPU if stage.background else {}):
            runs.append(_try(chosen, taken, alone))
        if share < 1 and not stage.background:  # One that may take all of the time seldom does.
            seconds_left *= 1 - share
    return runs[0]


def _workers_of(stage: Stage, of_run: int | None) -> int | None:
    if stage.background:
        return len(background_environments(stage.workers))
    return of_run if stage.workers is None else stage.workers


def _spread_by_size(tasks: TaskSet) -> list[Task]:
    """Choose a few tasks. The last is the longest of all, which is where memory runs out."""
    by_size = sorted(tasks, key=lambda task: task.size)
    count = min(max(len(tasks) // 10, _MIN_TASKS), _MAX_TASKS)
    indices = {math.ceil(len(tasks) * n / count) - 1 for n in range(1, count + 1)}
    return [by_size[index] for index in sorted(indices)]


def _try(tasks: list[Task], scenarios: Scenarios, options: SolveOptions) -> Run:
    startup_seconds = time.time() - options.started if options.started else 0
    time_limit = parse_duration(options.time_limit)
    method = choose_method(options.model, options.preset, options.settings)
    config = method.config
    solver = method.description

    trial = options.with_settings(solver.trial(config) | {"run.max_effort": 1})
    trial = replace(trial, time_limit=min(time_limit, _MAX_SECONDS), limit=None)
    trial.set_aside_earlier_run()  # A trial that resumed would measure nothing.
    run = trial.solve(tasks)
    _check(run, tasks[-1], is_own_solver=config.solver in config.plugins)
    if not run.report["tasks_answered"] and not solver.needs_training:
        print("WARNING: the model ran but answered none of its trial tasks. Do not submit this.")

    fallback = {} if run.report["incidents"] else solver.fallback(config, run.report)
    if fallback:
        _try_fallback(run, trial, fallback)
    print("What the trial measured:", as_table(run.report["measurements"]), sep="\n")

    workers = len(worker_environments(options.workers, Node(), config.run.threads))
    rows: list[dict[str, Any]] = [
        {"if as long as": name}
        | Forecast(run, config, time_limit, workers, startup_seconds).on(hidden)
        for name, hidden in scenarios.items()
    ]
    print("The forecast for the hidden tasks:", Table(rows), sep="\n")
    lost = max(row["tasks"] - row["tasks reached"] for row in rows)
    if lost:
        print(f"WARNING: about {lost} tasks would go unanswered. Choose a lighter preset or model.")
    return run


def _check(run: Run, longest: Task, is_own_solver: bool) -> None:
    for incident in run.report["incidents"]:
        if not incident["action"].startswith(FELL_BACK):
            raise RunError(f"the commit run had trouble. {Incident(**incident)}")
    # A solver of the user's own need not call a model, and a cached reply costs no call.
    result = run.results.get(longest.id)
    if not result or not (is_own_solver or result.cost.model_calls or result.cost.counts["cached"]):
        raise RunError(f"the commit run never got to try the longest task, {longest.id}")


def _try_fallback(first: Run, trial: SolveOptions, fallback: Settings) -> None:
    """Repeat the trial as the rerun would go on after a failure, and say which trains faster."""
    print(f"The same trial with {as_options(fallback)}:")
    trial = replace(trial, out=trial.out / "fallback", started=None, on_publish=None)
    try:
        second = trial.with_settings(fallback).solve(first.tasks)
    except (InputError, RunError) as error:
        warn([f"the rerun has nothing to fall back on: {one_line(error)}"])
        return
    print(as_table(second.report["measurements"]))
    warn(str(Incident(**incident)) for incident in second.report["incidents"][:1])

    def training_speed(run: Run) -> float:
        return speed(run.report["measurements"], "training") or 0

    faster, slower = sorted([first, second], key=training_speed, reverse=True)
    if training_speed(slower):
        ratio = training_speed(faster) / training_speed(slower)
        comparison = f"{ratio:.2f} times as fast as {slower.report['backend']}"
        advice = "" if faster is first else f"; push with --set {as_options(fallback)}"
        print(f"Faster: {faster.report['backend']} trains {comparison}{advice}.")
