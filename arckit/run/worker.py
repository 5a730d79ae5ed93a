"""Worker processes: what they are sent, their own loop, and the supervisor's hold on them.

A worker loads the solver, and then does jobs until one fails or it is killed. The messages go
over private pipes.
"""

import logging
import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any, Literal, NamedTuple

from arckit.augmentations import View, with_extra
from arckit.candidates import Cost, Result
from arckit.ranking import find_rule
from arckit.run import solvers
from arckit.run.measurements import Measurement
from arckit.solver import Budget, Setup
from arckit.support.errors import InputError, Refused, is_out_of_memory, one_line
from arckit.support.plugins import mistake
from arckit.tasks.task import Task

Cause = Literal["died", "hung", "out of memory", "nan", "error", "bad input", "refused"]
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}
# glibc would hand every large tensor back to the system and fault it in again on the next pass.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
# Threads that spin while they wait make a worker many times slower on a busy machine.
_YIELD_CORES = {"OMP_WAIT_POLICY": "PASSIVE"}
_MOST_ON_A_CPU = 8  # workers by default, as each holds its own torch and model


@dataclass(frozen=True)
class Job:
    shard: int
    task: Task | None  # None is the shard's joint training
    budget: Budget
    previous: Result | None = None


class Beat(NamedTuple):
    note: str
    progress: float | None  # of the training, from 0 to 1


class Ready(NamedTuple):
    description: dict[str, Any]


class Done(NamedTuple):
    result: Result | None
    losses: list[float]
    seconds: float
    measurement: Measurement


class Failed(NamedTuple):
    cause: Cause
    message: str


Message = Beat | Ready | Done | Failed
Inbox = SimpleQueue[tuple["Process", Message]]


_BEAT_SECONDS = 0.25
_log = logging.getLogger("arckit.worker")


class Connection:
    """The pipes to the supervisor, moved out of reach of whatever libraries print or read."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self._last_beat = 0.0
        Thread(target=self._listen, daemon=True).start()

    def send(self, message: Message) -> None:
        pickle.dump(message, self._out)
        self._out.flush()

    def on_progress(self, note: str, progress: float | None) -> None:
        # Sent by the work itself, not by a timer, so that a hang stops the beats.
        if time.time() >= self._last_beat + _BEAT_SECONDS:
            self._last_beat = time.time()
            self.send(Beat(note, progress))

    def _listen(self) -> None:
        try:
            while True:
                self.inbox.put(pickle.load(self._in))
        finally:
            os._exit(0)  # the supervisor is gone: leave no process behind


def work(connection: Connection, setup: Setup, shards: list[list[Task]]) -> None:
    start = time.perf_counter()
    find_rule(setup.config.score.rule)  # a mistake shows now, and not after hours of training
    for extra in setup.config.views.extra:
        with_extra(View(), extra, Task("", (), ()))
    solver = solvers.make_solver(replace(setup, on_progress=connection.on_progress))
    _log.info("ready: %s", description := solver.describe())
    measurement = Measurement(description.get("backend"), time.perf_counter() - start)
    connection.send(Ready(description))
    while True:
        job: Job = connection.inbox.get()
        _log.info("%s", f"task {job.task.id!r}" if job.task else f"shard {job.shard}")
        start = time.perf_counter()
        losses = solver.prepare(shards[job.shard], job.budget)
        result = solver.solve(job.task, job.budget, job.previous) if job.task else None
        totals: dict[str, float] = getattr(solver, "measure", dict)()
        measurement = measurement.after(result.cost if result else Cost(), **totals)
        connection.send(Done(result, losses, time.perf_counter() - start, measurement))


def _cause(error: BaseException) -> Cause:
    if isinstance(error, InputError):
        return "refused" if isinstance(error, Refused) else "bad input"
    if isinstance(error, FloatingPointError):
        return "nan"
    return "out of memory" if is_out_of_memory(error) else "error"


def main() -> None:
    connection = Connection()
    logging.basicConfig(format="%(asctime)s %(message)s", stream=sys.stderr)
    logging.getLogger("arckit").setLevel(logging.INFO)
    setup, shards = connection.inbox.get()
    try:
        work(connection, setup, shards)
    except (Exception, SystemExit) as error:
        # The supervisor starts a new process: after a CUDA error this one cannot be trusted.
        _log.exception("failed")
        message = mistake(error, setup.config.plugins) or one_line(error)
        connection.send(Failed(_cause(error), message))


@dataclass(frozen=True)
class Node:
    """One of the processes that `torchrun` starts. Without it, the only one."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @classmethod
    def current(cls) -> "Node":
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        if not all(name in os.environ for name in names):
            return cls()
        return cls(*(int(os.environ[name]) for name in names))


def worker_environments(workers: int | None, node: Node, threads: int = 0) -> list[dict[str, str]]:
    """One for each worker. By default each GPU has a worker, or else each `threads` cores."""
    gpus = _gpus()
    gpus = gpus[node.local_rank :: node.local_count] or gpus
    own = os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    cores = len(own) // node.local_count
    allowed = min(cores, int(os.environ.get("OMP_NUM_THREADS") or cores))
    count = workers or len(gpus) or min(allowed // threads if threads else 1, _MOST_ON_A_CPU) or 1
    shared = {**_QUIET, **_KEEP_FREED_MEMORY, **_YIELD_CORES, **os.environ}
    shared["OMP_NUM_THREADS"] = str(max(min(cores // count, allowed), 1))
    return [
        shared | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(count)
    ]


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.replace(" ", "").split(",") if gpu not in ("", "-1")]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []


class Process:
    """Threads do the reading and writing, so a frozen worker never blocks the supervisor."""

    def __init__(
        self,
        setup: Setup,
        shards: list[list[Task]],
        environment: dict[str, str],
        log: Path,
        inbox: Inbox,
    ) -> None:
        self.config, self.ready = setup.config, False
        self.description: dict[str, Any] = {}  # of its solver, once it is ready
        self.measured: dict[str, Any] = {}  # its entry in the journal
        self.job: Job | None = None
        self.shard: int | None = None  # whose adapter it holds
        self.beat = Beat("loading", None)
        self.first_step: tuple[float, float] | None = None  # of its job: the time and the progress
        self.heard_at = self.job_at = time.monotonic()
        try:
            file = log.open("ab")
        except OSError:  # a full disk must not keep a worker from starting
            file = Path(os.devnull).open("ab")  # noqa: SIM115
        with file:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "import arckit.run.worker as w; w.main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                # Our own path: on Kaggle the library is not installed, only unpacked.
                env={**environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,  # Ctrl-C is for the supervisor to handle
            )
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._outbox.put((setup, shards))
        Thread(target=self._write, daemon=True).start()
        Thread(target=self._read, args=[inbox], daemon=True).start()

    @property
    def idle(self) -> bool:
        return self.ready and self.job is None

    def assign(self, job: Job) -> None:
        self.job, self.shard, self.beat = job, job.shard, Beat("starting", None)
        self.heard_at = self.job_at = time.monotonic()
        self.first_step = None
        self._outbox.put(job)

    def kill(self) -> None:
        self._process.kill()
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):  # stuck in a driver; the clock comes first
            self._process.wait(timeout=5)

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outbox.get():
                pickle.dump(message, pipe)
                pipe.flush()

    def _read(self, inbox: Inbox) -> None:
        assert self._process.stdout
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                inbox.put((self, pickle.load(pipe)))
        inbox.put((self, Failed("died", f"exit status {self._process.wait()}")))
