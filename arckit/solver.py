"""A run and its solver meet here. No task that a solver sees has its test outputs.

A `Solver` does the work, in a worker. Its `Description` tells a run beforehand, and without torch,
what the solver is and what its work costs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from arckit.candidates import Cost, Result
from arckit.config import Config
from arckit.support.files import PathLike
from arckit.support.settings import Settings, binding, flatten
from arckit.tasks.task import Grid, GridLike, Task, TaskSet

# A solver calls this at every small step, with a note and its progress from 0 to 1 if it is known.
OnProgress = Callable[[str, float | None], None]
Proposals = Sequence[Sequence[Grid]]  # the best answers of other stages to each test input


def _ignore_progress(note: str, progress: float | None) -> None:
    pass


@dataclass(frozen=True)
class Setup:
    """A solver is built from this. `load_model(setup)` gives the run's model."""

    model: str
    config: Config
    seed: int = 0
    checkpoints: Path | None = None  # a folder that outlives restarts
    on_progress: OnProgress = _ignore_progress  # a silent worker counts as hung
    # These are by task id. Those of a background stage come in with each task's job.
    proposals: dict[str, Proposals] = field(default_factory=dict)


@dataclass(frozen=True)
class Budget:
    """One job may spend this much. The deadlines are values of `time.time()`."""

    deadline: float = math.inf
    train_deadline: float = math.inf
    effort: float = 1  # a factor on the configured search
    memory_retries: int = 0  # each time that memory has run out, the work should be half as large
    adapt: bool = True  # false once test-time training has failed
    training: int | None = None  # train the task up to this total; None trains as configured


class Solver(Protocol):
    """Each worker builds one from a `Setup`. A class of your own needs only `solve`.

    Example:
        >>> class Copycat(Solver):
        ...     def solve(self, task, budget, previous):
        ...         return [[pair.input] for pair in task.test]
    """

    def describe(self) -> dict[str, Any]:
        """Return what the report should say of how the solver runs."""
        return {}

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        """Get ready for this shard of the tasks, and return the losses of any training on it."""
        return []

    def solve(
        self, task: Task, budget: Budget, previous: Result | None
    ) -> Result | Sequence[Sequence[GridLike]]:
        """Return the answers to each test input, best first, building on any `previous` result."""


@dataclass(frozen=True)
class Plan:
    """A solver tells the schedule in which steps its work comes, and what that work costs.

    The work on a task is search and training. Search is measured as *effort*, where 1 is what the
    settings ask for. Training is counted in the solver's own unit, which for a language model is a
    sequence. A cost has no unit either, as the run measures how many seconds it takes.
    """

    effort_parts: int = 1  # an effort of 1 can be done in this many equal parts
    search_cost: Callable[[Task], float] = attrgetter("size")  # at an effort of 1
    training_cost: Callable[[Task], float] = attrgetter("size")  # of one unit of training

    joint_share: float | None = None  # of a time limit, if `prepare` trains on the whole shard
    task_share: float = 0  # of a task's time, if its first job trains before it searches
    is_sequential: bool = False  # each task needs the weights that the one before it left

    own_training: int = 0  # the configured training on one task, if `Budget.training` may vary it
    shared_training: int = 0  # the training that each task adds to weights that tasks share
    training_increment: int = 1  # training comes in multiples of this
    least_training: int = 0  # a shorter training does more harm than good

    @property
    def required_training(self) -> int:
        """Every task is trained this much by itself, if the time allows."""
        return self.own_training if self.joint_share is None else 0


class FoundModel(NamedTuple):
    source: str  # the workers load this
    identity: str  # a run resumes only with the same
    warnings: Sequence[str | None] = ()
    seen: Sequence[str] = ()  # the ids of the tasks that the model was trained on
    files: Sequence[Path] = ()  # results depend on these files and folders, beyond `identity`


class Description(ABC):
    """A solver says here what it is. A run looks this up once."""

    name: str
    solver: str  # `module:Class`, which only a worker imports
    settings: tuple[str, ...]  # the beginnings of the keys that it reads
    marker = "config.json"  # a file by which its model's folder is recognised
    framework = "Transformers"  # as Kaggle calls its kind of model
    needs_model = True
    needs_training = False  # it cannot answer at all without test-time training
    hint = ""  # for someone who gives its model to another solver

    @abstractmethod
    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        """Check the model, without loading it."""

    @abstractmethod
    def plan(self, config: Config) -> Plan:
        """Say what the work costs with these settings."""

    def trial(self, config: Config) -> dict[str, Any]:
        """Return settings for a short run that still meets whatever could fail in a long one."""
        return {}

    def on_kaggle(self) -> dict[str, Any]:
        """Return the settings that the kernel adds."""
        return {}

    def fallback(self, config: Config, running: Mapping[str, Any]) -> dict[str, Any]:
        """Return safer settings to go on with when a worker fails, if there are any.

        `running` is what that worker's solver described, and is empty if it failed to load.
        """
        return {}

    @contextmanager
    def serving(self, setup: Setup, logs: Path, deadline: float) -> Iterator[Setup]:
        """Run whatever the workers share, for as long as they work."""
        yield setup

    def warnings(self, cost: Cost) -> list[str]:
        """Return the warnings that follow from the finished work."""
        return []

    def report(self, config: Config, joint_losses: int, cost: Cost) -> dict[str, Any]:
        """Return more entries for the report. Joint training gave so many losses in all."""
        return {}

    def reads(self, key: str) -> bool:
        return key.startswith(("solver", "run.", "my.", "train.enabled", *self.settings))

    def identity(self, config: Config) -> dict[str, Any]:
        """Return the settings that a job must keep in order to resume."""
        return {key: value for key, value in binding(config).items() if self.reads(key)}

    def unused_warning(self, settings: Settings | None) -> str | None:
        unused = [key for key in flatten(settings or {}) if not self.reads(key)]
        return f"solver {self.name} does not use {', '.join(unused)}" if unused else None


def leak_warning(what: str, seen: Sequence[str], tasks: Sequence[Task]) -> str | None:
    if not seen:
        return None
    some = f"{len(seen)} of these {len(tasks)} tasks, such as {seen[0]}"
    return f"the model was trained on {what} of {some}, so a score on them is too high"
