"""The time limit, and the budget that each job gets from it at the speed measured so far."""

import math
import re
import time
from dataclasses import dataclass

from arckit.answers.candidates import Result
from arckit.answers.solver import Budget
from arckit.config import Config
from arckit.run.solvers import describe_solver
from arckit.support.errors import InputError
from arckit.tasks.task import Task

_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?")
_MEMORY = 0.8  # of earlier measurements; tasks grow as the run goes, so recent ones count most
_CAUTION = 0.6  # of a task's time that its first attempt plans to use; refinements get the rest


@dataclass(frozen=True)
class Clock:
    started: float
    limit: float = math.inf

    @property
    def margin(self) -> float:
        return min(max(self.limit / 50, 3), self.limit / 2, 600)

    @property
    def deadline(self) -> float:
        """When jobs hand in what they have."""
        return self.started + self.limit - self.margin

    @property
    def cutoff(self) -> float:
        """When workers that have not are killed."""
        return self.deadline + self.margin / 3

    @property
    def left(self) -> float:
        return max(self.deadline - time.time(), 0)


def parse_duration(duration: str | float | None) -> float:
    """Seconds, from a number of them or from text such as `11h30m`. None is no limit."""
    if duration is None:
        return math.inf
    text = str(duration).replace(" ", "").lower()
    match = _DURATION.fullmatch(f"{text}s" if re.fullmatch(_NUMBER, text) else text)
    hours, minutes, seconds = map(float, match.groups("0")) if match else (0, 0, 0)
    if total := 3600 * hours + 60 * minutes + seconds:
        return total
    raise InputError(f"time limit: expected a duration such as 11h30m or 90s, got {duration!r}")


class Pace:
    def __init__(self, config: Config, clock: Clock, workers: int) -> None:
        self.config, self.clock, self.workers = config, clock, workers
        self.plan = describe_solver(config).plan(config)
        self._work = self._search_seconds = self._size = self._seconds = 0.0

    @property
    def limited(self) -> bool:
        return math.isfinite(self.clock.limit)

    def measure(self, task: Task, result: Result, effort: float) -> None:
        searching = result.cost.search + result.cost.score
        self._work = _MEMORY * self._work + self.plan.size(task) * effort
        self._search_seconds = _MEMORY * self._search_seconds + searching
        self._size = _MEMORY * self._size + self.plan.size(task)
        self._seconds = _MEMORY * self._seconds + searching + result.cost.train

    def seconds_for(self, size: int) -> float | None:
        """For first attempts at tasks of this total size, at the recent pace."""
        return size * self._seconds / self._size / self.workers if self._size else None

    def training(self, untrained_shards: int) -> Budget:
        if not self.limited:
            return Budget()
        rounds = math.ceil(untrained_shards / self.workers)
        seconds = (self.plan.joint or 0) * self.clock.left / rounds
        return Budget(self.clock.deadline, time.time() + seconds)

    def attempt(self, task: Task, waiting_size: int) -> Budget:
        """As many views as let every waiting task have its turn."""
        if not self.limited:
            return Budget()
        seconds = self.clock.left * min(self.workers * self.plan.size(task) / waiting_size, 1)
        effort, views = 1.0, self.plan.views
        if self._search_seconds and self._work:
            full = self.plan.size(task) * self._search_seconds / self._work
            affordable = _CAUTION * (1 - self.plan.per_task) * seconds / full
            effort = min(max(math.floor(affordable * views), 1), views) / views
        return self._budget(seconds, effort)

    def refinement(self, previous: Result, rivals: int) -> Budget:
        """Twice the views, but no more new ones than the settings name."""
        effort = previous.effort
        if not self.limited:
            return Budget(effort=max(effort, 1))
        if previous.complete:
            effort = min(2 * effort, 1 if effort < 1 else effort + 1, self.config.run.max_effort)
        return self._budget(self.clock.left * min(self.workers / rivals, 1), effort)

    def _budget(self, seconds: float, effort: float) -> Budget:
        now = time.time()
        # The bound is loose: it is only there so that no one task can eat the run.
        deadline = min(now + max(3 * seconds, self.clock.limit / 20), self.clock.deadline)
        return Budget(deadline, now + self.plan.per_task * seconds, effort)
