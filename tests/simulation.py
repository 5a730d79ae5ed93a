"""The real schedule, budget and solver on a fake clock. Only the network's work is pretended."""

import heapq
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from unittest.mock import patch

import numpy as np
from pretender import Pretender

from arckit import Pair, Task
from arckit.run.budget import Clock, Pace
from arckit.run.schedule import Schedule, deal

# Milliseconds a token in training and in a prompt. `test_dry_run` holds them to the dry run's.
SPEEDS = {("architects-plus", "T4"): (2.4, 0.9), ("nvarc-2025", "L4"): (1.0, 0.35)}


def sized_tasks(number):
    """With grids of about the competition's sizes. A third of them are easy."""
    sides = np.random.default_rng(0).triangular(4, 15, 30, number).astype(int)
    pairs = (Pair(*np.zeros((2, side, side), np.int8)) for side in sides)
    return [Task(str(n), (pair,) * 3, (Pair(pair.input),)) for n, pair in enumerate(pairs)]


@dataclass
class Simulation:
    """Each call of `run` is one start of the same command."""

    tasks: list
    config: object
    speeds: tuple
    folder: object
    workers: int = 1
    has_room: bool = True
    results: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # each job on a task, and the result it left
    now: float = 0

    def run(self, limit):
        """Returns the seconds that the workers were busy, on average."""
        self.now, busy = 0, 0
        with ExitStack() as stack:
            for name, fake in {
                "arckit.candidates.perf_counter": lambda: self.now,
                "arckit.llm.solver.has_room": lambda *_: self.has_room,
            }.items():
                stack.enter_context(patch(name, fake))
            shards, pace = (
                deal(self.tasks, self.workers),
                Pace(self.config, Clock(0, limit, lambda: self.now), self.workers),
            )
            schedule, order = Schedule(shards, self.results, pace), count()
            idle, working = {Pretender(self): None for _ in shards}, []
            while not schedule.finished:
                for solver, shard in list(idle.items()):
                    if job := schedule.take(shard):
                        began = self.now
                        solver.prepare(shards[job.shard], job.budget)
                        result = job.task and solver.solve(job.task, job.budget, job.previous)
                        heapq.heappush(working, (self.now, next(order), solver, job, result))
                        busy, self.now = busy + self.now - began, began
                        del idle[solver]
                if working:
                    self.now, _, solver, job, result = heapq.heappop(working)
                    idle[solver] = job.shard
                    if kept := schedule.done(job, result):
                        self.history.append((job, kept))
        return busy / self.workers
