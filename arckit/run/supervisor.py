"""Keeps the workers alive and busy, and the run folder up to date, until the work or time ends."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from statistics import fmean
from typing import Any

from tqdm import tqdm

from arckit.run.budget import Pace
from arckit.run.folder import Incident, RunFolder
from arckit.run.report import FELL_BACK
from arckit.run.schedule import Schedule
from arckit.run.solvers import describe_solver
from arckit.run.worker import Beat, Done, Failed, Inbox, Job, Message, Process, Ready
from arckit.solver import Setup
from arckit.support.errors import InputError, RunError, warn
from arckit.support.progress import on_terminal, progress_bar
from arckit.support.settings import as_options, override

_TICK = 0.1
_PUBLISH_SECONDS = 2
_REST_SECONDS = 120
_LAYOUT = "{desc} {n}/{total} |{bar:12}| {elapsed}{postfix}"
_REFRESH_SECONDS = 0.2


@dataclass(eq=False)
class Supervisor:
    setup: Setup
    schedule: Schedule
    folder: RunFolder
    environments: list[dict[str, str]]  # one for each worker

    def __post_init__(self) -> None:
        self.workers: dict[int, Process] = {}
        self._inbox: Inbox = SimpleQueue()
        self._stale, self._publish_at, self._has_warned = False, 0.0, False
        self._resting: dict[int, float] = {}  # workers that failed to start, and until when
        self._device: str | None = None  # once a worker has been ready

    def run(self) -> None:
        schedule, clock = self.schedule, self.schedule.pace.clock
        try:
            for index in range(len(self.environments)):
                self._start(index)
            with display(schedule, self.workers) as refresh:
                while not schedule.finished and time.time() < clock.cutoff:
                    self._wake_the_resting()
                    for worker in self.workers.values():
                        if worker.idle and (job := schedule.take(worker.shard)):
                            worker.assign(job)
                    with suppress(Empty):
                        self._handle(*self._inbox.get(timeout=_TICK))
                    self._restart_the_silent()
                    self._publish()
                    refresh()
        finally:
            for worker in self.workers.values():
                worker.kill()

    def _start(self, index: int) -> None:
        place = self.environments[index], self.folder.log(index)
        self.workers[index] = Process(self.setup, self.schedule.shards, *place, self._inbox)

    def _handle(self, worker: Process, message: Message) -> None:
        index = next((index for index, known in self.workers.items() if known is worker), None)
        if index is None:  # the last words of one that has been replaced
            return
        worker.heard_at = time.monotonic()
        is_first = self._device is None and not self.folder.journal.solver  # it has never loaded
        match message:
            case Beat():
                worker.beat = message
                if message.progress and not worker.first_step:
                    worker.first_step = worker.heard_at, message.progress
            case Ready({"device": "cpu"}) if self._device == "cuda":
                self._replace(index, Failed("error", "the worker has lost its GPU"))
            case Ready(description):
                self._device = description.get("device", "")
                worker.description = self.folder.journal.solver = description
                worker.ready = True
                self.schedule.faults.forgive(f"worker {index}")
            case Done() if worker.job:
                if not worker.measured:
                    self.folder.journal.measurements.append(worker.measured)
                worker.measured.update(worker=index, **vars(message.measurement))
                self._record(worker.job, message)
                worker.job = None
            case Failed(cause, text) if cause == "refused" or (
                cause == "bad input" and is_first and not self._fallback(worker)
            ):
                raise InputError(text)
            case Failed():
                self._replace(index, message)

    def _record(self, job: Job, done: Done) -> None:
        self._stale = True
        if (result := self.schedule.done(job, done.result)) and done.result:
            self.folder.add(result)
            subject = f"task {done.result.task_id}"
            for problem in dict.fromkeys(done.result.problems):
                self.folder.note(Incident(subject, "no answer", problem, "gave up"))
        elif losses := list(filter(math.isfinite, done.losses)):
            tenth = max(len(losses) // 10, 1)
            ends = {"first_loss": fmean(losses[:tenth]), "last_loss": fmean(losses[-tenth:])}
            summary: dict[str, Any] = {"steps": len(losses), "seconds": done.seconds, **ends}
            summary["losses"] = [round(x, 5) for x in losses[:: math.ceil(len(losses) / 500)]]
            self.folder.journal.training.setdefault(job.shard, summary)

    def _replace(self, index: int, failure: Failed) -> None:
        worker = self.workers.pop(index)
        worker.kill()
        self._stale, again, name = True, True, f"worker {index}"
        if fallback := self._fallback(worker):
            self.setup = replace(self.setup, config=override(self.setup.config, fallback))
            if worker.job:  # it is not to blame, so it goes back as after a death: unchanged
                self.schedule.failed(worker.job, failure._replace(cause="died"))
            action = f"{FELL_BACK} {as_options(fallback)}"
            self.folder.note(Incident(name, failure.cause, failure.message, action))
        elif worker.job:
            self.folder.note(incident := self.schedule.failed(worker.job, failure))
            if incident.action == "gave up" and self.setup.config.plugins and not self._has_warned:
                self._has_warned = bool(warn([f"{incident.subject}: {incident.message}"]))
        else:
            again = self.schedule.faults.record(name, failure.cause)
            # With a limit there is an end to trying, and the trouble may pass before then.
            if not again and self.schedule.pace.limited and self._device is not None:
                self._resting[index] = time.monotonic() + _REST_SECONDS
            action = "restarted" if again or index in self._resting else "gave up"
            self.folder.note(Incident(name, failure.cause, failure.message, action))
        if again:
            self._start(index)
        elif not self.workers and not self._resting:
            cause = f"{failure.cause} ({failure.message})"
            raise RunError(f"no worker can start: {cause}; see {self.folder.log(index)}")

    def _fallback(self, worker: Process) -> dict[str, Any]:
        return describe_solver(worker.config).fallback(worker.config, worker.description)

    def _wake_the_resting(self) -> None:
        for index, until in list(self._resting.items()):
            if time.monotonic() >= until:
                del self._resting[index]
                self._start(index)

    def _restart_the_silent(self) -> None:
        patience = self.setup.config.run.hang_seconds
        for index, worker in list(self.workers.items()):
            # Unread messages mean that it is we who were slow.
            silent = time.monotonic() > worker.heard_at + patience and self._inbox.empty()
            if silent and not worker.idle:
                self._replace(index, Failed("hung", f"silent for {patience:g} s"))

    def _publish(self) -> None:
        if self._stale and (start := time.monotonic()) >= self._publish_at:
            self.folder.publish()
            # A large submission is written less often, so that writing never takes over.
            pause = max(_PUBLISH_SECONDS, 50 * (time.monotonic() - start))
            self._stale, self._publish_at = False, start + pause


@contextmanager
def display(schedule: Schedule, workers: Mapping[int, Process]) -> Iterator[Callable[[], None]]:
    ids = [task.id for shard in schedule.shards for task in shard]
    shown_at = 0.0

    def attempted() -> int:
        return sum(task_id in schedule.results for task_id in ids)

    def refresh() -> None:
        nonlocal shown_at
        # In a log, a model that fails to load should leave its one line and nothing else.
        visible = shown_at or on_terminal() or any(w.ready for w in workers.values())
        if visible and time.monotonic() >= shown_at + _REFRESH_SECONDS:
            shown_at = time.monotonic()
            notes = ["idle" if w.idle else w.beat.note for _, w in sorted(workers.items())]
            show(attempted(), " | ".join([time_left(schedule, workers), *notes]))

    with progress_bar("tasks", len(ids), "task", _LAYOUT) as show:
        yield refresh
        show(attempted(), "done")


def time_left(schedule: Schedule, workers: Mapping[int, Process]) -> str:
    pace = schedule.pace
    if pace.limited:
        return f"at most {tqdm.format_interval(pace.clock.left)} left"
    busy = [(worker.job.task, _job_left(worker, pace)) for worker in workers.values() if worker.job]
    running = max((left for _, (left, _) in busy), default=0)
    # Neither these nor the tasks so far tell the pace alone: training may be skipped or end early.
    under_way = [
        (whole, pace.plan.search_cost(task)) for task, (_, whole) in busy if task and whole
    ]
    waiting = pace.seconds_for(schedule.waiting_size, under_way)
    if waiting is None:
        return f"over {tqdm.format_interval(running)} left" if running >= 1 else "measuring speed"
    return f"about {tqdm.format_interval(math.ceil(max(running + waiting, 1)))} left"


def _job_left(worker: Process, pace: Pace) -> tuple[float, float]:
    """The seconds to go, and those in all if its training tells them."""
    spent, job = time.monotonic() - worker.job_at, worker.job
    # Only the time between two beats gives the speed: a job prepares first, or resumes half-way.
    (since, start), done = worker.first_step or (0, 1), worker.beat.progress or 0
    if done > start:
        whole = (worker.heard_at - since) / (done - start)
        return (1 - done) * whole, whole
    usual = pace.seconds_for(pace.plan.search_cost(job.task)) if job and job.task else None
    return max((usual or 0) * pace.workers - spent, 0), 0
