"""The commit run: a short trial that meets whatever could fail, and forecasts the rerun."""

import math
import time
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from arckit.config import Config
from arckit.presets import configure
from arckit.run.budget import parse_duration
from arckit.run.folder import MANIFEST, Incident
from arckit.run.forecast import Forecast
from arckit.run.measurements import as_table, speed
from arckit.run.report import FELL_BACK, Run
from arckit.run.solve import solve
from arckit.run.solvers import describe_solver
from arckit.run.stages import read_stages, time_share
from arckit.run.worker import Node, worker_environments
from arckit.support.errors import InputError, RunError, one_line, warn
from arckit.support.settings import as_options, flatten
from arckit.support.table import Table
from arckit.tasks.task import Task, TaskSet

_TRIAL_SECONDS = 45 * 60  # at most; the commit run ends when its few tasks do
_FEWEST, _MOST = 4, 8  # tasks, spread up to the longest, which is where memory runs out


def config_of(options: dict[str, Any]) -> Config:
    return configure(options.get("preset", "starter"), options["settings"])


def set_aside(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        names = (folder.with_name(f"{folder.name}-earlier-{n}") for n in count(1))
        folder.rename(next(name for name in names if not name.exists()))


def commit_run(tasks: TaskSet, public: TaskSet | None, options: dict[str, Any]) -> Run:
    """`public` are the evaluation tasks, whose lengths are nearer to the hidden ones'."""
    ordered = sorted(tasks, key=lambda task: task.size)
    number = min(max(len(tasks) // 10, _FEWEST), _MOST)
    places = {math.ceil(len(tasks) * n / number) - 1 for n in range(1, number + 1)}
    chosen = [ordered[place] for place in sorted(places)]
    print(
        f"This commit run is a trial on {len(chosen)} of {len(tasks)} tasks, with a short training."
    )
    print("The rerun solves them all with the real settings, once you submit.")
    sets = {"the test file's": list(tasks)}
    if public:
        alike = (replace(public[n % len(public)], id=str(n)) for n in range(len(tasks)))
        sets["the public evaluation tasks"] = list(alike)
    if not options.get("stages"):
        return _try(chosen, sets, options)
    stages, runs = read_stages(options["stages"]), []
    left = parse_duration(options.get("time_limit"))
    for index, stage in enumerate(stages):
        print(f"Stage {index + 1}:")
        out = options["out"] / (f"stage-{index + 1}" if index else "")
        limit = left * time_share(stages, index) if math.isfinite(left) else None
        own = {"stages": None, "out": out, "time_limit": limit, "started": None}
        taken = {name: each[: math.ceil(stage.tasks * len(each))] for name, each in sets.items()}
        runs.append(_try(chosen, taken, options | stage.options | own))
        left *= 1 - time_share(stages, index) or 1  # a stage that may take it all seldom does
    return runs[0]


def _try(chosen: list[Task], sets: dict[str, list[Task]], options: dict[str, Any]) -> Run:
    solver, longest, began = describe_solver(config := config_of(options)), chosen[-1], time.time()
    settings = flatten(options["settings"] or {}) | solver.trial(config) | {"run.max_effort": 1}
    limit = parse_duration(options.get("time_limit"))
    trial: dict[str, Any] = {
        "settings": settings,
        "time_limit": min(limit, _TRIAL_SECONDS),
        "limit": None,
    }
    set_aside(options["out"])  # a trial that resumed would measure nothing
    run = solve(chosen, **options | trial)
    if incidents := [i for i in run.report["incidents"] if not i["action"].startswith(FELL_BACK)]:
        raise RunError(f"the commit run had trouble. {Incident(**incidents[0])}")
    # A solver of the user's own need not call a model, and a cached reply costs no call.
    cost = run.results[longest.id].cost if longest.id in run.results else None
    is_own = config.solver in config.plugins
    if not cost or not (cost.model_calls or cost.counts["cached"] or is_own):
        raise RunError(f"the commit run never got to try the longest task, {longest.id}")
    if not run.report["tasks_answered"] and not solver.needs_training:
        print("WARNING: the model ran but answered none of its trial tasks. Do not submit this.")
    if not run.report["incidents"] and (fallback := solver.fallback(config, run.report)):
        _compare(run, fallback, options | trial)
    print("What the trial measured:", as_table(run.report["measurements"]), sep="\n")
    workers = len(worker_environments(options.get("workers"), Node(), config.run.threads))
    forecast = partial(Forecast, run, config, limit, workers, began - (options["started"] or began))
    _show(Table({"if as long as": name} | forecast().on(each) for name, each in sets.items()))
    return run


def _show(forecast: Table) -> None:
    print("The forecast for the hidden tasks:", forecast, sep="\n")
    rows: list[Any] = forecast
    if lost := max(row["tasks"] - row["tasks reached"] for row in rows):
        print(f"WARNING: about {lost} tasks would go unanswered. Choose a lighter preset or model.")


def _compare(first: Run, fallback: dict[str, Any], options: dict[str, Any]) -> None:
    """The same trial as the rerun would go on with it after a failure, and which is faster."""
    print(f"The same trial with {as_options(fallback)}:")
    changes = {"settings": options["settings"] | fallback, "out": options["out"] / "fallback"}
    options = options | changes | {"started": None, "on_publish": None}
    try:
        second = solve(first.tasks, **options)
    except (InputError, RunError) as error:
        warn([f"the rerun has nothing to fall back on: {one_line(error)}"])
        return
    print(as_table(second.report["measurements"]))
    warn(str(Incident(**incident)) for incident in second.report["incidents"][:1])
    ours, other = (speed(run.report["measurements"], "training") for run in (first, second))
    if ours and other:
        faster, slower = (first, second) if ours >= other else (second, first)
        ratio = f"{max(ours / other, other / ours):.2f} times as fast as {slower.report['backend']}"
        advice = "" if faster is first else f"; push with --set {as_options(fallback)}"
        print(f"Faster: {faster.report['backend']} trains {ratio}{advice}.")
