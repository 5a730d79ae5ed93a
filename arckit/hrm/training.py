"""All three stages train in this way, with deep supervision.

Each slot of the batch keeps its example and its states until the model halts on it.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from arckit.config import StageConfig
from arckit.hrm.data import fingerprints
from arckit.hrm.model import Hrm
from arckit.hrm.network import losses
from arckit.hrm.optimizers import descend_by_sign
from arckit.hrm.stream import Stream
from arckit.neural.checkpoints import Weights
from arckit.neural.group import ProcessGroup
from arckit.neural.loop import Loop, loss_scaler, rate_factor
from arckit.support.errors import if_out_of_memory
from arckit.support.seeds import seeded
from arckit.tasks.task import Task

Flags = NDArray[np.bool_]  # one for each slot
_RECENT_STEPS = 50  # their mean loss is shown
_LOSS_SCALE = 2.0**7  # for each example, or a large batch would underflow float16
MEMORY_ADVICE = (
    "too little memory; lower train.at_once, which changes no result, or else the stage's "
    "batch_size or the canvas"
)


class Slots:
    """Every process of a group knows all the examples, and holds the states of its own shard."""

    def __init__(self, count: int, stream: Stream, model: Hrm, group: ProcessGroup) -> None:
        self.count = count
        self.stream = stream
        self.config = model.config.hrm
        self.group = group
        self.own = group.shard(range(count))
        cells = len(model.canvas)
        self.examples = np.zeros(count, np.int64)  # their places in the stream
        self.ages = np.zeros(count, np.int64)  # steps taken on them; 0 is a free slot
        self.ids = np.zeros(count, np.int64)
        self.inputs = np.zeros((count, cells), np.int64)
        self.labels = np.zeros((count, cells), np.int64)
        shape = (len(self.own), 2, 1 + cells, self.config.shape.width)
        self.states = torch.empty(shape, dtype=model.dtype, device=model.device)

    def refill(self, step: int) -> None:
        """Each step offers a batch of examples. Those offered to a busy slot are dropped."""
        free = np.flatnonzero(self.ages == 0)
        self.examples[free] = step * self.count + free
        self._fetch(free)

    def halt(self, wants_to_halt: Flags, overflowed: Flags, step: int) -> None:
        """Free the slots that are done. One that explores may not halt before a random age."""
        recursions = self.config.recursions
        rng = seeded(self.stream.seed, "exploration", step)
        random_age = rng.integers(min(2, recursions), recursions + 1, self.count)
        explores = rng.random(self.count) < self.config.exploration
        self.ages += 1
        may_halt = ~explores | (self.ages >= random_age)
        is_done = (self.ages >= recursions) | (wants_to_halt & may_halt)
        self.ages[is_done | overflowed] = 0

    def state(self) -> Weights:
        return {
            "slots.examples": torch.from_numpy(self.examples),
            "slots.ages": torch.from_numpy(self.ages),
            "slots.states": self.group.gather(self.states, self.count),
        }

    def restore(self, state: Weights) -> None:
        self.examples = state["slots.examples"].numpy()
        self.ages = state["slots.ages"].numpy()
        self.states.copy_(state["slots.states"][_as_slice(self.own)])
        self._fetch(np.flatnonzero(self.ages))

    def _fetch(self, slots: NDArray[np.int64]) -> None:
        for slot in slots:
            example = self.stream[int(self.examples[slot])]
            self.ids[slot] = example.id
            self.inputs[slot] = example.input
            self.labels[slot] = example.label


class Training(Loop):
    """This trains `model` in place, on every pair of `tasks` that has an output.

    If `checkpoint` exists, the model becomes the one saved there and the training goes on.
    """

    @if_out_of_memory(MEMORY_ADVICE)
    def __init__(
        self,
        model: Hrm,
        tasks: Sequence[Task],
        stage: StageConfig,
        checkpoint: Path | None = None,
        group: ProcessGroup = ProcessGroup(),
    ) -> None:
        self.model = model
        self.stage = stage
        self.weights = list(model.network.parameters())
        self.scaler = loss_scaler(model.dtype, _LOSS_SCALE * stage.batch_size)
        self._is_timed = False
        self._loaded: Weights = {}
        super().__init__(stage.steps, model.config.train, checkpoint, group)

        self._tasks = model.enrol(tasks)
        self._pairs: set[int] = set()
        for task in tasks:
            if model.variants(task):
                self._pairs |= fingerprints(task)
        if "slots.ages" in self._loaded:
            self._slots.restore(self._loaded)
        del self._loaded

    @cached_property
    def _slots(self) -> Slots:
        """They are made late, as their states may take gigabytes that a finished stage can save."""
        stream = Stream(self._tasks, self.model.canvas, self.model.seed)
        return Slots(self.stage.batch_size, stream, self.model, self.group)

    @property
    def note(self) -> str:
        steps = f"{len(self.losses):,} steps"
        if not self.losses:
            return steps
        return f"{steps}, loss {fmean(self.losses[-_RECENT_STEPS:]):.4f}"

    @if_out_of_memory(MEMORY_ADVICE)
    def run(
        self,
        until: float = math.inf,
        deadline: float = math.inf,
        on_pass: Callable[["Training"], None] = lambda training: None,
    ) -> None:
        """Train to the step `until`, or through a schedule that is fitted to end by `deadline`."""
        if not self._tasks:
            return
        self.model.pairs |= self._pairs
        self._is_timed = math.isfinite(deadline)
        fills_time = self._is_timed and self.model.config.hrm.fill_time
        step = partial(self._step, deadline, partial(on_pass, self))
        for _ in self.take_steps(step, deadline, until, least=0 if fills_time else 1):
            pass

    def _step(self, deadline: float, on_pass: Callable[[], None]) -> None:
        """Take one step in several passes. A deadline between them leaves the weights unchanged."""
        model = self.model
        slots = self._slots
        number = len(self.losses)
        slots.refill(number)
        model.network.zero_grad()
        ids = torch.tensor(slots.ids, device=model.device)
        embeddings = model.table[ids].requires_grad_()
        outcomes = torch.zeros(2, slots.count, device=model.device)  # as `_pass` returns them
        at_once = model.config.train.at_once or slots.count
        for first in range(0, len(slots.own), at_once):
            if first > 0 and time.time() >= deadline:
                return
            part = _as_slice(slots.own[first : first + at_once])
            states = slots.states[first : first + at_once]
            outcomes[:, part] = self._pass(part, states, embeddings[part])
            on_pass()

        self.group.all_reduce_gradients([embeddings, *model.network.parameters()])
        self._update(ids, embeddings)
        slot_losses, wants_to_halt = self.group.all_reduce(outcomes).cpu().numpy()
        slots.halt(wants_to_halt > 0, ~np.isfinite(slot_losses), number)
        self.losses.append(float(slot_losses.mean()))

    def _pass(self, part: slice, states: Tensor, embeddings: Tensor) -> Tensor:
        """Advance these slots' states, and return their losses and whether they want to halt."""
        model = self.model
        slots = self._slots
        config = model.config.hrm
        ages = torch.tensor(slots.ages[part], device=model.device)
        inputs = torch.tensor(slots.inputs[part], device=model.device)
        labels = torch.tensor(slots.labels[part], device=model.device)
        is_new = ages.view(-1, 1, 1, 1) == 0
        states_before = torch.where(is_new, model.network.fresh(inputs), states)
        step = model.step(states_before, inputs, embeddings)
        with torch.no_grad():
            ahead = model.step(step.states, inputs, embeddings) if config.look_ahead else None
        loss = losses(step, labels, ahead, is_last=ages + 1 == config.recursions)
        self.scaler.scale(loss.sum() / slots.count).backward()
        states.copy_(step.states)
        wants_to_halt = step.halt > (step.q_continue if config.look_ahead else 0)
        return torch.stack([loss.detach(), wants_to_halt])

    def _update(self, ids: Tensor, embeddings: Tensor) -> None:
        stage = self.stage
        factor = rate_factor(self.reached, stage.steps, stage)
        for optimizer in self.model.optimizers:
            [group] = optimizer.param_groups
            group["lr"] = factor * stage.learning_rate
            group["weight_decay"] = stage.weight_decay
            self.scaler.step(optimizer)
        self.scaler.update()
        gradient = embeddings.grad  # it is still scaled, which leaves its sign alone
        assert gradient is not None
        if gradient.isfinite().all():
            rate = factor * stage.embedding_learning_rate
            descend_by_sign(self.model.table, ids, gradient, rate, stage.weight_decay)

    def _load(self, path: Path) -> dict[str, Any]:
        checkpoint = self.model.load(path)
        self._loaded = checkpoint.weights
        return checkpoint.notes

    def _save(self, path: Path, **notes: Any) -> bool:
        # The slots make resuming exact. A timed run never is, and they would fill Kaggle's disk.
        keeps_slots = not self._is_timed and self.reached < self.steps
        slots = self._slots.state() if keeps_slots else {}
        return self.group.is_main and self.model.save(path, slots, **notes)


def _as_slice(consecutive: Sequence[int]) -> slice:
    return slice(consecutive[0], consecutive[-1] + 1)
