"""How a run spends its time. All decisions about it are made here, from the speeds so far.

Every task first gets an answer. Then the time that is left goes round the tasks that can use it,
in equal parts, because a task's score grows with the logarithm of its time. Each part is split
between training and views. A new result replaces the old one only if it is no weaker.
"""

import math
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from arckit.candidates import Candidate, Result, TrainingRecord
from arckit.config import Config
from arckit.run.solvers import describe_solver
from arckit.solver import Budget
from arckit.support.errors import InputError
from arckit.tasks.task import Task

_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?")
_MEMORY = 0.8  # of earlier measurements; tasks grow as the run goes, so recent ones count most
_CAUTION = 0.6  # of a task's time that its first attempt plans to use; refinements get the rest
_FEWEST_STEPS = 8  # a shorter training does more harm than good


@dataclass(frozen=True)
class Clock:
    started: float
    limit: float = math.inf
    now: Callable[[], float] = time.time  # a forecast has a clock of its own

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
        return max(self.deadline - self.now(), 0)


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


@dataclass
class Rate:
    """Seconds for each unit of work, in recent jobs."""

    seconds: float = 0
    work: float = 0

    def add(self, seconds: float, work: float) -> None:
        if work > 0:
            self.seconds, self.work = _MEMORY * self.seconds + seconds, _MEMORY * self.work + work

    def of(self, work: float) -> float:
        """0 until something has been measured."""
        return self.work and work * self.seconds / self.work


