"""The solver: fine-tune on all of a worker's tasks, overfit a copy to each, and let it vote."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arckit.answers.candidate import Cost, Result
from arckit.answers.solver import Budget, Pulse
from arckit.config import Config, StageConfig
from arckit.hrm.data import finetuning_tasks, training_tasks
from arckit.hrm.model import Model
from arckit.hrm.training import Training
from arckit.hrm.voting import vote
from arckit.neural.checkpoint import DamagedCheckpoint, checkpoint_in, discard
from arckit.tasks.task import Task

_LOG_SECONDS = 10


class HrmSolver:
    def __init__(
        self,
        start: Path | None,
        config: Config,
        seed: int = 0,
        checkpoints: Path | None = None,
        pulse: Pulse = lambda note, share: None,
    ) -> None:
        self.start, self.config, self.seed = start, config, seed
        self.checkpoints, self.pulse = checkpoints, pulse
        self.model = Model(config, seed, start)
        self._training_tasks = training_tasks(config)
        self._share: Sequence[Task] | None = None  # that the model has been fine-tuned on
        self._logged_at = self._example_seconds = 0.0

    def describe(self) -> dict[str, Any]:
        dtype = str(self.model.dtype).removeprefix("torch.")
        return {"backend": "hrm", "dtype": dtype, "device": self.model.device.type}

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        if tasks is self._share:
            return []
        if self._share is not None:
            self.model = Model(self.config, self.seed, self.start)
        self._share, checkpoint = tasks, checkpoint_in(self.checkpoints, "finetune", tasks)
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
            checkpoint.unlink(missing_ok=True)
        with cost.timing("train"):
            losses = self._train(model, [task], self.config.hrm.overfit, checkpoint, budget)
        cost.counts["overfitting_steps"] = len(losses)
        with cost.timing("search"):
            result = vote(model, task, budget.effort, previous, budget.deadline, self._on_vote)
        result.cost += cost
        if checkpoint:  # a model for each task would fill the disk
            checkpoint.unlink(missing_ok=True)
        return result

    def _train(
        self,
        model: Model,
        tasks: Sequence[Task],
        stage: StageConfig,
        checkpoint: Path | None,
        budget: Budget,
    ) -> list[float]:
        """After a failure it still loads the last checkpoint: an untrained HRM is of no use."""
        train = self.config.train
        at_once = max((train.at_once or stage.batch_size) >> budget.halvings, 1)
        model.config = replace(self.config, train=replace(train, at_once=at_once))
        try:
            training = Training(model, tasks, stage, checkpoint)
        except DamagedCheckpoint as error:
            assert checkpoint
            discard(checkpoint, error)
            training = Training(model, tasks, stage, checkpoint)
        began, done = time.time(), len(training.losses)
        # One step too many for each task would leave the last tasks without a vote.
        fits = began + stage.batch_size * self._example_seconds < budget.train_deadline
        if train.enabled and budget.adapt and fits:
            training.run(deadline=budget.train_deadline, on_pass=self._on_pass)
        if examples := stage.batch_size * (len(training.losses) - done):
            self._example_seconds = (time.time() - began) / examples
        return training.losses

    def _on_pass(self, training: Training) -> None:
        self.pulse(note := f"training {training.share:.0%}, {training.note}", training.share)
        if time.time() >= self._logged_at + _LOG_SECONDS:
            self._logged_at = time.time()
            logging.getLogger(__name__).info(note)

    def _on_vote(self) -> None:
        self.pulse("voting", None)
