"""The solver fine-tunes on all of a worker's tasks, overfits a copy to each, and lets it vote."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from arckit.candidates import Cost, Result
from arckit.hrm.data import finetuning_tasks, training_tasks
from arckit.hrm.description import find_weights
from arckit.hrm.model import Hrm
from arckit.hrm.training import Training
from arckit.hrm.voting import vote
from arckit.neural.checkpoints import checkpoint_in
from arckit.solver import Budget, Setup
from arckit.support.files import discard
from arckit.tasks.task import Task

_LOG_SECONDS = 10
_UNTRAINED = (
    "the HRM took no training step on the task, so its answer is a guess; "
    "see train.enabled, hrm.finetune.steps, hrm.overfit.steps and the time limit"
)


class HrmSolver:
    def __init__(self, setup: Setup) -> None:
        self.config = setup.config
        self.seed = setup.seed
        self.checkpoints = setup.checkpoints
        self.on_progress = setup.on_progress
        self.start = find_weights(setup.model)
        self.model = Hrm(self.config, self.seed, self.start)
        self._training_tasks = training_tasks(self.config)
        self._shard: Sequence[Task] = ()  # the model's fine-tuning was begun on these
        self._is_half_trained = False  # that fine-tuning raised
        self._seconds_per_example = 0.0
        self._logged_at = 0.0

    def describe(self) -> dict[str, Any]:
        dtype = str(self.model.dtype).removeprefix("torch.")
        return {"backend": "hrm", "dtype": dtype, "device": self.model.device.type}

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        is_same_shard = [task.id for task in tasks] == [task.id for task in self._shard]
        if is_same_shard and not self._is_half_trained:
            return []
        if self._shard:
            self.model = Hrm(self.config, self.seed, self.start)
        self._is_half_trained = True
        self._shard = list(tasks)
        checkpoint = checkpoint_in(self.checkpoints, "finetune", tasks)
        mix = finetuning_tasks(tasks, self._training_tasks)
        losses = self._train(self.model, mix, checkpoint, budget, overfits=False)
        self._is_half_trained = False
        return losses

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        if self._is_half_trained:
            self.prepare(self._shard, budget)
        misfit = self.model.canvas.misfit(task, self.config)
        if misfit:
            return Result(task.id, [[] for _ in task.test], problems=[misfit])
        if previous and len(previous.search_views) == len(self.model.variants(task)):
            return replace(previous, cost=Cost(), effort=budget.effort)

        model = self.model.only(task)
        checkpoint = checkpoint_in(self.checkpoints, "overfit", [task])
        if checkpoint and not budget.adapt:  # the overfitting went NaN
            discard(checkpoint)
        cost = Cost()
        with cost.timing("train"):
            losses = self._train(model, [task], checkpoint, budget, overfits=True)
        cost.counts["overfitting_steps"] = len(losses)
        with cost.timing("search"):
            result = vote(model, task, budget, previous, partial(self.on_progress, "voting", None))
        result.cost += cost
        if checkpoint:  # a model for each task would fill the disk
            discard(checkpoint)

        # A task's embeddings stay zero until a step of any stage takes one of its pairs.
        is_trained = losses or model.table.any()
        if not is_trained and _UNTRAINED not in result.warnings:
            result.warnings.append(_UNTRAINED)
        return result

    def _train(
        self, model: Hrm, tasks: list[Task], checkpoint: Path | None, budget: Budget, overfits: bool
    ) -> list[float]:
        """Train for one stage, and return its losses.

        If the budget allows no training, the checkpoint is still loaded, since an untrained HRM
        is of no use.
        """
        stage = self.config.hrm.overfit if overfits else self.config.hrm.finetune
        train = self.config.train
        at_once = (train.at_once or stage.batch_size) // 2**budget.memory_retries
        model.config = replace(self.config, train=replace(train, at_once=max(at_once, 1)))
        training = Training(model, tasks, stage, checkpoint)
        training.is_temporary = overfits

        began = time.time()
        steps_before = len(training.losses)
        # One step too many for each task would leave the last tasks without a vote.
        end_of_first_step = began + stage.batch_size * self._seconds_per_example
        if train.enabled and budget.adapt and end_of_first_step < budget.train_deadline:
            training.run(deadline=budget.train_deadline, on_pass=self._report_progress)
        examples = stage.batch_size * (len(training.losses) - steps_before)
        if examples:
            self._seconds_per_example = (time.time() - began) / examples
        return training.losses

    def _report_progress(self, training: Training) -> None:
        note = f"training {training.progress:.0%}, {training.note}"
        self.on_progress(note, training.progress)
        if time.time() >= self._logged_at + _LOG_SECONDS:
            self._logged_at = time.time()
            logging.getLogger(__name__).info(note)