class Pace:
    def __init__(self, config: Config, clock: Clock, workers: int) -> None:
        self.config, self.clock, self.workers = config, clock, workers
        self.plan, self.limited = describe_solver(config).plan(config), math.isfinite(clock.limit)
        # For a token under all configured views, a token of training, and a token of a whole job.
        self._searching, self._training, self._whole = Rate(), Rate(), Rate()

    def measure(self, task: Task, start: Result | None, result: Result) -> None:
        size, cost = self.plan.search_cost(task), result.cost
        effort = result.effort - (start.effort if start and start.complete else 0)
        self._searching.add(cost.search + cost.score, size * effort)
        self._training.add(cost.train, self._length(task) * cost.counts["training_sequences"])
        self._whole.add(cost.seconds, size)

    def seconds_for(self, size: int, under_way: Iterable[tuple[float, int]] = ()) -> float | None:
        """For first attempts at this total size. `under_way` has more jobs' seconds and sizes."""
        rate = replace(self._whole)
        for job in under_way:
            rate.add(*job)
        return rate.of(size) / self.workers if rate.work else None

    def training(self, untrained_shards: int) -> Budget:
        """For joint training."""
        if not self.limited:
            return Budget()
        rounds = math.ceil(untrained_shards / self.workers)
        seconds = (self.plan.joint_share or 0) * self.clock.left / rounds
        return Budget(self.clock.deadline, self.clock.now() + seconds)

    def attempt(self, task: Task, waiting_size: int) -> Budget:
        """As many views as let every waiting task have its turn; just one if training follows."""
        if not self.limited:
            return Budget()
        plan, views = self.plan, self.plan.effort_parts
        seconds = self.clock.left * min(self.workers * plan.search_cost(task) / waiting_size, 1)
        view = self._searching.of(plan.search_cost(task)) / views
        is_too_short = (
            0 < (plan.task_share or 1) * seconds < view * _FEWEST_STEPS * plan.training_increment
        )
        is_untrained = plan.required_training or (plan.is_sequential and is_too_short)
        if not plan.required_training:
            share = 1 if is_untrained else 1 - plan.task_share
            count = _CAUTION * share * seconds / view if view else views
        elif is_too_short:  # its training may never come
            count = min((1 - _CAUTION) * seconds / view, views / 2)
        else:
            count = 1
        effort = min(max(math.floor(count), 1), views) / views
        return self._budget(seconds, effort, 0 if is_untrained else None)

    def urgency(self, task: Task, result: Result, rounds: int) -> tuple[int, float] | None:
        """The round in which the task is refined, and its place in it; None if it is finished."""
        learnt, is_owed = self._learnt(result), result.effort < 1 or not result.complete
        if not self.limited:
            return (0, 0) if is_owed or self._wanted(learnt, self.plan.required_training) else None
        if not learnt.own and self._wanted(learnt, self.plan.required_training):
            return -1, self.plan.search_cost(task) / max(
                result.doubt, 0.5
            )  # they gain most a second
        can_search = learnt.is_kept and result.effort < self.config.run.max_effort
        is_useful = not result.is_sure and (can_search or self._wanted(learnt, self._most))
        if is_useful or (is_owed and learnt.is_kept and not (learnt.own and result.is_sure)):
            return rounds, -result.doubt / result.effort
        return None

    def refinement(self, task: Task, old: Result, rivals: int) -> tuple[Budget, Result] | None:
        """The budget and the result to build on, for one of so many in this round, if any fits."""
        learnt, effort = self._learnt(old), old.effort
        seconds = self.clock.left * min(self.workers / rivals, 1)
        # Votes count for as long as their adapter had its whole first training.
        start = old if learnt.own >= self.plan.required_training else _leads(old)
        if not self.limited:
            sequences = learnt.own + self._wanted(learnt, self.plan.required_training)
            budget = Budget(effort=max(effort, 1), training=sequences)
            return budget, start if sequences > learnt.own else old
        if trained := self._training_round(task, learnt, seconds, start):
            return trained, start
        if old.complete:  # twice the views, but no more new ones than the settings name
            effort = min(2 * effort, 1 if effort < 1 else effort + 1, self.config.run.max_effort)
        if not learnt.is_kept or (old.complete and effort <= old.effort):
            return None
        return self._budget(seconds, effort, learnt.own), old

    def better(self, old: Result | None, new: Result) -> Result:
        """The one to keep, with the cost of both."""
        if old is None:
            return new
        # A refinement that was cut short has lost its scores, so the earlier ranking is the better.
        is_worse = self.is_weaker(old, new) or not new.complete
        return replace(old if old.answered and is_worse else new, cost=old.cost + new.cost)

    def is_weaker(self, old: Result, new: Result) -> bool:
        return new.learnt is not None and new.learnt.total < self._learnt(old).total

    def _training_round(
        self, task: Task, learnt: TrainingRecord, seconds: float, start: Result
    ) -> Budget | None:
        """At most doubles the training. Half the sequences go with 70% of the views."""
        plan, share, own = self.plan, self.config.run.train_share, learnt.own
        most = min(max(own, plan.own_training - own), self._wanted(learnt, self._most))
        fewest = max(_FEWEST_STEPS * plan.training_increment, own // 2 if learnt.is_kept else own)
        search = self._searching.of(plan.search_cost(task))
        # Until training has been measured, a sequence is taken to cost what a view does.
        sequence = self._training.of(self._length(task)) or search / plan.effort_parts
        if not most or not share:
            return None
        for more in [*range(most, fewest, -plan.training_increment), min(fewest, most)]:
            views = math.ceil(
                plan.effort_parts * min(math.sqrt((own + more) / plan.own_training), 1)
            )
            training = sequence * (more if learnt.is_kept else own + more)
            searching = search * views / plan.effort_parts
            if training + searching <= seconds and training <= share * seconds:
                break
        if training + 1.5 * searching > self.clock.left:
            return None
        budget = self._budget(max(seconds, training + searching), 0, own + more)
        latest = min(max(2 * training, seconds), self.clock.left - 1.5 * searching)
        effort = start.effort + views / plan.effort_parts
        return replace(budget, train_deadline=self.clock.now() + latest, effort=effort)

    def _budget(self, seconds: float, effort: float, sequences: int | None = None) -> Budget:
        now = self.clock.now()
        # The bound is loose: it is only there so that no one task can eat the run.
        deadline = min(now + max(3 * seconds, self.clock.limit / 20), self.clock.deadline)
        return Budget(deadline, now + self.plan.task_share * seconds, effort, training=sequences)

    def _learnt(self, result: Result) -> TrainingRecord:
        """A result of the first release does not say, and is taken to have had all it was owed."""
        return result.learnt or TrainingRecord(
            own=self.plan.required_training, is_kept=not self.plan.required_training
        )

    def _wanted(self, learnt: TrainingRecord, sequences: int) -> int:
        return 0 if learnt.is_final else max(sequences - learnt.own, 0)

    @property
    def _most(self) -> int:
        return int(self.config.run.max_effort * self.plan.own_training)

    def _length(self, task: Task) -> float:
        return self.plan.training_cost(task)


def _leads(result: Result) -> Result:
    """Its two attempts without their evidence, for a stronger adapter to judge."""
    leads = [[Candidate(each.grid) for each in rivals[:2]] for rivals in result.candidates]
    return Result(result.task_id, leads, effort=0, baselines=result.baselines)
