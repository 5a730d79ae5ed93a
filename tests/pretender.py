"""The real solver on a pretended model, whose work only advances a simulated clock.

The `world` has the clock `now`, and `config`, `folder`, `has_room` and `speeds`. The speeds are the
milliseconds that a token takes in training and in a prompt.
"""

import math
from dataclasses import replace
from statistics import fmean

import torch

from arckit import Candidate, Format, Result, Setup, View
from arckit.candidates import Cost
from arckit.llm.solver import LanguageModelSolver
from arckit.neural.checkpoints import save_checkpoint
from arckit.support.files import read_notes
from arckit.tasks.task import Task


class Pretender(LanguageModelSolver):
    def __init__(self, world):
        super().__init__(Setup("", world.config, 0, world.folder), PretendedModel(world))
        self.adapters.has_room = lambda path: world.has_room

    def views(self, task, count, purpose):
        return [View()] * count


class PretendedModel:
    """It is sure of its answer to each task whose id is a multiple of three."""

    format = Format()

    def __init__(self, world):
        self.world = world
        self.trainable = {"weight": torch.zeros(1)}
        self.steps = []

    def describe(self):
        return {}

    def add_adapter(self):
        pass

    def reset(self, weights=None):
        pass

    def can_train_on(self, task):
        return True

    def demonstration_loss(self, task):
        return 1

    def finetune(self, tasks, *, deadline, checkpoint, sequences=None, **options):
        is_joint = sequences is None
        if is_joint and checkpoint.exists():
            return [1] * read_notes(checkpoint)["steps"]
        train = self.world.config.train
        tasks = [tasks] if isinstance(tasks, Task) else tasks
        tokens = fmean(min(task.size, train.max_tokens) for task in tasks)
        step_seconds = train.step_size * tokens * self.world.speeds[0] / 1000
        count = len(tasks) * train.sequences if is_joint else len(sequences)
        affordable = max(deadline - self.world.now, 0) / step_seconds
        steps = math.ceil(min(count / train.step_size, affordable))
        self.world.now += steps * step_seconds
        if is_joint:
            save_checkpoint(checkpoint, {}, [], steps=steps)
        return [1] * steps

    def search(self, task, views, min_probability, *, previous, deadline, **options):
        searched = len(previous.search_views) if previous and previous.complete else 0
        seconds, complete = self._feed_prompts(task, len(views) - searched, deadline)
        found = dict.fromkeys(range(len(views)), -1 if int(task.id) % 3 else 0)
        candidates = [[Candidate([[1]], found)]]
        return Result(task.id, candidates, views, cost=Cost(search=seconds), complete=complete)

    def score(self, task, result, views, *, deadline, **options):
        seconds, complete = self._feed_prompts(task, len(views), deadline)
        cost = result.cost + Cost(score=seconds)
        return replace(result, cost=cost, complete=result.complete and complete)

    def _feed_prompts(self, task, count, deadline):
        needed = count * task.size * self.world.speeds[1] / 1000
        seconds = min(needed, max(deadline - self.world.now, 0))
        self.world.now += seconds
        return seconds, seconds == needed
