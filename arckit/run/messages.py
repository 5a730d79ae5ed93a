"""The supervisor sends jobs to its workers, and they answer with these messages."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from arckit.candidates import Result
from arckit.run.measurements import Measurement
from arckit.solver import Budget, Proposals, Setup
from arckit.tasks.task import Task

Cause = Literal[
    "died", "hung", "out of time", "out of memory", "nan", "error", "bad input", "refused"
]


@dataclass(frozen=True, eq=False)
class Job:
    shard: int
    task: Task | None  # None stands for the shard's joint training
    budget: Budget
    previous: Result | None = None
    latest: float = math.inf  # getting ready for the shard postpones the deadline up to here
    proposals: Proposals = ()  # for this task, from other stages

    @property
    def name(self) -> str:
        return f"task {self.task.id}" if self.task else f"training {self.shard}"


class Ready(NamedTuple):
    """The solver is built."""

    solver_info: dict[str, Any]


class Began(NamedTuple):
    """The solver is ready for the shard, and has begun on the task itself."""

    deadline: float


class Beat(NamedTuple):
    note: str
    progress: float | None  # of the training, from 0 to 1


class Done(NamedTuple):
    result: Result | None
    losses: list[float]  # of any joint training
    seconds: float
    measurement: Measurement


class Failed(NamedTuple):
    cause: Cause
    message: str
    is_sound: bool = False  # the worker can take another job


Message = Ready | Began | Beat | Done | Failed
Listener = Callable[[int, Message], None]  # it gets the number of the worker


class Pool(Protocol):
    """Workers live in processes of their own, in this process, or in a simulation."""

    size: int
    can_restart: bool

    def start(self, worker: int, setup: Setup) -> None: ...

    def assign(self, worker: int, job: Job) -> None: ...

    def stop(self, worker: int) -> None:
        """End the worker. None of its messages is delivered afterwards."""

    def deliver(self, listener: Listener, until: float) -> None:
        """Wait for messages, at most until this time, and hand them to the listener."""
