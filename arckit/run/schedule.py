"""Which job comes next: joint training, an attempt at each task from the cheapest, refinements."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from arckit.answers.candidate import Result
from arckit.answers.solver import Budget
from arckit.run.faults import Faults, Incident
from arckit.run.messages import Failed, Job
from arckit.run.pace import Pace
from arckit.tasks.task import Task

_SURE = 0.1  # with less doubt than this, more views would change nothing


def deal(tasks: Sequence[Task], hands: int) -> list[list[Task]]:
    """Shares of about equal cost, each from its cheapest task to its dearest."""
    ordered = sorted(tasks, key=lambda task: task.size)
    return [ordered[hand::hands] for hand in range(hands)]


class Schedule:
    def __init__(
        self, shares: Sequence[Sequence[Task]], results: Mapping[str, Result], pace: Pace
    ) -> None:
        self.results, self.pace, self.faults = results, pace, Faults()
        self.running: list[Job] = []
        self._size = pace.plan.size
        self._waiting = [deque(t for t in share if t.id not in results) for share in shares]
        self.waiting_size = sum(self._size(task) for queue in self._waiting for task in queue)
        self._refinable: dict[str, tuple[float, int, Task]] = {}  # urgency, share, task
        self._rounds: Counter[str] = Counter()
        for index, share in enumerate(shares):
            for task in share:
                self._offer_refinement(index, task)
        needed = {share for _, share, _ in self._refinable.values()}
        needed |= {share for share, queue in enumerate(self._waiting) if queue}
        self._untrained = set() if pace.plan.joint is None else needed
        self._discarded: set[int] = set()
        self._training_budgets: dict[int, Budget] = {}

    @property
    def finished(self) -> bool:
        work = self.pace.clock.left > 0 and (any(self._waiting) or self._refinable)
        return not work and not self.running

    def take(self, own_share: int | None) -> Job | None:
        """The next job for a worker that holds this share's adapter, if one can start now."""
        if self.pace.clock.left <= 0:
            return None
        if job := self._training() or self._attempt(own_share) or self._refinement(own_share):
            budget = replace(job.budget, adapt=job.share not in self._discarded)
            self.running.append(job := replace(job, budget=self.faults.adjust(_name(job), budget)))
        return job

    def done(self, job: Job, result: Result | None) -> None:
        """Call it once `results` is up to date."""
        self._stop(job)
        if job.task is None or result is None:
            self._untrained.discard(job.share)
            return
        earlier = job.previous.effort if job.previous and job.previous.complete else 0
        self.pace.measure(job.task, result, result.effort - earlier)
        self._rounds[job.task.id] += 1
        if self.pace.limited and not result.problems:  # those wait for the next start
            self._offer_refinement(job.share, job.task)

    def failed(self, job: Job, failure: Failed) -> Incident:
        self._stop(job)
        again = self.faults.record(_name(job), failure.cause)
        if failure.cause == "nan" and job.previous and job.previous.answered:
            again = False  # the base model would overrule the adapter's answers
        retries = {"out of memory": "retried smaller", "nan": "retried without the adapter"}
        action = retries.get(failure.cause, "retried") if again else "gave up"
        if job.task is None:
            if failure.cause == "nan" or not again:
                self._untrained.discard(job.share)
                self._discarded.add(job.share)
                action = "discarded the adapter"
        elif again and job.previous:
            self._offer_refinement(job.share, job.task)
        elif again:
            self._waiting[job.share].appendleft(job.task)
            self.waiting_size += self._size(job.task)
        return Incident(_name(job), failure.cause, failure.message, action)

    def _training(self) -> Job | None:
        free = self._untrained - {job.share for job in self.running}
        if not free:
            return None
        # A retry gets what is left of the first try's time, or failures would starve the search.
        budget = self.pace.training(len(self._untrained))
        return Job(min(free), None, self._training_budgets.setdefault(min(free), budget))

    def _attempt(self, own_share: int | None) -> Job | None:
        shares = [s for s, queue in enumerate(self._waiting) if queue and self._is_open(s)]
        if not shares:
            return None
        # Changing shares means loading another adapter, so a worker finishes its own first.
        share = max(shares, key=lambda s: (s == own_share, len(self._waiting[s])))
        task = self._waiting[share].popleft()
        budget = self.pace.attempt(task, self.waiting_size)
        self.waiting_size -= self._size(task)
        return Job(share, task, budget)

    def _refinement(self, own_share: int | None) -> Job | None:
        if any(self._waiting):
            return None
        offers = [offer for offer in self._refinable.values() if self._is_open(offer[1])]
        if not offers:
            return None
        _, share, task = max(offers, key=lambda offer: offer[0] * (1 + (offer[1] == own_share)))
        previous = self.results[task.id]
        budget = self.pace.refinement(previous, len(self._refinable))
        del self._refinable[task.id]
        return Job(share, task, budget, previous)

    def _offer_refinement(self, share: int, task: Task) -> None:
        if not (result := self.results.get(task.id)):
            return
        owed = result.effort < 1 or not result.complete
        useful = result.doubt > _SURE and result.effort < self.pace.config.run.max_effort
        if owed or (useful and self.pace.limited):
            spent = result.effort * (1 + self._rounds[task.id])
            self._refinable[task.id] = result.doubt / spent, share, task

    def _is_open(self, share: int) -> bool:
        if self.pace.plan.is_sequential:  # each task needs the weights that the last one left
            return all(job.share != share for job in self.running)
        return share not in self._untrained

    def _stop(self, job: Job) -> None:
        self.running = [other for other in self.running if other is not job]


def _name(job: Job) -> str:
    return f"task {job.task.id}" if job.task else f"training {job.share}"
