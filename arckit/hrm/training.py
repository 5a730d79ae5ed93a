"""The training loop of all three stages."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from arckit.config import StageConfig
from arckit.errors import if_out_of_memory
from arckit.hrm.data import traces
from arckit.hrm.losses import losses
from arckit.hrm.model import Model
from arckit.hrm.optimizers import descend_by_sign
from arckit.hrm.slots import Slots
from arckit.hrm.stream import Stream
from arckit.neural.device import loss_scaler
from arckit.neural.schedule import advance, check_finite, rate_factor
from arckit.neural.team import Team
from arckit.tasks.task import Task

_RECENT = 50  # steps, whose mean loss is shown
_LOSS_SCALE = 2.0**7  # for each example, or a large batch would underflow float16
ADVICE = (
    "too little memory; lower train.at_once, which changes no result, or else the stage's "
    "batch_size or the canvas"
)


class Training:
    """Of `model`, in place, on every pair of `tasks` that has an output.

    If `checkpoint` exists, the model becomes the one saved there and the training goes on.
    """

    @if_out_of_memory(ADVICE)
    def __init__(
        self,
        model: Model,
        tasks: Sequence[Task],
        stage: StageConfig,
        checkpoint: Path | None = None,
        team: Team = Team(),
    ) -> None:
        self.model, self.stage, self.checkpoint, self.team = model, stage, checkpoint, team
        self.losses: list[float] = []
        self.reached = 0.0  # in the schedule, which under a deadline is not the steps taken
        self.is_saved = False
        self._scaler = loss_scaler(model.device, model.dtype, _LOSS_SCALE * stage.batch_size)
        saved = model.load(checkpoint) if checkpoint and checkpoint.exists() else None
        self.lessons = model.enrol(tasks)
        self._traces = set(traces([task for task in tasks if model.variants(task)]))
        if saved:
            self.losses, self.reached = saved.notes["losses"], saved.notes["reached"]
            self.is_saved = True
            if saved.notes["scaler"]:
                self._scaler.load_state_dict(saved.notes["scaler"])
            if "slots.ages" in saved.weights:
                self._slots.restore(saved.weights)
        team.check_in_step(len(self.losses), checkpoint)

    @cached_property
    def _slots(self) -> Slots:
        """Late, because its states may take gigabytes that a finished stage has no use for."""
        stream = Stream(self.lessons, self.model.canvas, self.model.seed)
        return Slots(self.stage.batch_size, stream, self.model, self.team)

    @property
    def share(self) -> float:
        return self.reached / self.stage.steps

    @property
    def note(self) -> str:
        recent = f", loss {fmean(self.losses[-_RECENT:]):.4f}" if self.losses else ""
        return f"{len(self.losses):,} steps{recent}"

    @if_out_of_memory(ADVICE)
    def run(
        self,
        until: float = math.inf,
        deadline: float = math.inf,
        on_pass: Callable[["Training"], None] = lambda training: None,
    ) -> None:
        """To the step `until`, or through the schedule, which is fitted to end by `deadline`."""
        config, steps = self.model.config, self.stage.steps
        is_timed = math.isfinite(deadline)
        least = 0 if is_timed and config.hrm.fill_time else 1
        self.model.pairs |= self._traces
        saved_at = time.time()
        until = min(until, steps) if self.lessons and saved_at < deadline else 0
        while self.reached < until:
            began = time.time()
            self._step(deadline, partial(on_pass, self))
            now, self.is_saved = time.time(), False
            self.reached = advance(self.reached, steps, now - began, deadline - began, least)
            is_late = now >= saved_at + config.train.checkpoint_seconds
            is_due = self.reached >= until or self.team.any(is_late, self.model.device)
            check_finite(self.losses, self.model.network.parameters() if is_due else ())
            if is_due and self.checkpoint:
                self._save(self.checkpoint, is_timed)
                saved_at = time.time()

    def _step(self, deadline: float, pulse: Callable[[], None]) -> None:
        """Given up without a trace in the weights if the deadline falls between two passes."""
        model, slots, team = self.model, self._slots, self.team
        slots.refill(number := len(self.losses))
        model.network.zero_grad()
        ids = torch.tensor(slots.ids, device=model.device)
        embeddings = model.table[ids].requires_grad_()
        outcome = torch.zeros(2, slots.count, device=model.device)  # losses, wishes to halt
        at_once = model.config.train.at_once or slots.count
        for first in range(0, len(slots.own), at_once):
            if first and time.time() >= deadline:
                return
            rows = slots.own[first : first + at_once]
            part = slice(rows[0], rows[-1] + 1)
            states = slots.states[first : first + at_once]
            outcome[:, part] = self._pass(part, states, embeddings[part])
            pulse()
        team.add_gradients([embeddings, *model.network.parameters()])
        self._update(ids, embeddings)
        loss, wishes = team.add(outcome).cpu().numpy()
        slots.halt(wishes > 0, ~np.isfinite(loss), number)
        self.losses.append(float(loss.mean()))

    def _pass(self, part: slice, states: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        model, slots, config = self.model, self._slots, self.model.config.hrm
        ages, inputs, labels = (
            torch.tensor(array[part], device=model.device)
            for array in (slots.ages, slots.inputs, slots.labels)
        )
        before = torch.where(ages.view(-1, 1, 1, 1) == 0, model.network.fresh(inputs), states)
        step = model.step(before, inputs, embeddings)
        with torch.no_grad():
            ahead = model.step(step.states, inputs, embeddings) if config.look_ahead else None
        loss = losses(step, labels, ahead, ages + 1 == config.recursions)
        self._scaler.scale(loss.sum() / slots.count).backward()
        states.copy_(step.states)
        return torch.stack([loss.detach(), step.halt > (step.go_on if ahead else 0)])

    def _update(self, ids: torch.Tensor, embeddings: torch.Tensor) -> None:
        model, stage = self.model, self.stage
        factor, decay = rate_factor(self.reached, stage.steps, stage), stage.weight_decay
        for optimizer in model.optimizers:
            optimizer.param_groups[0].update(lr=factor * stage.learning_rate, weight_decay=decay)
            self._scaler.step(optimizer)
        self._scaler.update()
        assert embeddings.grad is not None
        if embeddings.grad.isfinite().all():  # it is still scaled, which leaves its sign alone
            rate = factor * stage.embedding_learning_rate
            descend_by_sign(model.table, ids, embeddings.grad, rate, decay)

    def _save(self, path: Path, is_timed: bool) -> None:
        # The slots make resuming exact. A timed run never is, and they would fill Kaggle's disk.
        slots = {} if is_timed or self.reached == self.stage.steps else self._slots.state()
        notes = {"losses": self.losses, "reached": self.reached}
        if self.team.leads:
            self.is_saved = self.model.save(path, slots, scaler=self._scaler.state_dict(), **notes)
