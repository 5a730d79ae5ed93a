"""A worker process loads the solver, and then does jobs until one fails or it is killed.

The supervisor and the worker send each other the messages below, over private pipes.
"""

import logging
import os
import pickle
import sys
import threading
import time
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, Literal

from arckit.answers.candidates import Result
from arckit.answers.ranking import find_rule
from arckit.answers.solver import Budget, Setup
from arckit.run import solvers
from arckit.support.errors import InputError, Refused, is_out_of_memory, one_line
from arckit.support.plugins import mistake
from arckit.tasks.augmentations import View, with_extra
from arckit.tasks.task import Task

Cause = Literal["died", "hung", "out of memory", "nan", "error", "bad input", "refused"]


@dataclass(frozen=True)
class Job:
    shard: int
    task: Task | None  # None is the shard's joint training
    budget: Budget
    previous: Result | None = None


@dataclass(frozen=True)
class Beat:
    note: str
    progress: float | None  # of the training, from 0 to 1


@dataclass(frozen=True)
class Ready:
    description: dict[str, Any]


@dataclass(frozen=True)
class Done:
    result: Result | None
    losses: list[float]
    seconds: float


@dataclass(frozen=True)
class Failed:
    cause: Cause
    message: str


Message = Beat | Ready | Done | Failed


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
        threading.Thread(target=self._listen, daemon=True).start()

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
    find_rule(setup.config.score.rule)  # a mistake shows now, and not after hours of training
    for extra in setup.config.views.extra:
        with_extra(View(), extra, Task("", (), ()))
    solver = solvers.make_solver(replace(setup, on_progress=connection.on_progress))
    _log.info("ready: %s", solver.describe())
    connection.send(Ready(solver.describe()))
    while True:
        job: Job = connection.inbox.get()
        _log.info("%s", f"task {job.task.id!r}" if job.task else f"shard {job.shard}")
        start = time.perf_counter()
        losses = solver.prepare(shards[job.shard], job.budget)
        result = solver.solve(job.task, job.budget, job.previous) if job.task else None
        connection.send(Done(result, losses, time.perf_counter() - start))


def _cause(error: Exception) -> Cause:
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
    except Exception as error:
        # The supervisor starts a new process: after a CUDA error this one cannot be trusted.
        _log.exception("failed")
        message = mistake(error, setup.config.plugins) or one_line(error)
        connection.send(Failed(_cause(error), message))
