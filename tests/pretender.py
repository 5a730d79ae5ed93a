"""The real solver on a pretended model, whose work only advances a simulated clock."""

import math
from types import SimpleNamespace

import numpy as np
import torch

from arckit import Candidate, Format, Result, Setup, View
from arckit.candidates import Cost
from arckit.llm.solver import LanguageModelSolver
from arckit.neural.checkpoints import save_checkpoint
from arckit.support.files import read_notes


class Pretender(LanguageModelSolver):
    def __init__(self, world):
        self.world, weights = world, SimpleNamespace(trainable={"weight": torch.zeros(1)})
        adapter = SimpleNamespace(model=weights, reset=lambda: None, train=self.pretend_training)
        adapter.loss_on = lambda task: 1
        model = SimpleNamespace(transformer=weights, format=Format(), adapter=lambda: adapter)
        super().__init__(Setup("", world.config, 0, world.folder), model)

    def describe(self):
        return {}

    def measure(self):
        return {}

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
