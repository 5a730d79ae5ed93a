"""The seam between a run and whatever solves its tasks. No task here has its test outputs.

A `Solver` does the work, in a worker. Its `Description` tells a run all that it must know
beforehand, without torch, so that nothing else needs to ask which solver it has.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from arckit.answers.candidates import Cost, Result
from arckit.config import Config
from arckit.support.files import PathLike
from arckit.support.settings import Settings, binding, flatten
from arckit.tasks.task import Grid, GridLike, Task, TaskSet

# Called at every small step of the work: what is going on, and its progress from 0 to 1 if known.
OnProgress = Callable[[str, float | None], None]


def _unheard(note: str, progress: float | None) -> None:
    pass


@dataclass(frozen=True)
class Setup:
    """What a solver is built from."""

    model: str
    config: Config
    seed: int = 0
    checkpoints: Path | None = None  # a folder that outlives restarts
    on_progress: OnProgress = _unheard  # a silent worker counts as hung
    # By task id, the best answers of earlier stages to each test input.
    proposals: Mapping[str, Sequence[Sequence[Grid]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Budget:
    """What one piece of work may spend. Deadlines are in `time.time()`."""

    deadline: float = math.inf
    train_deadline: float = math.inf
    effort: float = 1  # times the configured number of views
    halvings: int = 0  # of the size of the work, after running out of memory
    adapt: bool = True  # false once test-time training has failed
    sequences: int | None = None  # to have trained on the task in all; None is as configured


class Solver(Protocol):
    """Each worker builds one from a `Setup`. A class of your own needs only `solve`.

    Example:
        >>> class Copycat(Solver):
        ...     def solve(self, task, budget, previous):
        ...         return [[pair.input] for pair in task.test]
    """

    def describe(self) -> dict[str, Any]:
        """What the report should say of how it runs."""
        return {}

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        """Get ready for this shard of the tasks. Returns the losses of any training on it."""
        return []

    def solve(
        self, task: Task, budget: Budget, previous: Result | None
    ) -> Result | Sequence[Sequence[GridLike]]:
        """For each test input its answers, best first, building on any `previous` result."""


@dataclass(frozen=True)
class Plan:
    """What the schedule needs to know of a solver: when it trains, and what a task costs it."""

    views: int  # at an effort of 1
    joint: float | None = None  # the share of a time limit for joint training, if there is any
    per_task: float = 0  # the share of each task's time for training on it
    is_sequential: bool = False
    is_flat: bool = False  # all tasks cost the same
    sequences: int = 0  # in one round of training on a task itself, if a budget may choose them
    shared: int = 0  # sequences of each task, for an adapter that tasks share
    step: int = 1  # sequences in a training step
    max_tokens: float = math.inf  # in a sequence

    @property
    def owed(self) -> int:
        """The sequences that every task is to be trained on by itself, time permitting."""
        return self.sequences if self.joint is None else 0

    def size(self, task: Task) -> int:
        return 1 if self.is_flat else task.size


class FoundModel(NamedTuple):
    source: str  # for the workers
    identity: str  # for the run's manifest
    warnings: Sequence[str | None] = ()


class Description(ABC):
    name: str
    solver: str  # its class, which only a worker imports
    settings: tuple[str, ...]  # the beginnings of the keys that it reads
    marker, framework = "config.json", "Transformers"  # of its model, for Kaggle
    needs_model, needs_training = True, False  # in order to answer at all
    hint = ""  # for someone who gives its model to another solver

    @abstractmethod
    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel: ...

    @abstractmethod
    def plan(self, config: Config) -> Plan: ...

    def trial(self, config: Config) -> dict[str, Any]:
        """Settings for a short run that still meets whatever could fail in a long one."""
        return {}

    def on_kaggle(self) -> dict[str, Any]:
        """Settings that the kernel adds."""
        return {}

    def fallback(self, config: Config, running: Mapping[str, Any]) -> dict[str, Any]:
        """Safer settings to go on with, if there are any, when a worker fails.

        `running` is what that worker's solver described, and is empty if it failed to load.
        """
        return {}

    @contextmanager
    def serving(self, setup: Setup, logs: Path, deadline: float) -> Iterator[Setup]:
        """Runs whatever the workers share, for as long as they work."""
        yield setup

    def warnings(self, cost: Cost) -> list[str]:
        """That only the finished work can give."""
        return []

    def report(self, config: Config, joint_steps: int, cost: Cost) -> dict[str, Any]:
        return {}

    def reads(self, key: str) -> bool:
        return key.startswith(("solver", "run.", "train.enabled", *self.settings))

    def identity(self, config: Config) -> dict[str, Any]:
        """The settings that a job must keep in order to resume."""
        return {key: value for key, value in binding(config).items() if self.reads(key)}

    def unused_warning(self, settings: Settings | None) -> str | None:
        unused = [key for key in flatten(settings or {}) if not self.reads(key)]
        return f"solver {self.name} does not use {', '.join(unused)}" if unused else None


def leak_warning(seen: str, leaked: Sequence[str], tasks: Sequence[Task]) -> str | None:
    if not leaked:
        return None
    some = f"{len(leaked)} of these {len(tasks)} tasks, such as {leaked[0]}"
    return f"the model was trained on {seen} of {some}, so a score on them is too high"
