"""The training of all three stages, with deep supervision.

Each slot of the batch keeps its example and its states until the model halts on it.
"""

import math
import time
from collections import deque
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
from arckit.hrm.data import Stream, traces
from arckit.hrm.model import Hrm
from arckit.hrm.network import losses
from arckit.neural.checkpoints import Weights
from arckit.neural.devices import ProcessGroup
from arckit.neural.loop import Loop, loss_scaler, rate_factor
from arckit.support.errors import if_out_of_memory
from arckit.support.seeds import seeded
from arckit.tasks.task import Task

Flags = NDArray[np.bool_]  # one for each slot
_RECENT = 50  # steps, whose mean loss is shown
_LOSS_SCALE = 2.0**7  # for each example, or a large batch would underflow float16
ADVICE = (
    "too little memory; lower train.at_once, which changes no result, or else the stage's "
    "batch_size or the canvas"
)


class Slots:
    """Every process of a group knows all the examples, and holds the states of its own shard."""

    def __init__(self, count: int, stream: Stream, model: Hrm, group: ProcessGroup) -> None:
        self.count, self.stream, self.model, self.group = count, stream, model, group
        self.own = group.shard(range(count))
        self.examples = np.zeros(count, np.int64)  # their places in the stream
        self.ages = np.zeros(count, np.int64)  # steps taken on them; 0 is a free slot
        self.ids = np.zeros(count, np.int64)
        self.inputs, self.labels = np.zeros((2, count, len(model.canvas)), np.int64)
        shape = len(self.own), 2, 1 + len(model.canvas), model.table.shape[1]
        self.states = torch.empty(shape, dtype=model.dtype, device=model.device)

    def refill(self, step: int) -> None:
        """Each step offers a batch of examples. Those offered to a busy slot are dropped."""
        free = np.flatnonzero(self.ages == 0)
        self.examples[free] = step * self.count + free
        self._fetch(free)

    def halt(self, should_halt: Flags, overflowed: Flags, step: int) -> None:
        config, rng = self.model.config.hrm, seeded(self.stream.seed, "exploration", step)
        least = rng.integers(min(2, config.recursions), config.recursions + 1, self.count)
        least *= rng.random(self.count) < config.exploration
        self.ages += 1
        is_done = (self.ages >= config.recursions) | (should_halt & (self.ages >= least))
        self.ages[is_done | overflowed] = 0

    def state(self) -> Weights:
        return {
            "slots.examples": torch.from_numpy(self.examples),
            "slots.ages": torch.from_numpy(self.ages),
            "slots.states": self.group.gather(self.states, self.count),
        }

    def restore(self, state: Weights) -> None:
        self.examples, self.ages = state["slots.examples"].numpy(), state["slots.ages"].numpy()
        self.states.copy_(state["slots.states"][self.own[0] : self.own[-1] + 1])
        self._fetch(np.flatnonzero(self.ages))

    def _fetch(self, slots: NDArray[np.int64]) -> None:
        for slot in slots:
            example = self.stream[int(self.examples[slot])]
            self.ids[slot], self.inputs[slot], self.labels[slot] = example


