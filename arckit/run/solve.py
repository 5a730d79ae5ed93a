"""`solve`: tasks in, a run folder with `submission.json` out."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arckit.config import Config
from arckit.presets import configure, editions
from arckit.run.budget import Clock, Pace, parse_duration
from arckit.run.folder import MANIFEST, REPORT, SUBMISSION, OnPublish, RunFolder
from arckit.run.report import Run, make_report
from arckit.run.schedule import Schedule, deal
from arckit.run.solvers import check_model, describe_solver
from arckit.run.stages import Stage, Stages, StageSource, read_stages
from arckit.run.supervisor import Supervisor
from arckit.run.worker import Node, worker_environments
from arckit.solver import Setup
from arckit.support.errors import InputError, RunError, warn
from arckit.support.files import PathLike, read_versioned, safe_name
from arckit.support.manifest import claim, differences, holding
from arckit.support.seeds import stable_hash
from arckit.support.settings import Settings, as_whole
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Grid, Task, TaskSet, identify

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
    stages: StageSource | None = None,
) -> Run:
    """Solve `tasks`, or resume doing so. The time limit counts from `started`, by default now.

    `on_publish` gets the results by task id each time that the submission is written.
    `adapters` is the folder of a run that was trained alike, whose training this one takes over.
    `stages` is a list of solvers to run one after another, or a JSON file with such a list.
    """
    clock = Clock(time.time() if started is None else started, parse_duration(time_limit))
    workers, limit = as_whole("workers", workers), as_whole("limit", limit)
    seed = as_whole("seed", seed, 0)
    describe_solver(configure(preset, settings))
    chosen = as_tasks(tasks, solutions, skip_faulty)[:limit]
    name = Path(tasks).resolve().stem if isinstance(tasks, str | os.PathLike) else "tasks"
    job = _Job(chosen, name, out, clock, seed, workers, on_publish)
    if stages is None:
        return job.solve(model, preset, settings, adapters)
    if adapters or Node.current().count > 1:
        raise InputError("stages: they work neither with adapters nor on several machines")
    return job.solve_in_stages(read_stages(stages, preset, model, settings))


@dataclass(frozen=True)
class _Job:
    tasks: TaskSet
    name: str
    out: PathLike | None
    clock: Clock
    seed: int
    workers: int | None
    on_publish: OnPublish | None
    proposals: Mapping[str, Sequence[Sequence[Grid]]] = field(default_factory=dict)

    def solve(
        self,
        model: PathLike,
        preset: str,
        settings: Settings | None,
        adapters: PathLike | None = None,
    ) -> Run:
        config, node, clock = configure(preset, settings), Node.current(), self.clock
        description = describe_solver(config)
        source, weights, doubts, *_ = check_model(model, config, self.tasks)
        questions = TaskSet(task.without_answers() for task in self.tasks)
        base = {"tasks": identify(questions), "model": weights, "seed": self.seed}
        base["nodes"] = node.count
        jobs = [(each, base | description.identity(each)) for each in editions(preset, settings)]
        begun = (
            each
            for each in jobs
            if (m := self._folder(each[1]) / MANIFEST).exists()
            and not differences(read_versioned(m), each[1])
        )
        config, job = next(begun, jobs[0])
        path, lender = self._folder(job), _lender(adapters, job) if adapters else None

        with holding(path, node.rank):
            claim(path / MANIFEST, job, [SUBMISSION, REPORT])
            folder = RunFolder(path, self.tasks, node, self.on_publish)
            if lender:
                doubts = [*doubts, folder.take_adapters(lender, config.train.mode == "joint")]
            own = deal(questions, node.count)[node.rank]
            environments = worker_environments(self.workers, node, config.run.threads)[: len(own)]
            shards = _shards(folder, own, len(environments))
            schedule = Schedule(shards, folder.results, Pace(config, clock, len(environments)))
            setup = Setup(
                source, config, self.seed, folder.checkpoints.resolve(), proposals=self.proposals
            )
            options = {
                "warnings": warn([*doubts, description.unused_warning(settings)]),
                "model": str(model) if source else None,  # an HRM from random weights
                "preset": preset,
                "workers": len(environments),
            }
            with self._finishing(folder, config, lambda: options) as run:
                if not schedule.finished:
                    with description.serving(setup, path / "logs", clock.deadline) as served:
                        Supervisor(served, schedule, folder, environments).run()
        _check_alive(folder, own)
        return run

    def solve_in_stages(self, stages: list[Stage]) -> Run:
        def solve_stage(
            tasks: TaskSet, model: str, preset: str, settings: Settings, **changes: Any
        ) -> Run:
            return replace(self, tasks=tasks, **changes).solve(model, preset, settings)

        job = {"tasks": identify(self.tasks), "seed": self.seed, "stages": "several"}
        path = self._folder(job | {"stages": [stage.identity for stage in stages]})
        for number, stage in enumerate(stages, 1):
            try:  # now, and not after the hours of the stages before it
                check_model(stage.model, stage.config, self.tasks)
            except InputError as error:
                raise InputError(f"stage {number}: {error}") from None
        with holding(path):
            claim(path / MANIFEST, job, [SUBMISSION, REPORT])
            folder = RunFolder(path, self.tasks, Node(), self.on_publish)
            staged = Stages(stages, folder, self.clock)
            with self._finishing(folder, stages[0].config, staged.report) as run:
                staged.run(solve_stage)
        if (failures := staged.progress.failures) and not run.report["tasks_answered"]:
            index, failure = min(failures.items())
            raise RunError(f"no task was solved. Stage {index + 1}: {failure}")
        return run

    @contextmanager
    def _finishing(
        self, folder: RunFolder, config: Config, options: Callable[[], Settings]
    ) -> Iterator[Run]:
        """However the work ends, the run gets its last submission and its report."""
        run, is_refused = Run(folder.path, self.tasks, folder.results, {}), False
        try:
            yield run
        except InputError:
            is_refused = True
            raise
        finally:
            folder.journal.seconds += time.time() - self.clock.started
            folder.close()
            ours: dict[str, Any] = {"faulty": list(self.tasks.faults), "seed": self.seed}
            ours["time_limit"] = self.clock.limit if math.isfinite(self.clock.limit) else None
            run.report.update(make_report(folder, config, {**options(), **ours}))
            folder.conclude(run.report)
            if is_refused:
                folder.abandon()

    def _folder(self, job: Settings) -> Path:
        if self.out is not None:
            return Path(self.out).expanduser()
        return Path("runs", f"{safe_name(self.name)}-{stable_hash(job)[:8]}")


def _lender(adapters: PathLike, job: Settings) -> Path:
    """The folder, after checking that its training is the one that this job would do."""
    if not (manifest := Path(adapters).expanduser() / MANIFEST).exists():
        raise InputError(f"adapters: {adapters} has no {MANIFEST}, so it is not a run's folder")
    if "train.mode" not in job or not job["train.enabled"] or job["train.mode"] == "sequential":
        raise InputError("adapters: only a language model's joint or per_task training has any")
    for key, difference in differences(read_versioned(manifest), job).items():
        if key.startswith(_TRAINING):
            raise InputError(f"adapters: {adapters} was trained with {difference}")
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
        raise RunError(f"no task was solved. {lost[-1]}; see {folder.path / 'logs'}")
