"""`solve`: tasks in, a run folder with `submission.json` out."""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from arckit.answers.solver import Setup
from arckit.config import Config
from arckit.presets import configure, editions
from arckit.run.budget import Clock, Pace, parse_duration
from arckit.run.folder import MANIFEST, REPORT, SUBMISSION, OnPublish, Run, RunFolder, make_report
from arckit.run.schedule import Schedule, deal
from arckit.run.solvers import check_model, describe_solver
from arckit.run.supervisor import Supervisor
from arckit.run.worker import Node, worker_environments
from arckit.support.errors import InputError, RunError, warn
from arckit.support.files import PathLike, read_versioned, safe_name, write_json
from arckit.support.manifest import claim, holds
from arckit.support.seeds import stable_hash
from arckit.support.settings import Settings, check_whole
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, TaskSet, identify

_TRAINING = ("tasks", "seed", "nodes", "solver", "model", "format.", "views.", "train.")


def solve(
    tasks: TaskSource,
    *,
    solutions: PathLike | None = None,
    model: PathLike = "starter",
    preset: str = "starter",
    settings: Settings | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    time_limit: str | float | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip_faulty: bool = False,
    started: float | None = None,
    on_publish: OnPublish | None = None,
    adapters: PathLike | None = None,
) -> Run:
    """Solve `tasks`, or resume doing so. The time limit counts from `started`, by default now.

    `on_publish` gets the results by task id each time that the submission is written.
    `adapters` is the folder of a run that was trained alike, whose training this one takes over.
    """
    clock = Clock(time.time() if started is None else started, parse_duration(time_limit))
    check_whole(workers=workers, limit=limit)
    check_whole(0, seed=seed)
    config, node = configure(preset, settings), Node.current()
    description = describe_solver(config)
    chosen = as_tasks(tasks, solutions, skip_faulty)[:limit]
    source, weights, doubts = check_model(model, config, chosen)
    questions = TaskSet(task.without_answers() for task in chosen)
    base = {"tasks": identify(questions), "model": weights, "seed": seed, "nodes": node.count}
    jobs = [(each, base | description.identity(each)) for each in editions(preset, settings)]
    begun = (each for each in jobs if holds(_folder(out, tasks, each[1]) / MANIFEST, each[1]))
    config, job = next(begun, jobs[0])
    path, lender = _folder(out, tasks, job), _lender(adapters, job) if adapters else None

    with claim(path / MANIFEST, job, [SUBMISSION, REPORT], node.rank):
        folder = RunFolder(path, chosen, node, on_publish)
        if lender:
            doubts = [*doubts, folder.take_adapters(lender, config.train.mode == "joint")]
        own = deal(questions, node.count)[node.rank]
        environments = worker_environments(workers, node, config.run.threads)[: len(own)]
        shards = _shards(folder, own, len(environments))
        schedule = Schedule(shards, folder.results, Pace(config, clock, len(environments)))
        setup = Setup(source, config, seed, folder.checkpoints.resolve())
        options = {
            "warnings": warn([*doubts, description.unused_warning(settings)]),
            "faulty": list(chosen.faults),
            "model": str(model) if source else None,  # an HRM from random weights
            "preset": preset,
            "seed": seed,
            "workers": len(environments),
            "time_limit": clock.limit if math.isfinite(clock.limit) else None,
        }
        try:
            Supervisor(setup, schedule, folder, environments).run()
        except BaseException as error:
            _finish(folder, config, clock, options)
            if isinstance(error, InputError):
                folder.abandon()
            raise
        report = _finish(folder, config, clock, options)
    _check_alive(folder, own)
    return Run(path, chosen, folder.results, report)


def _finish(folder: RunFolder, config: Config, clock: Clock, options: Settings) -> dict[str, Any]:
    folder.journal.seconds += time.time() - clock.started
    folder.close()
    report = make_report(folder, config, options)
    folder.attempt(folder.path / REPORT, lambda path: write_json(path, report, indent=1))
    return report


def _folder(out: PathLike | None, tasks: TaskSource, job: Settings) -> Path:
    if out is not None:
        return Path(out).expanduser()
    name = Path(tasks).resolve().stem if isinstance(tasks, str | os.PathLike) else "tasks"
    return Path("runs", f"{safe_name(name)}-{stable_hash(job)[:8]}")


def _lender(adapters: PathLike, job: Settings) -> Path:
    """The folder, after checking that its training is the one that this job would do."""
    if not (manifest := Path(adapters).expanduser() / MANIFEST).exists():
        raise InputError(f"adapters: {adapters} has no {MANIFEST}, so it is not a run's folder")
    if "train.mode" not in job or not job["train.enabled"] or job["train.mode"] == "sequential":
        raise InputError("adapters: only a language model's joint or per_task training has any")
    theirs, ours = read_versioned(manifest), json.loads(json.dumps(job))
    for key in ours | theirs:
        if key.startswith(_TRAINING) and theirs.get(key) != ours.get(key):
            values = f"{key} = {theirs.get(key, 'unset')}, not {ours.get(key, 'unset')}"
            raise InputError(f"adapters: {adapters} was trained with {values}")
    return manifest.parent


def _shards(folder: RunFolder, tasks: list[Task], workers: int) -> list[list[Task]]:
    by_id, journal = {task.id: task for task in tasks}, folder.journal
    if not journal.shares:
        journal.shares = [[task.id for task in shard] for shard in deal(tasks, workers)]
        folder.publish()
    return [[by_id[task_id] for task_id in shard] for shard in journal.shares]


def _check_alive(folder: RunFolder, tasks: list[Task]) -> None:
    """A run that solved nothing because everything failed must not pass for a score of zero."""
    lost = [incident for incident in folder.journal.incidents if incident.action == "gave up"]
    results = [folder.results[task.id] for task in tasks if task.id in folder.results]
    if lost and not any(result.answered or not result.problems for result in results):
        last = "{subject}: {cause} ({message})".format(**vars(lost[-1]))
        raise RunError(f"no task was solved. {last}; see {folder.path / 'logs'}")
