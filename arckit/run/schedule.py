"""Which job comes next, and what to do when one fails.

Joint training comes first, then an attempt at each task from the cheapest, then refinements.
`budget` decides which tasks are refined and what each job may spend.
A failed job is tried again, tried smaller, tried without the adapter, or given up.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from arckit.candidates import Result
from arckit.run.budget import Pace
from arckit.run.folder import Incident
from arckit.run.worker import Cause, Failed, Job
from arckit.solver import Budget
from arckit.tasks.task import Task

# A death is seldom the job's fault and costs little; any other cause, at 3, will most likely recur.
_STRIKES: dict[Cause, int] = {"died": 1, "hung": 2, "out of memory": 2}
_PATIENCE = 6


class Faults:
    """The failures of each subject so far."""

    def __init__(self) -> None:
        self._causes: dict[str, list[Cause]] = defaultdict(list)
        self._untrainable: set[str] = set()

    def record(self, subject: str, cause: Cause) -> bool:
        """Returns whether to try again."""
        self._causes[subject].append(cause)
        return sum(_STRIKES.get(cause, 3) for cause in self._causes[subject]) < _PATIENCE

    def forgive(self, subject: str) -> None:
        self._causes.pop(subject, None)

    def forgo_adapter(self, subject: str) -> None:
        self.forgive(subject)
        self._untrainable.add(subject)

    def adjust(self, subject: str, budget: Budget) -> Budget:
        """Only a cause that asks for it changes the work, so a killed job gives the same answer."""
        causes = self._causes.get(subject, [])
        # A job that dies again and again is probably being killed for its memory.
        halvings = causes.count("out of memory") + max(causes.count("died") - 3, 0)
        adapt = budget.adapt and "nan" not in causes and subject not in self._untrainable
        return replace(budget, memory_retries=halvings, adapt=adapt)


def deal(tasks: Sequence[Task], hands: int) -> list[list[Task]]:
    """Shards of about equal cost, each from its cheapest task to its dearest."""
    ordered = sorted(tasks, key=lambda task: task.size)
    return [ordered[hand::hands] for hand in range(hands)]


class Schedule:
    def __init__(self, shards: list[list[Task]], results: dict[str, Result], pace: Pace) -> None:
        self.results, self.pace, self.faults = results, pace, Faults()
        self.shards, self.running = shards, list[Job]()
        self._size = pace.plan.search_cost
        self._waiting = [deque(t for t in shard if t.id not in results) for shard in shards]
        self.waiting_size = sum(self._size(task) for queue in self._waiting for task in queue)
        self._refinable: dict[str, tuple[tuple[int, float], int, Task]] = {}  # urgency, shard
        self._rounds: Counter[str] = Counter()
        for index, shard in enumerate(shards):
            for task in shard:
                self._offer_refinement(index, task)
        needed = {shard for _, shard, _ in self._refinable.values()}
        needed |= {shard for shard, queue in enumerate(self._waiting) if queue}
        self._untrained = set() if pace.plan.joint_share is None else needed
        self._discarded: set[int] = set()
        self._training_budgets: dict[int, Budget] = {}

    @property
    def finished(self) -> bool:
        work = self.pace.clock.left > 0 and (any(self._waiting) or self._refinable)
        return not work and not self.running

    def take(self, own_shard: int | None) -> Job | None:
        """The next job for a worker that holds this shard's adapter, if one can start now."""
        if self.pace.clock.left <= 0:
            return None
        if job := self._training() or self._attempt(own_shard) or self._refinement(own_shard):
            budget = replace(job.budget, adapt=job.shard not in self._discarded)
            self.running.append(job := replace(job, budget=self.faults.adjust(_name(job), budget)))
        return job

    def done(self, job: Job, result: Result | None) -> Result | None:
        """Returns the result that the task has now."""
        self._stop(job)
        if job.task is None or result is None:
            self._untrained.discard(job.shard)
            return None
        self.pace.measure(job.task, job.previous, result)
        old, name = self.results.get(job.task.id), job.task.id
        self.results[name] = self.pace.better(old, result)
        self._rounds[name] += 1
        # A task with problems, or whose adapter is lost, waits for the next start.
        is_stuck = result.problems or (old and self.pace.is_weaker(old, result))
        if self.pace.limited and not is_stuck:
            self._offer_refinement(job.shard, job.task)
        return self.results[name]

    def failed(self, job: Job, failure: Failed) -> Incident:
        self._stop(job)
        again = self.faults.record(_name(job), failure.cause)
        if failure.cause == "nan" and job.previous and job.previous.answered:
            again = False  # the base model could not improve on it
        retries = {"out of memory": "retried smaller", "nan": "retried without the adapter"}
        action = retries.get(failure.cause, "retried") if again else "gave up"
        plan, is_memory = self.pace.plan, failure.cause == "out of memory"
        if (
            is_memory
            and not again
            and job.budget.adapt
            and (plan.required_training or plan.is_sequential)
        ):
            again, action = True, retries["nan"]  # searching takes less than training does
            self.faults.forgo_adapter(_name(job))
        if job.task is None:
            if failure.cause == "nan" or not again:
                self._untrained.discard(job.shard)
                self._discarded.add(job.shard)
                action = "discarded the adapter"
        elif again and job.previous:
            self._offer_refinement(job.shard, job.task)
        elif again:
            self._waiting[job.shard].appendleft(job.task)
            self.waiting_size += self._size(job.task)
        return Incident(_name(job), failure.cause, failure.message, action)

    def _training(self) -> Job | None:
        free = self._untrained - {job.shard for job in self.running}
        if not free:
            return None
        # A retry gets what is left of the first try's time, or failures would starve the search.
        budget = self.pace.training(len(self._untrained))
        return Job(min(free), None, self._training_budgets.setdefault(min(free), budget))

    def _attempt(self, own_shard: int | None) -> Job | None:
        shards = [s for s, queue in enumerate(self._waiting) if queue and self._is_open(s)]
        if not shards:
            return None
        # Changing shards means loading another adapter, so a worker finishes its own first.
        shard = max(shards, key=lambda s: (s == own_shard, len(self._waiting[s])))
        task = self._waiting[shard].popleft()
        budget = self.pace.attempt(task, self.waiting_size)
        self.waiting_size -= self._size(task)
        return Job(shard, task, budget)

    def _refinement(self, own_shard: int | None) -> Job | None:
        if any(self._waiting):
            return None
        while offers := [offer for offer in self._refinable.values() if self._is_open(offer[1])]:
            # Changing shards means loading another adapter, if they were trained jointly.
            is_free = self.pace.plan.joint_share is None
            (turn, _), shard, task = min(
                offers, key=lambda x: (x[0][0], not is_free and x[1] != own_shard, x[0][1])
            )
            rivals = sum(urgency[0] <= turn for urgency, *_ in self._refinable.values())
            del self._refinable[task.id]
            if work := self.pace.refinement(task, self.results[task.id], rivals):
                return Job(shard, task, *work)
        return None

    def _offer_refinement(self, shard: int, task: Task) -> None:
        result = self.results.get(task.id)
        if urgency := result and self.pace.urgency(task, result, self._rounds[task.id]):
            self._refinable[task.id] = urgency, shard, task

    def _is_open(self, shard: int) -> bool:
        if self.pace.plan.is_sequential:  # each task needs the weights that the last one left
            return all(job.shard != shard for job in self.running)
        return shard not in self._untrained

    def _stop(self, job: Job) -> None:
        self.running = [other for other in self.running if other is not job]


def _name(job: Job) -> str:
    return f"task {job.task.id}" if job.task else f"training {job.shard}"
