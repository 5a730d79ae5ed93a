"""The solver: fine-tune on all of a worker's tasks, overfit a copy to each, and let it vote."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from arckit.candidates import Cost, Result, candidate_for
from arckit.config import StageConfig
from arckit.hrm.data import Variant, finetuning_tasks, training_tasks
from arckit.hrm.description import find_weights
from arckit.hrm.model import Hrm
from arckit.hrm.training import ADVICE, Training
from arckit.neural.checkpoints import checkpoint_in
from arckit.ranking import rank_all
from arckit.solver import Budget, Setup
from arckit.support.errors import if_out_of_memory
from arckit.support.files import discard
from arckit.tasks.task import Grid, Task

_LOG_SECONDS = 10


class HrmSolver:
    def __init__(self, setup: Setup) -> None:
        self.start, self.config, self.seed = find_weights(setup.model), setup.config, setup.seed
        self.checkpoints, self.on_progress = setup.checkpoints, setup.on_progress
        self.model = Hrm(self.config, self.seed, self.start)
        self._training_tasks = training_tasks(self.config)
        self._shard: list[str] = []  # that the model has been fine-tuned on
        self._logged_at = self._example_seconds = 0.0

    def describe(self) -> dict[str, Any]:
        dtype = str(self.model.dtype).removeprefix("torch.")
        return {"backend": "hrm", "dtype": dtype, "device": self.model.device.type}

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        if (shard := [task.id for task in tasks]) == self._shard:
            return []
        if self._shard:
            self.model = Hrm(self.config, self.seed, self.start)
        self._shard, checkpoint = shard, checkpoint_in(self.checkpoints, "finetune", tasks)
        mix = finetuning_tasks(tasks, self._training_tasks)
        return self._train(self.model, mix, self.config.hrm.finetune, checkpoint, budget)

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        if misfit := self.model.canvas.misfit(task, self.config):
            return Result(task.id, [[] for _ in task.test], problems=[misfit])
        if previous and len(previous.search_views) == len(self.model.variants(task)):
            return replace(previous, cost=Cost(), effort=budget.effort)
        cost, model = Cost(), self.model.only(task)
        checkpoint = checkpoint_in(self.checkpoints, "overfit", [task])
        if checkpoint and not budget.adapt:  # it went NaN
            discard(checkpoint)
        with cost.timing("train"):
            losses = self._train(model, [task], self.config.hrm.overfit, checkpoint, budget)
        cost.counts["overfitting_steps"] = len(losses)
        with cost.timing("search"):
            result = vote(model, task, budget, previous, partial(self.on_progress, "voting", None))
        result.cost += cost
        if checkpoint:  # a model for each task would fill the disk
            discard(checkpoint)
        return result

    def _train(
        self, model: Hrm, tasks: list[Task], stage: StageConfig, path: Path | None, budget: Budget
    ) -> list[float]:
        """After a failure it still loads the last checkpoint: an untrained HRM is of no use."""
        train = self.config.train
        at_once = max((train.at_once or stage.batch_size) >> budget.memory_retries, 1)
        model.config = replace(self.config, train=replace(train, at_once=at_once))
        training = Training(model, tasks, stage, path)
        training.is_temporary = model is not self.model
        began, done = time.time(), len(training.losses)
        # One step too many for each task would leave the last tasks without a vote.
        fits = began + stage.batch_size * self._example_seconds < budget.train_deadline
        if train.enabled and budget.adapt and fits:
            training.run(deadline=budget.train_deadline, on_pass=self._on_pass)
        if examples := stage.batch_size * (len(training.losses) - done):
            self._example_seconds = (time.time() - began) / examples
        return training.losses

    def _on_pass(self, training: Training) -> None:
        note = f"training {training.progress:.0%}, {training.note}"
        self.on_progress(note, training.progress)
        if time.time() >= self._logged_at + _LOG_SECONDS:
            self._logged_at = time.time()
            logging.getLogger(__name__).info(note)


@torch.no_grad()
@if_out_of_memory(ADVICE)
def vote(
    model: Hrm,
    task: Task,
    budget: Budget = Budget(),
    previous: Result | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> Result:
    """A vote is saved with the model's own belief in it: the log-probability of halting."""
    config, effort, deadline = model.config, budget.effort, budget.deadline
    result = Result(task.id, [[] for _ in task.test], effort=effort)
    variants = model.variants(task)[: max(round(effort * config.hrm.variants), 1)]
    if previous:
        result = replace(deepcopy(previous), cost=Cost(), effort=effort)
    at_once = config.train.at_once or config.hrm.finetune.batch_size
    size = 1 if math.isfinite(deadline) else at_once  # one variant tells how many there is time for
    while (first := len(result.search_views)) < len(variants):
        if size < 1:  # fewer votes are still an answer
            result.effort = first / config.hrm.variants
            break
        began, batch = time.time(), variants[first : first + size]
        result.search_views += [variant.view for variant in batch]
        for pair, rivals in zip(task.test, result.candidates, strict=True):
            answers = _ask(model, pair.input, batch, on_progress)
            for index, (grid, belief) in enumerate(answers, first):
                if grid is not None and max(grid.shape) <= task.max_side:
                    candidate_for(variants[index].view.undo(grid), rivals).found[index] = belief
            result.cost.model_calls += config.hrm.recursions
            result.cost.tokens += config.hrm.recursions * len(batch) * len(model.canvas)
        now = time.time()
        size = int(min(at_once, len(batch) * (deadline - now) / max(now - began, 1e-6)))
    return rank_all(result, config.score.rule, task)


def _ask(
    model: Hrm, question: Grid, variants: Sequence[Variant], on_progress: Callable[[], None]
) -> Iterator[tuple[Grid | None, float]]:
    canvases = [model.canvas.encode(variant.view.apply(question)) for variant in variants]
    tokens = torch.tensor(np.stack(canvases), device=model.device)
    states, embeddings = model.network.fresh(tokens), model.table[[v.id for v in variants]]
    for _ in range(model.config.hrm.recursions):
        states, logits, halt, _ = model.step(states, tokens, embeddings)
        on_progress()
    if not halt.isfinite().all():
        raise FloatingPointError("the model's output is NaN")
    grids = map(model.canvas.decode, logits.argmax(-1).cpu().numpy())
    return zip(grids, logsigmoid(halt).tolist(), strict=True)
