"""What the supervisor and a worker tell each other, over the worker's private pipes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from arckit.answers.candidate import Result
from arckit.answers.solver import Budget
from arckit.config import Config
from arckit.tasks.task import Task

Cause = Literal["died", "hung", "out of memory", "nan", "error", "bad input", "refused"]


@dataclass(frozen=True)
class Setup:
    model: str
    config: Config
    seed: int
    checkpoints: Path
    shares: list[list[Task]]  # the tasks that are trained on together


@dataclass(frozen=True)
class Job:
    share: int
    task: Task | None  # None is the share's joint training
    budget: Budget
    previous: Result | None = None


@dataclass(frozen=True)
class Beat:
    note: str
    share: float | None  # of the training, done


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