class Training(Loop):
    """Of `model`, in place, on every pair of `tasks` that has an output.

    If `checkpoint` exists, the model becomes the one saved there and the training goes on.
    """

    @if_out_of_memory(ADVICE)
    def __init__(
        self,
        model: Hrm,
        tasks: Sequence[Task],
        stage: StageConfig,
        checkpoint: Path | None = None,
        group: ProcessGroup = ProcessGroup(),
    ) -> None:
        self.model, self.stage, self.weights = model, stage, list(model.network.parameters())
        self.scaler = loss_scaler(model.dtype, _LOSS_SCALE * stage.batch_size)
        self._saved: Weights = {}
        super().__init__(stage.steps, model.config.train, checkpoint, group)
        self.lessons, self._is_timed = model.enrol(tasks), False
        self._traces = set(traces([task for task in tasks if model.variants(task)]))
        if "slots.ages" in self._saved:
            self._slots.restore(self._saved)
        del self._saved

    @cached_property
    def _slots(self) -> Slots:
        """Late, because its states may take gigabytes that a finished stage has no use for."""
        stream = Stream(self.lessons, self.model.canvas, self.model.seed)
        return Slots(self.stage.batch_size, stream, self.model, self.group)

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
        self.model.pairs |= self._traces
        self._is_timed = math.isfinite(deadline)
        least = 0 if self._is_timed and self.model.config.hrm.fill_time else 1
        step = partial(self._step, deadline, partial(on_pass, self))
        deque(self.take_steps(step, deadline, until if self.lessons else 0, least), maxlen=0)

    def _step(self, deadline: float, on_progress: Callable[[], None]) -> None:
        """Given up without a trace in the weights if the deadline falls between two passes."""
        model, slots, group = self.model, self._slots, self.group
        slots.refill(number := len(self.losses))
        model.network.zero_grad()
        ids = torch.tensor(slots.ids, device=model.device)
        embeddings = model.table[ids].requires_grad_()
        outcome = torch.zeros(2, slots.count, device=model.device)  # losses, and whether to halt
        at_once = model.config.train.at_once or slots.count
        for first in range(0, len(slots.own), at_once):
            if first and time.time() >= deadline:
                return
            rows = slots.own[first : first + at_once]
            part = slice(rows[0], rows[-1] + 1)
            states = slots.states[first : first + at_once]
            outcome[:, part] = self._pass(part, states, embeddings[part])
            on_progress()
        group.all_reduce_gradients([embeddings, *model.network.parameters()])
        self._update(ids, embeddings)
        loss, should_halt = group.all_reduce(outcome).cpu().numpy()
        slots.halt(should_halt > 0, ~np.isfinite(loss), number)
        self.losses.append(float(loss.mean()))

    def _pass(self, part: slice, states: Tensor, embeddings: Tensor) -> Tensor:
        model, slots, config = self.model, self._slots, self.model.config.hrm
        arrays = slots.ages, slots.inputs, slots.labels
        ages, inputs, labels = (torch.tensor(array[part], device=model.device) for array in arrays)
        before = torch.where(ages.view(-1, 1, 1, 1) == 0, model.network.fresh(inputs), states)
        step = model.step(before, inputs, embeddings)
        with torch.no_grad():
            ahead = model.step(step.states, inputs, embeddings) if config.look_ahead else None
        loss = losses(step, labels, ahead, ages + 1 == config.recursions)
        self.scaler.scale(loss.sum() / slots.count).backward()
        states.copy_(step.states)
        return torch.stack([loss.detach(), step.halt > (step.q_continue if ahead else 0)])

    def _update(self, ids: Tensor, embeddings: Tensor) -> None:
        model, stage = self.model, self.stage
        factor, decay = rate_factor(self.reached, stage.steps, stage), stage.weight_decay
        for optimizer in model.optimizers:
            optimizer.param_groups[0].update(lr=factor * stage.learning_rate, weight_decay=decay)
            self.scaler.step(optimizer)
        self.scaler.update()
        assert embeddings.grad is not None
        if embeddings.grad.isfinite().all():  # it is still scaled, which leaves its sign alone
            rate = factor * stage.embedding_learning_rate
            descend_by_sign(model.table, ids, embeddings.grad, rate, decay)

    def _load(self, path: Path) -> dict[str, Any]:
        self._saved = (checkpoint := self.model.load(path)).weights
        return checkpoint.notes

    def _save(self, path: Path, **notes: Any) -> bool:
        # The slots make resuming exact. A timed run never is, and they would fill Kaggle's disk.
        slots = {} if self._is_timed or self.reached == self.steps else self._slots.state()
        return self.group.is_main and self.model.save(path, slots, **notes)


def descend_by_sign(table: Tensor, ids: Tensor, grad: Tensor, rate: float, decay: float) -> None:
    """Only the rows in the batch change. Slots that share an id pool their gradient first."""
    rows, places = ids.unique(return_inverse=True)
    summed = grad.new_zeros(len(rows), table.shape[1]).index_add_(0, places, grad)
    table[rows] = table[rows] * (1 - rate * decay) - rate * summed.sign()
