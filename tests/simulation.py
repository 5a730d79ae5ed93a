"""The real supervisor, schedule, budget and solver on a simulated clock, with a pretended model."""

import math
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
from pretender import Pretender

from arckit import Pair, Setup, Task
from arckit.run.budget import Pace
from arckit.run.clock import Clock
from arckit.run.messages import Began, Done, Failed
from arckit.run.schedule import Schedule, deal
from arckit.run.simulation import SimulatedPool
from arckit.run.solvers import describe_solver
from arckit.run.supervisor import Supervisor

# Milliseconds a token in training and in a prompt. `test_dry_run` holds them to the dry run's.
SPEEDS = {("architects-plus", "T4"): (2.4, 0.9), ("nvarc-2025", "L4"): (1.0, 0.35)}


def pace_of(config, clock, workers=1):
    return Pace(describe_solver(config).plan(config), config.run, clock, workers)


def sized_tasks(number):
    """With grids of about the competition's sizes. A third of them are easy."""
    sides = np.random.default_rng(0).triangular(4, 15, 30, number).astype(int)
    pairs = (Pair(*np.zeros((2, side, side), np.int8)) for side in sides)
    return [Task(str(n), (pair,) * 3, (Pair(pair.input),)) for n, pair in enumerate(pairs)]


@dataclass
class Simulation:
    """Each call of `run` is one start of the same command. A solver works by adding to `now`."""

    tasks: list
    config: object
    speeds: tuple
    folder: object
    workers: int = 1
    room: float = math.inf  # the disk takes so many adapters of single tasks
    results: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # each job on a task, and the result it left
    now: float = 0
    make_solver: object = Pretender

    def __call__(self):
        return self.now

    @property
    def has_room(self):
        return math.isinf(self.room) or len(list(self.folder.glob("adapter-*"))) < self.room

    def run(self, limit):
        """Return the seconds that the workers were busy, on average."""
        self.now, busy, jobs = 0, [], {}
        description = describe_solver(self.config)
        shards = deal(self.tasks, self.workers)
        pace = pace_of(self.config, Clock(0, limit, self), self.workers)
        pool = SimulatedPool(shards, self, lambda setup: self.make_solver(self))
        supervisor = Supervisor(
            Setup("", self.config), description, Schedule(shards, self.results, pace), pool
        )

        def on_message(worker, message):
            if isinstance(message, Began):
                jobs[worker] = supervisor.workers[worker].job
            if isinstance(message, Done):
                busy.append(message.seconds)
            if isinstance(message, Done) and message.result:
                self.history.append((jobs[worker], self.results[message.result.task_id]))
            assert not isinstance(message, Failed), message

        supervisor.on_message = on_message
        with patch("arckit.candidates.perf_counter", self):
            supervisor.run()
        self.incidents = supervisor.journal.incidents
        return sum(busy) / self.workers
