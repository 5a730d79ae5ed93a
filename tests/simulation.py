"""The real schedule, budget and solver on a fake clock. Only the network's work is pretended."""

import heapq
import math
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from arckit import Candidate, Format, Pair, Result, Setup, Task, View
from arckit.candidates import Cost
from arckit.llm.solver import LanguageModelSolver
from arckit.neural.checkpoints import save_checkpoint
from arckit.run.budget import Clock, Pace
from arckit.run.schedule import Schedule, deal
from arckit.support.files import read_notes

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


class Pretender(LanguageModelSolver):
    def __init__(self, world):
        self.world, weights = world, SimpleNamespace(trainable={"weight": torch.zeros(1)})
        adapter = SimpleNamespace(model=weights, reset=lambda: None, train=self.pretend_training)
        adapter.loss_on = lambda task: 1
        model = SimpleNamespace(transformer=weights, format=Format(), adapter=lambda: adapter)
        super().__init__(Setup("", world.config, 0, world.folder), model)

    def pretend_training(self, tasks, checkpoint, budget, turns=None):
        train, world = self.config.train, self.world
        if not turns and checkpoint.exists():  # a finished joint training
            return [1] * read_notes(checkpoint)["steps"]
        step = train.batch_size * train.accumulation
        tokens = np.mean([min(task.size, train.max_tokens) for task in tasks])
        seconds = step * tokens * world.speeds[0] / 1000
        sequences = len(turns) if turns else len(tasks) * train.sequences
        steps = math.ceil(
            min(sequences / step, max(budget.train_deadline - world.now, 0) / seconds)
        )
        world.now += steps * seconds
        if not turns:
            save_checkpoint(checkpoint, {}, [], steps=steps)
        return [1] * steps

    def _infer(self, task, config, budget, previous):
        world, views = self.world, config.search.views
        searched = views - (len(previous.search_views) if previous and previous.complete else 0)
        needed = (searched + config.score.views) * task.size * world.speeds[1] / 1000
        world.now += (spent := min(needed, max(budget.deadline - world.now, 0)))
        found = dict.fromkeys(range(views), -1 if int(task.id) % 3 else 0)
        candidates, cost = [[Candidate([[1]], found)]], Cost(search=spent)
        return Result(
            task.id, candidates, [View()] * views, [], cost, budget.effort, spent == needed
        )
