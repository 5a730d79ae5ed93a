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
_SEARCH_RESERVE = 1.5  # a training leaves this many times the expected seconds for its search
# A job's deadline only keeps one task from eating the run. So the job may take several times its
# part, but before its task has an answer no more than a share of the other tasks' time.
_OVERRUN = 3
_OVERRUN_SHARE = 0.25
_SHORTEST_JOB = 1  # seconds
_AS_CONFIGURED = None  # as a budget's training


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


class TrainingOption(NamedTuple):
    """A job could train a task up to this total, and then search it with this effort."""

    total: int
    effort: float
    training_seconds: float
    search_seconds: float

    @property
    def seconds(self) -> float:
        return self.training_seconds + self.search_seconds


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
        self._without_room: set[str] = set()  # the ids of the tasks whose adapter did not fit

    def measure(self, task: Task, previous: Result | None, result: Result) -> None:
        cost = result.cost
        search_cost = self.plan.search_cost(task)
        earlier_effort = previous.effort if previous and previous.complete else 0
        self._search.add(cost.search + cost.score, search_cost * (result.effort - earlier_effort))
        self._training.add(cost.train, self.plan.training_cost(task) * cost.training)
        self._whole_job.add(cost.seconds, search_cost)
        # Under a time limit, a solver keeps each doubtful task's adapter that it has room for.
        is_wanted = self.clock.is_limited and cost.training and not result.is_sure
        if is_wanted and result.complete and result.learnt and not result.learnt.is_kept:
            self._without_room.add(task.id)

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
        """Give the task its part of the time, by its cost among the tasks that have no answer."""
        if not self.clock.is_limited:
            return Budget()
        plan = self.plan
        seconds = self.clock.left * min(self.workers * plan.search_cost(task) / waiting_cost, 1)
        if plan.required_training:
            return self._budget(seconds, self._effort_before_training(task, seconds), training=0)
        if plan.is_sequential and self._is_too_short_to_train(task, plan.task_share * seconds):
            effort = self._effort_within(task, _FIRST_ANSWER_SHARE * seconds)
            return self._budget(seconds, effort, training=0)
        search_seconds = _FIRST_ANSWER_SHARE * (1 - plan.task_share) * seconds
        return self._budget(seconds, self._effort_within(task, search_seconds), _AS_CONFIGURED)

    def urgency(self, task: Task, result: Result, finished_jobs: int) -> Urgency | None:
        """Say when the task should be refined. None means that it is finished."""
        trained = self._training_behind(result)
        lacks_search = result.effort < 1 or not result.complete
        lacks_training = _missing(trained, self.plan.required_training) > 0
        if not self.clock.is_limited:
            return Urgency(0, 0) if lacks_search or lacks_training else None
        if task.id in self._without_room:  # another job would have to repeat its training
            return None
        if lacks_training and not trained.own:  # these gain most for each second
            return Urgency(-1, self.plan.search_cost(task) / max(result.doubt, 0.5))

        can_search = trained.is_kept and result.effort < self.config.max_effort
        can_train = _missing(trained, self._most_training) > 0
        may_improve = not result.is_sure and (can_search or can_train)
        is_settled = trained.own > 0 and result.is_sure
        if may_improve or (lacks_search and trained.is_kept and not is_settled):
            return Urgency(finished_jobs, -result.doubt / result.effort)
        return None

    def refinement(
        self, task: Task, result: Result, tasks_in_round: int, unfinished: Iterable[Task]
    ) -> Refinement | None:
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
        additions = self._additions(trained)
        if self._without_room and not trained.own and not result.is_sure:
            # Its adapter will not be kept either, so it gets the training of all rounds at once.
            additions = [*self._longer_additions(task, trained, unfinished), *additions]
        with_training = self._more_training(
            task, trained, additions, seconds, after_training.effort
        )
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

    def _effort_before_training(self, task: Task, seconds: float) -> float:
        """Search as little as possible, unless the training that is to follow may never come."""
        if self._is_too_short_to_train(task, seconds):
            return self._effort_within(task, (1 - _FIRST_ANSWER_SHARE) * seconds, most=0.5)
        return 1 / self.plan.effort_parts

    def _effort_within(self, task: Task, seconds: float, most: float = 1) -> float:
        """Return the effort that fits into so many seconds, in whole parts and at least one."""
        full_search = self._search_seconds(task)
        effort = min(seconds / full_search, most) if full_search else most
        parts = max(math.floor(effort * self.plan.effort_parts), 1)
        return parts / self.plan.effort_parts

    def _is_too_short_to_train(self, task: Task, seconds: float) -> bool:
        return seconds < self.plan.least_training * self._part_seconds(task)

    def _more_training(
        self,
        task: Task,
        trained: TrainingRecord,
        additions: list[int],
        seconds: float,
        effort: float,
    ) -> Budget | None:
        """Choose the longest training that fits into `seconds`, together with the search after it.

        If none does, choose the shortest that is useful, provided that the run has time for it.
        """
        options = [self._training_option(task, trained, more) for more in additions]
        if not options or not self.config.train_share:
            return None
        most_training_seconds = self.config.train_share * seconds
        fitting = (
            option
            for option in options
            if option.seconds <= seconds and option.training_seconds <= most_training_seconds
        )
        chosen = next(fitting, options[-1])

        free_seconds = self.clock.left - _SEARCH_RESERVE * chosen.search_seconds
        if chosen.training_seconds > free_seconds:
            return None
        allowed_seconds = min(max(2 * chosen.training_seconds, seconds), free_seconds)
        job_seconds = max(seconds, chosen.seconds)
        budget = self._budget(job_seconds, effort + chosen.effort, chosen.total, is_answered=True)
        return replace(budget, train_deadline=self.clock.now() + allowed_seconds)

    def _additions(self, trained: TrainingRecord) -> list[int]:
        """List the amounts of training that one job may add, from the most to the least.

        A job may complete the configured training, or else double the training so far.
        """
        plan = self.plan
        most = max(plan.own_training - trained.own, trained.own)
        most = min(most, _missing(trained, self._most_training))
        worthwhile = trained.own // 2 if trained.is_kept else trained.own
        least = min(max(worthwhile, plan.least_training), most)
        return [*range(most, least, -plan.training_increment), least] if most else []

    def _longer_additions(
        self, task: Task, trained: TrainingRecord, unfinished: Iterable[Task]
    ) -> list[int]:
        """List the amounts beyond the configured training that every unfinished task could get."""
        plan = self.plan
        share = plan.training_cost(task) / sum(map(plan.training_cost, unfinished))
        seconds = self.clock.left * min(self.workers * share, 1)
        most = _missing(trained, self._most_training)
        amounts = range(most, plan.own_training, -plan.training_increment)
        return [n for n in amounts if self._training_option(task, trained, n).seconds <= seconds]

    def _training_option(self, task: Task, trained: TrainingRecord, more: int) -> TrainingOption:
        total = trained.own + more
        to_do = more if trained.is_kept else total
        # Until training has been measured, a unit of it counts as much as a part of the search.
        measured = self._training.seconds_for(self.plan.training_cost(task))
        unit_seconds = measured or self._part_seconds(task)
        effort = self._effort_after(total)
        search_seconds = self._search_seconds(task) * effort
        return TrainingOption(total, effort, unit_seconds * to_do, search_seconds)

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
            return self._budget(seconds, result.effort, trained.own, result.answered)
        wanted = min(2 * result.effort, 1) if result.effort < 1 else result.effort + 1
        effort = min(wanted, self.config.max_effort)
        if effort <= result.effort:
            return None
        return self._budget(seconds, effort, trained.own, is_answered=True)

    def _budget(
        self, seconds: float, effort: float, training: int | None, is_answered: bool = False
    ) -> Budget:
        now = self.clock.now()
        longest = max(_OVERRUN * seconds, self.clock.limit / 20)
        if not is_answered:  # then other tasks may have no answer either
            fair = seconds + _OVERRUN_SHARE * (self.clock.left - seconds)
            longest = min(longest, max(fair, _SHORTEST_JOB))
        return Budget(
            deadline=min(now + longest, self.clock.deadline),
            train_deadline=now + self.plan.task_share * seconds,
            effort=effort,
            training=training,
        )

    def _search_seconds(self, task: Task) -> float:
        return self._search.seconds_for(self.plan.search_cost(task))

    def _part_seconds(self, task: Task) -> float:
        return self._search_seconds(task) / self.plan.effort_parts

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
