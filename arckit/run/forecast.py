"""What a whole run would do, from the speeds of a short trial.

The real schedule runs on a fake clock. Every task is taken to stay in doubt, as hidden ones do.
"""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np

from arckit.augmentations import View
from arckit.candidates import Candidate, Cost, Result, TrainingRecord
from arckit.config import Config
from arckit.run.budget import Clock, Pace
from arckit.run.measurements import speed
from arckit.run.report import Run
from arckit.run.schedule import Schedule, deal
from arckit.run.solvers import describe_solver
from arckit.run.worker import Job
from arckit.tasks.task import Task


@dataclass
class Forecast:
    trial: Run
    config: Config
    limit: float
    workers: int
    now: float = 0  # seconds since the start; at first, those that pass before a worker starts
    steps: float = field(default=0, init=False)

    def __post_init__(self) -> None:
        report, self.plan = self.trial.report, describe_solver(self.config).plan(self.config)
        self.now += max((entry["load_seconds"] for entry in report["measurements"]), default=0)
        self._token = 1 / (speed(report["measurements"], "training") or math.inf)
        self._own: dict[str, int] = {}  # the sequences in each task's kept adapter
        timed = (r for r in self.trial.results.values() if r.effort)
        self._timed = sorted((self.trial.tasks[r.task_id].size, r.task_id) for r in timed)

    def on(self, tasks: Sequence[Task]) -> dict[str, Any]:
        """A forecast can be run once."""
        shards = deal(tasks, min(self.workers, len(tasks)))
        pace = Pace(self.config, Clock(0, self.limit, lambda: self.now), len(shards))
        schedule, order = Schedule(shards, {}, pace), count()
        idle: list[int | None] = [None] * len(shards)  # the shard that each worker had last
        working: list[tuple[float, int, Job, Result | None]] = []
        while not schedule.finished:
            while idle and (job := schedule.take(idle[-1])):
                result = self._solve(job, job.task) if job.task else None
                seconds = result.cost.seconds if result else self._train(job, shards[job.shard])
                heapq.heappush(working, (self.now + seconds, next(order), job, result))
                idle.pop()
            if working:
                self.now, _, job, result = heapq.heappop(working)
                schedule.done(job, result)
                idle.append(job.shard)
        reached = [result for result in schedule.results.values() if result.answered]
        return {
            "tasks": len(tasks),
            "tasks reached": len(reached),
            "training steps": round(self.steps) if self._token else "not measured",
            "views a task": fmean([r.effort * self.plan.effort_parts for r in reached] or [0]),
            "hours used": self.now / 3600,
        }

    def _train(self, job: Job, tasks: Sequence[Task], sequences: int = 0) -> float:
        """The seconds. A solver that does not count tokens is taken to use all that it may."""
        allowed = max(job.budget.train_deadline - self.now, 0)
        sequences = sequences or self.plan.shared_training
        if not sequences:
            return allowed if math.isfinite(allowed) else 0
        needed = sequences * sum(map(self._length, tasks)) * self._token
        self.steps += (
            sequences
            * len(tasks)
            / self.plan.training_increment
            * min(allowed / (needed or 1e-9), 1)
        )
        return min(needed, allowed)

    def _solve(self, job: Job, task: Task) -> Result:
        budget, old, cost = job.budget, job.previous, Cost()
        had = self._own.get(task.id, 0)
        wanted = self.plan.required_training if budget.training is None else budget.training
        own = self._own[task.id] = max(wanted, had)
        if more := own - had:
            cost.train, cost.counts["training_sequences"] = self._train(job, [task], more), more
        elif self.plan.task_share and not old and budget.training != 0:
            cost.train = self._train(job, [task])
        cost.search = self._measured(task, "search") * (budget.effort - (old.effort if old else 0))
        cost.score = self._measured(task, "score") * min(budget.effort, 1)
        is_whole = cost.seconds <= budget.deadline - self.now
        if not is_whole:
            cost = Cost(search=max(budget.deadline - self.now, 0))
        # A solver that calls no model has nothing to gain from another turn.
        found = {0: -math.inf if self.trial.report["model_calls"] else 0}
        candidates = [[Candidate(task.test[0].input, found)] * is_whole]
        return Result(
            task.id,
            candidates,
            [View()],
            [],
            cost,
            budget.effort,
            is_whole,
            learnt=TrainingRecord(own=own),
        )

    def _measured(self, task: Task, stage: str) -> float:
        """Seconds at an effort of 1, between those of the trial's tasks of the nearest sizes."""
        sizes, rates = [], []
        for size, name in self._timed:
            result = self.trial.results[name]
            # A task's own training comes after a first answer under one view.
            effort = result.effort + bool(self.plan.required_training) / self.plan.effort_parts
            sizes.append(size)
            rates.append(getattr(result.cost, stage) / effort / size)
        return task.size * float(np.interp(task.size, sizes, rates))

    def _length(self, task: Task) -> int:
        """Of a training sequence, which has as many demonstrations as fit."""
        length = 0
        for pair in task.train:
            tokens = sum(grid.size + len(grid) + 2 for grid in pair.grids)
            length += tokens if length + tokens <= self.config.train.max_tokens else 0
        return length
