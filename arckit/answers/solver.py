"""The seam between a run and whatever solves its tasks. No task here has its test outputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from arckit.answers.candidate import Result
from arckit.tasks.task import Task

# Called at every small step of the work: what is going on, and how far along it is if known.
Pulse = Callable[[str, float | None], None]


@dataclass(frozen=True)
class Budget:
    """What one piece of work may spend. Deadlines are in `time.time()`."""

    deadline: float = math.inf
    train_deadline: float = math.inf
    effort: float = 1  # times the configured number of views
    halvings: int = 0  # of the size of the work, after running out of memory
    adapt: bool = True  # false once test-time training has failed


class Solver(Protocol):
    def describe(self) -> dict[str, Any]:
        """What the report should say of how it runs."""

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        """Get ready for these tasks, unless it is. Returns the losses of any joint training."""

    def solve(self, task: Task, budget: Budget, previous: Result | None) -> Result:
        """Candidates for each test input, best first, building on a `previous` result."""
