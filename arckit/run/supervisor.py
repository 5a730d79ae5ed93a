"""The supervisor keeps the workers alive and busy, and holds them to the schedule's deadlines.

A real run, a forecast and the tests all drive this one loop, each with its own pool and clock.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from arckit.candidates import Result
from arckit.config import Config
from arckit.run.journal import FELL_BACK, GAVE_UP, Incident, Journal
from arckit.run.messages import Beat, Began, Done, Failed, Job, Message, Pool, Ready
from arckit.run.schedule import Schedule
from arckit.solver import Description, Proposals, Setup
from arckit.support.errors import InputError, RunError, warn
from arckit.support.settings import as_options, override

_REST_SECONDS = 120  # between tries to start a worker that keeps failing to load


class NoWorker(RunError):
    """No worker can start."""


@dataclass
class WorkerState:
    """The supervisor knows this much of a worker."""

    config: Config
    started_at: float
    load_seconds: float | None = None  # once it is ready
    solver_info: dict[str, Any] = field(default_factory=dict)  # what its solver says of itself
    measurement: dict[str, Any] = field(default_factory=dict)  # its entry in the journal
    shard: int | None = None  # that it is ready for
    job: Job | None = None
    overdue_at: float = math.inf

    @property
    def is_idle(self) -> bool:
        return self.load_seconds is not None and self.job is None


@dataclass(eq=False)
class Supervisor:
    setup: Setup
    description: Description
    schedule: Schedule
    pool: Pool
    journal: Journal = field(default_factory=Journal)
    on_result: Callable[[Result], None] = lambda result: None
    on_message: Callable[[int, Message], None] = lambda number, message: None
    on_tick: Callable[[], None] = lambda: None
    proposals_for: Callable[[str], Proposals] = lambda task_id: ()  # it may wait for them

    def __post_init__(self) -> None:
        self.clock = self.schedule.clock
        self.workers: dict[int, WorkerState] = {}
        self._resting_until: dict[int, float] = {}  # for workers that failed to start
        self._device: str | None = None  # once a worker has been ready
        self._has_warned = False

    def run(self) -> None:
        try:
            for number in range(self.pool.size):
                self._start(number)
            while not self.schedule.is_finished and self.clock.now() < self.clock.cutoff:
                self._wake_rested_workers()
                self._assign_jobs()
                self.pool.deliver(self._handle, until=self._next_alarm())
                self._stop_overdue_workers()
                self.on_tick()
            for job in self.schedule.running:
                self._note(Incident(job.name, "out of time", "the run has ended", "stopped"))
        finally:
            for number in self.workers:
                self.pool.stop(number)

    def _start(self, number: int) -> None:
        self.workers[number] = WorkerState(self.setup.config, self.clock.now())
        self.pool.start(number, self.setup)

    def _wake_rested_workers(self) -> None:
        for number, until in list(self._resting_until.items()):
            if self.clock.now() >= until:
                del self._resting_until[number]
                self._start(number)

    def _assign_jobs(self) -> None:
        for number, worker in self.workers.items():
            job = self.schedule.take(worker.shard) if worker.is_idle else None
            if job:
                worker.job = job
                worker.shard = job.shard
                proposals = self.proposals_for(job.task.id) if job.task else ()
                self.pool.assign(number, replace(job, proposals=proposals))

    def _next_alarm(self) -> float:
        if self.schedule.is_finished:  # the last offers did not fit the time that is left
            return self.clock.now()
        overdue = [worker.overdue_at for worker in self.workers.values()]
        return min([self.clock.cutoff, *overdue, *self._resting_until.values()])

    def _stop_overdue_workers(self) -> None:
        for number, worker in list(self.workers.items()):
            if worker.overdue_at <= self.clock.now() < self.clock.deadline:
                self._fail(number, Failed("out of time", "it ran past its deadline"))
            elif worker.overdue_at <= self.clock.now():
                worker.overdue_at = math.inf  # no other job will start, so it has until the cutoff

    def _handle(self, number: int, message: Message) -> None:
        worker = self.workers[number]
        match message:
            case Ready({"device": "cpu"}) if self._device == "cuda":
                self._fail(number, Failed("error", "the worker has lost its GPU"))
            case Ready(solver_info):
                worker.load_seconds = self.clock.now() - worker.started_at
                worker.solver_info = solver_info
                self.journal.solver = solver_info
                self._device = solver_info.get("device", "")
                self.schedule.faults.forgive(f"worker {number}")
            case Began(deadline) if self.pool.can_restart:
                worker.overdue_at = deadline + self._grace(worker, deadline)
            case Done():
                self._record(number, message)
            case Failed(_, text) if self._is_users_mistake(worker, message):
                raise InputError(text)
            case Failed():
                self._fail(number, message)
            case Began() | Beat():
                pass
        self.on_message(number, message)

    def _grace(self, worker: WorkerState, deadline: float) -> float:
        """Return how long to wait for a late job: at least as long as a restart would take."""
        return max(1, worker.load_seconds or 0, (deadline - self.clock.now()) / 10)

    def _record(self, number: int, done: Done) -> None:
        worker = self.workers[number]
        job = self._release(worker)
        assert job
        if not worker.measurement:
            self.journal.measurements.append(worker.measurement)
        worker.measurement.update(worker=number, **asdict(done.measurement))
        self.schedule.done(job, done.result)
        if done.result is None:
            self.journal.note_training(job.shard, done.losses, done.seconds)
            return
        for problem in dict.fromkeys(done.result.problems):
            self._note(Incident(job.name, "no answer", problem, GAVE_UP))
        self.on_result(self.schedule.results[done.result.task_id])

    def _is_users_mistake(self, worker: WorkerState, failure: Failed) -> bool:
        has_never_loaded = self._device is None and not self.journal.solver
        is_bad_setup = failure.cause == "bad input" and has_never_loaded
        return failure.cause == "refused" or (is_bad_setup and not self._fallback(worker))

    def _fail(self, number: int, failure: Failed) -> None:
        worker = self.workers[number]
        job = self._release(worker)
        fallback = self._fallback(worker)
        if fallback and failure.cause != "out of time":
            self._fall_back(number, job, failure, fallback)
        elif job is None:
            self._after_failed_start(number, failure)
        else:
            self._note_failed_job(self.schedule.failed(job, failure))
            if self.pool.can_restart and not failure.is_sound:
                self._restart(number)

    def _fallback(self, worker: WorkerState) -> dict[str, Any]:
        if not self.pool.can_restart:
            return {}
        return self.description.fallback(worker.config, worker.solver_info)

    def _fall_back(
        self, number: int, job: Job | None, failure: Failed, settings: dict[str, Any]
    ) -> None:
        self.setup = replace(self.setup, config=override(self.setup.config, settings))
        if job:  # it is not to blame, so it goes back as after a death: unchanged
            self.schedule.failed(job, failure._replace(cause="died"))
        action = f"{FELL_BACK} {as_options(settings)}"
        self._note(Incident(f"worker {number}", failure.cause, failure.message, action))
        self._restart(number)

    def _after_failed_start(self, number: int, failure: Failed) -> None:
        name = f"worker {number}"
        may_retry = self.schedule.faults.record(name, failure.cause) and self.pool.can_restart
        # With a limit there is an end to trying, and the trouble may pass before then.
        may_rest = self.clock.is_limited and self._device is not None
        action = "restarted" if may_retry or may_rest else GAVE_UP
        self._note(Incident(name, failure.cause, failure.message, action))
        self.pool.stop(number)
        del self.workers[number]
        if may_retry:
            self._start(number)
        elif may_rest:
            self._resting_until[number] = self.clock.now() + _REST_SECONDS
        elif not self.workers and not self._resting_until:
            raise NoWorker(f"no worker can start: {failure.cause} ({failure.message})")

    def _restart(self, number: int) -> None:
        self.pool.stop(number)
        self._start(number)

    def _release(self, worker: WorkerState) -> Job | None:
        job = worker.job
        worker.job = None
        worker.overdue_at = math.inf
        return job

    def _note_failed_job(self, incident: Incident) -> None:
        self._note(incident)
        if incident.action == GAVE_UP and self.setup.config.plugins and not self._has_warned:
            self._has_warned = True
            warn([f"{incident.subject}: {incident.message}"])

    def _note(self, incident: Incident) -> None:
        self.journal.incidents.append(incident)
