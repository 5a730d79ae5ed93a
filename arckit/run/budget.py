"""This file decides how much time each job gets, and how much of it goes to training.

Every task first gets an answer. The time that is left then goes round the tasks that can use it,
in equal parts, because a task's score grows with the logarithm of its time. The solver's `Plan`
says what its work costs, and the jobs so far say how many seconds that takes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from arckit.candidates import Candidate, Result, TrainingRecord
from arckit.config import RunConfig
from arckit.run.clock import Clock
from arckit.solver import Budget, Plan
from arckit.tasks.task import Task

_DECAY = 0.8  # of earlier measurements; tasks grow as the run goes, so recent ones count most
_FIRST_ANSWER_SHARE = 0.6  # of a task's time; refinements get the rest
_SEARCH_RESERVE = 1.5  # times its expected seconds are kept free for the search after a training
_OVERRUN = 3  # times its share a job may take: the deadline only keeps one task from eating the run


@dataclass
class Rate:
    """Recent jobs took so many seconds for so much work."""

    seconds: float = 0
    work: float = 0

    def add(self, seconds: float, work: float) -> None:
        if work > 0:
            self.seconds = _DECAY * self.seconds + seconds
            self.work = _DECAY * self.work + work

    def seconds_for(self, work: float) -> float:
        """Return 0 until something has been measured."""
        return work * self.seconds / self.work if self.work else 0


class Urgency(NamedTuple):
    round: int  # no task is refined while another waits in an earlier round
    place: float  # within the round, lowest first


class Refinement(NamedTuple):
    budget: Budget
    previous: Result  # the job builds on this


class Pace:
    """This turns the time that is left, and the speed so far, into each job's budget."""

    def __init__(self, plan: Plan, config: RunConfig, clock: Clock, workers: int) -> None:
        self.plan = plan
        self.config = config
        self.clock = clock
        self.workers = workers
        self._search = Rate()
        self._training = Rate()
        self._whole_job = Rate()

    def measure(self, task: Task, previous: Result | None, result: Result) -> None:
        cost = result.cost
        search_cost = self.plan.search_cost(task)
        earlier_effort = previous.effort if previous and previous.complete else 0
        self._search.add(cost.search + cost.score, search_cost * (result.effort - earlier_effort))
        self._training.add(cost.train, self.plan.training_cost(task) * cost.training)
        self._whole_job.add(cost.seconds, search_cost)

    def estimate(self, cost: float, under_way: Iterable[tuple[float, float]] = ()) -> float | None:
        """Return the seconds for tasks of this cost. `under_way` has more seconds and costs."""
        rate = replace(self._whole_job)
        for job in under_way:
            rate.add(*job)
        return rate.seconds_for(cost) / self.workers if rate.work else None

    def joint_training(self, untrained_shards: int) -> Budget:
        """Give joint training its share of the time that is left."""
        if not self.clock.is_limited:
            return Budget()
        shards_per_worker = math.ceil(untrained_shards / self.workers)
        seconds = (self.plan.joint_share or 0) * self.clock.left / shards_per_worker
        return Budget(self.clock.deadline, train_deadline=self.clock.now() + seconds)

    def first_answer(self, task: Task, waiting_cost: float) -> Budget:
        """Allow as much effort as still lets every waiting task have its answer."""
        if not self.clock.is_limited:
            return Budget()
        plan = self.plan
        seconds = self.clock.left * min(self.workers * plan.search_cost(task) / waiting_cost, 1)
        part_seconds = self._search_seconds(task) / plan.effort_parts
        training_seconds = (plan.task_share or 1) * seconds
        is_too_short_to_train = 0 < training_seconds < part_seconds * plan.least_training

        if plan.required_training and is_too_short_to_train:
            # The training may never come, so this answer must be worth having.
            affordable = (1 - _FIRST_ANSWER_SHARE) * seconds / part_seconds
            parts = min(affordable, plan.effort_parts / 2)
            trains = False
        elif plan.required_training:
            parts = 1  # the answer after training will replace this one
            trains = False
        else:
            trains = not (plan.is_sequential and is_too_short_to_train)
            search_share = 1 - plan.task_share if trains else 1
            search_seconds = _FIRST_ANSWER_SHARE * search_share * seconds
            parts = search_seconds / part_seconds if part_seconds else plan.effort_parts

        effort = min(max(math.floor(parts), 1), plan.effort_parts) / plan.effort_parts
        return self._budget(seconds, effort, training=None if trains else 0)

    def urgency(self, task: Task, result: Result, finished_jobs: int) -> Urgency | None:
        """Say when the task should be refined. None means that it is finished."""
        trained = self._training_behind(result)
        lacks_search = result.effort < 1 or not result.complete
        lacks_training = _missing(trained, self.plan.required_training) > 0
        if not self.clock.is_limited:
            return Urgency(0, 0) if lacks_search or lacks_training else None
        if lacks_training and not trained.own:  # these gain most for each second
            return Urgency(-1, self.plan.search_cost(task) / max(result.doubt, 0.5))

        can_search = trained.is_kept and result.effort < self.config.max_effort
        can_train = _missing(trained, self._most_training) > 0
        may_improve = not result.is_sure and (can_search or can_train)
        is_settled = trained.own > 0 and result.is_sure
        if may_improve or (lacks_search and trained.is_kept and not is_settled):
            return Urgency(finished_jobs, -result.doubt / result.effort)
        return None

    def refinement(self, task: Task, result: Result, tasks_in_round: int) -> Refinement | None:
        """Give the task more training if that fits its part of the round, or else more search."""
        trained = self._training_behind(result)
        # Evidence counts only if the weights that gave it had their whole first training.
        is_trusted = trained.own >= self.plan.required_training
        after_training = result if is_trusted else _without_evidence(result)
        if not self.clock.is_limited:
            more = _missing(trained, self.plan.required_training)
            budget = Budget(effort=max(result.effort, 1), training=trained.own + more)
            return Refinement(budget, after_training if more else result)

        seconds = self.clock.left * min(self.workers / tasks_in_round, 1)
        with_training = self._more_training(task, trained, seconds, after_training.effort)
        if with_training:
            return Refinement(with_training, after_training)
        with_search = self._more_search(result, trained, seconds)
        return Refinement(with_search, result) if with_search else None

    def better(self, old: Result | None, new: Result) -> Result:
        """Return the result to keep, with the cost of both."""
        if old is None:
            return new
        # A refinement that was cut short has lost its scores, so the earlier ranking is the better.
        is_worse = self.has_less_training(new, old) or not new.complete
        kept = old if old.answered and is_worse else new
        return replace(kept, cost=old.cost + new.cost)

    def has_less_training(self, new: Result, old: Result) -> bool:
        return new.learnt is not None and new.learnt.total < self._training_behind(old).total

    def _more_training(
        self, task: Task, trained: TrainingRecord, seconds: float, effort: float
    ) -> Budget | None:
        """Choose the longest training that fits into `seconds` with the search after it.

        It at most doubles the training so far. If none fits, it is the shortest that is useful.
        """
        plan = self.plan
        doubling = max(trained.own, plan.own_training - trained.own)
        most = min(doubling, _missing(trained, self._most_training))
        least = max(plan.least_training, trained.own // 2 if trained.is_kept else trained.own)
        if not most or not self.config.train_share:
            return None

        full_search = self._search_seconds(task)
        # Until training has been measured, a unit of it counts as much as a part of the search.
        unit_seconds = self._training.seconds_for(plan.training_cost(task))
        unit_seconds = unit_seconds or full_search / plan.effort_parts
        for more in [*range(most, least, -plan.training_increment), min(least, most)]:
            total = trained.own + more
            training_seconds = unit_seconds * (more if trained.is_kept else total)
            added_effort = self._effort_after(total)
            search_seconds = full_search * added_effort
            needed = training_seconds + search_seconds
            if needed <= seconds and training_seconds <= self.config.train_share * seconds:
                break

        free_seconds = self.clock.left - _SEARCH_RESERVE * search_seconds
        if training_seconds > free_seconds:
            return None
        train_deadline = self.clock.now() + min(max(2 * training_seconds, seconds), free_seconds)
        budget = self._budget(max(seconds, needed), effort + added_effort, total)
        return replace(budget, train_deadline=train_deadline)

    def _effort_after(self, training: int) -> float:
        """Half the configured training goes with 70% of the configured search."""
        share = min(math.sqrt(training / self.plan.own_training), 1)
        return math.ceil(self.plan.effort_parts * share) / self.plan.effort_parts

    def _more_search(
        self, result: Result, trained: TrainingRecord, seconds: float
    ) -> Budget | None:
        """Finish a search that was cut short. Else double the effort up to 1, and then add 1."""
        if not trained.is_kept:
            return None
        if not result.complete:
            return self._budget(seconds, result.effort, trained.own)
        wanted = min(2 * result.effort, 1) if result.effort < 1 else result.effort + 1
        effort = min(wanted, self.config.max_effort)
        return self._budget(seconds, effort, trained.own) if effort > result.effort else None

    def _budget(self, seconds: float, effort: float, training: int | None) -> Budget:
        now = self.clock.now()
        longest = max(_OVERRUN * seconds, self.clock.limit / 20)
        return Budget(
            deadline=min(now + longest, self.clock.deadline),
            train_deadline=now + self.plan.task_share * seconds,
            effort=effort,
            training=training,
        )

    def _search_seconds(self, task: Task) -> float:
        return self._search.seconds_for(self.plan.search_cost(task))

    def _training_behind(self, result: Result) -> TrainingRecord:
        """A result that does not say is taken to have had all the required training."""
        required = self.plan.required_training
        return result.learnt or TrainingRecord(own=required, is_kept=not required)

    @property
    def _most_training(self) -> int:
        return int(self.config.max_effort * self.plan.own_training)


def _missing(trained: TrainingRecord, wanted: int) -> int:
    return 0 if trained.is_final else max(wanted - trained.own, 0)


def _without_evidence(result: Result) -> Result:
    """Keep just the two attempts, for better trained weights to judge."""
    attempts = [[Candidate(each.grid) for each in rivals[:2]] for rivals in result.candidates]
    return Result(result.task_id, attempts, effort=0, baselines=result.baselines)
