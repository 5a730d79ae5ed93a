"""Deep supervision: each slot of the batch keeps its example and its states until it halts."""

import numpy as np
import torch
from numpy.typing import NDArray

from arckit.hrm.model import Model
from arckit.hrm.stream import Stream
from arckit.neural.checkpoint import Weights
from arckit.neural.team import Team
from arckit.seeds import seeded


class Slots:
    """Every process of a team knows all the examples, and holds the states of its own part."""

    def __init__(self, count: int, stream: Stream, model: Model, team: Team) -> None:
        self.count, self.stream, self.model, self.team = count, stream, model, team
        self.own = team.part(range(count))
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

    def halt(self, wishes: NDArray[np.bool_], overflowed: NDArray[np.bool_], step: int) -> None:
        config, rng = self.model.config.hrm, seeded(self.stream.seed, "exploration", step)
        least = rng.integers(min(2, config.recursions), config.recursions + 1, self.count)
        least *= rng.random(self.count) < config.exploration
        self.ages += 1
        is_done = (self.ages >= config.recursions) | (wishes & (self.ages >= least))
        self.ages[is_done | overflowed] = 0

    def state(self) -> Weights:
        return {
            "slots.examples": torch.from_numpy(self.examples),
            "slots.ages": torch.from_numpy(self.ages),
            "slots.states": self.team.collect(self.states, self.count),
        }

    def restore(self, state: Weights) -> None:
        self.examples, self.ages = state["slots.examples"].numpy(), state["slots.ages"].numpy()
        self.states.copy_(state["slots.states"][self.own[0] : self.own[-1] + 1])
        self._fetch(np.flatnonzero(self.ages))

    def _fetch(self, slots: NDArray[np.int64]) -> None:
        for slot in slots:
            example = self.stream[int(self.examples[slot])]
            self.ids[slot], self.inputs[slot], self.labels[slot] = example
