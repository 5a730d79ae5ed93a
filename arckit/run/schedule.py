"""The schedule says which job comes next, and what becomes of one that fails.

Joint training comes first, then a first answer to each task from the cheapest, and then
refinements. Each job gets its budget from the `Pace`.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from arckit.candidates import Result, TrainingRecord
from arckit.run.budget import Pace, Urgency
from arckit.run.journal import DISCARDED, GAVE_UP, Incident
from arckit.run.messages import Cause, Failed, Job
from arckit.solver import Budget
from arckit.tasks.task import Task

# A death is seldom the job's fault and costs little. Most other causes will probably recur.
_STRIKES: dict[Cause, int] = {"died": 1, "hung": 2, "out of memory": 2}
_USUAL_STRIKES = 3
_MOST_STRIKES = 6
_INNOCENT_DEATHS = 3  # a job that dies more often is probably being killed for its memory
_RETRIES: dict[Cause, str] = {
    "out of memory": "retried smaller",
    "nan": "retried without the adapter",
    "out of time": "put behind the other tasks",
}


def deal(tasks: Sequence[Task], count: int) -> list[list[Task]]:
    """Deal the tasks into shards of about equal cost, each with its cheapest task first."""
    ordered = sorted(tasks, key=lambda task: task.size)
    return [ordered[shard::count] for shard in range(count)]


class Faults:
    """This counts the failures of each job or worker, by its name."""

    def __init__(self) -> None:
        self._causes: dict[str, list[Cause]] = defaultdict(list)
        self._untrainable: set[str] = set()

    def record(self, name: str, cause: Cause) -> bool:
        """Return whether to try again."""
        self._causes[name].append(cause)
        strikes = sum(_STRIKES.get(cause, _USUAL_STRIKES) for cause in self._causes[name])
        return strikes < _MOST_STRIKES

    def forgive(self, name: str, only: Cause | None = None) -> None:
        self._causes[name] = [cause for cause in self._causes[name] if only and cause != only]

    def give_up_training(self, name: str) -> None:
        self.forgive(name)
        self._untrainable.add(name)

    def adjust(self, name: str, budget: Budget) -> Budget:
        """Shrink the job, or drop its training, as far as its failures so far ask for that."""
        causes = self._causes.get(name, [])
        suspect_deaths = max(causes.count("died") - _INNOCENT_DEATHS, 0)
        memory_retries = causes.count("out of memory") + suspect_deaths
        adapt = budget.adapt and "nan" not in causes and name not in self._untrainable
        return replace(budget, memory_retries=memory_retries, adapt=adapt)


class Offer(NamedTuple):
    """A task that has a result offers itself for refinement."""

    task: Task
    shard: int
    urgency: Urgency


class Schedule:
    def __init__(self, shards: list[list[Task]], results: dict[str, Result], pace: Pace) -> None:
        self.shards = shards
        self.results = results
        self.pace = pace
        self.clock = pace.clock
        self.plan = pace.plan
        self.faults = Faults()
        self.running: list[Job] = []

        self._waiting = [deque(t for t in shard if t.id not in results) for shard in shards]
        self.waiting_cost = sum(self.plan.search_cost(t) for queue in self._waiting for t in queue)
        self._offers: dict[str, Offer] = {}
        self._finished_jobs: Counter[str] = Counter()  # by task id
        for shard, tasks in enumerate(shards):
            for task in tasks:
                self._offer(shard, task)

        with_work = {offer.shard for offer in self._offers.values()}
        with_work |= {shard for shard, queue in enumerate(self._waiting) if queue}
        self._untrained_shards = set() if self.plan.joint_share is None else with_work
        self._failed_shards: set[int] = set()  # their joint training is given up
        self._joint_budgets: dict[int, Budget] = {}

    @property
    def is_finished(self) -> bool:
        has_work = self.clock.left > 0 and (any(self._waiting) or self._offers)
        return not has_work and not self.running

    def take(self, loaded_shard: int | None) -> Job | None:
        """Return the next job for a worker that is ready for this shard, if one can start now."""
        if self.clock.left <= 0:
            return None
        job = (
            self._joint_training()
            or self._first_answer(loaded_shard)
            or self._refinement(loaded_shard)
        )
        if job is None:
            return None
        budget = replace(job.budget, adapt=job.shard not in self._failed_shards)
        job = replace(job, budget=self.faults.adjust(job.name, budget), latest=self.clock.deadline)
        self.running.append(job)
        return job

    def done(self, job: Job, result: Result | None) -> None:
        self.running.remove(job)
        if job.task is None or result is None:
            self._untrained_shards.discard(job.shard)
            return
        self.faults.forgive(job.name, only="out of time")
        self.pace.measure(job.task, job.previous, result)
        old = self.results.get(job.task.id)
        self.results[job.task.id] = self.pace.better(old, result)
        self._finished_jobs[job.task.id] += 1
        # A task with problems, or whose adapter is lost, waits for the next start.
        is_stuck = result.problems or (old and self.pace.has_less_training(result, old))
        if self.clock.is_limited and not is_stuck:
            self._offer(job.shard, job.task)

    def failed(self, job: Job, failure: Failed) -> Incident:
        """A failed job is tried again, tried smaller, tried without the adapter, or given up."""
        self.running.remove(job)
        if job.task is None:
            action = self._after_failed_training(job, failure.cause)
        else:
            action = self._after_failed_task(job, job.task, failure.cause)
        return Incident(job.name, failure.cause, failure.message, action)

    def _after_failed_training(self, job: Job, cause: Cause) -> str:
        if self.faults.record(job.name, cause) and cause != "nan":
            return _RETRIES.get(cause, "retried")
        self._untrained_shards.discard(job.shard)
        self._failed_shards.add(job.shard)
        return DISCARDED

    def _after_failed_task(self, job: Job, task: Task, cause: Cause) -> str:
        may_retry = self.faults.record(job.name, cause)
        action = _RETRIES.get(cause, "retried")
        trains = job.budget.adapt and (self.plan.required_training or self.plan.is_sequential)
        if cause == "nan" and _is_thorough(self.results.get(task.id)):
            return GAVE_UP  # a search without training could not improve on that answer
        if cause == "out of memory" and trains and not may_retry:
            self.faults.give_up_training(job.name)  # searching takes less memory than training
            action = _RETRIES["nan"]
        elif not may_retry:
            return GAVE_UP

        if cause == "out of time":  # from now on it gets only its part of the spare time
            self.results.setdefault(task.id, _unfinished(task, job.budget))
            self._finished_jobs[task.id] += 1
        if task.id in self.results:
            self._offer(job.shard, task)
        else:
            self._waiting[job.shard].appendleft(task)
            self.waiting_cost += self.plan.search_cost(task)
        return action

    def _joint_training(self) -> Job | None:
        free = self._untrained_shards - {job.shard for job in self.running}
        if not free:
            return None
        shard = min(free)
        # A retry gets what is left of the first try's time, or failures would starve the search.
        if shard not in self._joint_budgets:
            self._joint_budgets[shard] = self.pace.joint_training(len(self._untrained_shards))
        return Job(shard, None, self._joint_budgets[shard])

    def _first_answer(self, loaded_shard: int | None) -> Job | None:
        def priority(shard: int) -> tuple[bool, int]:
            """Changing shards loads another adapter, so a worker finishes its own first."""
            return shard != loaded_shard, -len(self._waiting[shard])

        shards = [s for s, queue in enumerate(self._waiting) if queue and self._is_open(s)]
        if not shards:
            return None
        shard = min(shards, key=priority)
        task = self._waiting[shard].popleft()
        budget = self.pace.first_answer(task, self.waiting_cost)
        self.waiting_cost -= self.plan.search_cost(task)
        return Job(shard, task, budget)

    def _refinement(self, loaded_shard: int | None) -> Job | None:
        def priority(offer: Offer) -> tuple[int, bool, float]:
            """Earlier rounds go first, then tasks whose adapter is loaded, then the most urgent."""
            needs_loading = self.plan.joint_share is not None and offer.shard != loaded_shard
            return offer.urgency.round, needs_loading, offer.urgency.place

        if any(self._waiting):
            return None
        offers = [offer for offer in self._offers.values() if self._is_open(offer.shard)]
        for task, shard, urgency in sorted(offers, key=priority):
            in_round = sum(other.urgency.round <= urgency.round for other in self._offers.values())
            unfinished = [offer.task for offer in self._offers.values()]
            del self._offers[task.id]
            refinement = self.pace.refinement(task, self.results[task.id], in_round, unfinished)
            if refinement:
                return Job(shard, task, refinement.budget, refinement.previous)
        return None

    def _offer(self, shard: int, task: Task) -> None:
        if task.id in self.results:
            urgency = self.pace.urgency(task, self.results[task.id], self._finished_jobs[task.id])
            if urgency:
                self._offers[task.id] = Offer(task, shard, urgency)

    def _is_open(self, shard: int) -> bool:
        if self.plan.is_sequential:
            return all(job.shard != shard for job in self.running)
        return shard not in self._untrained_shards


def _is_thorough(result: Result | None) -> bool:
    if result is None or not result.answered:
        return False
    return result.effort >= 1 or bool(result.learnt and result.learnt.total)


def _unfinished(task: Task, budget: Budget) -> Result:
    nothing = Result(task.id, [[] for _ in task.test], effort=budget.effort, complete=False)
    return replace(nothing, learnt=TrainingRecord())
