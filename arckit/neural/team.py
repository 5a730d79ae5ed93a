"""The processes that train one model together, under `torchrun` or `accelerate launch`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import torch
from torch import distributed

from arckit.errors import InputError

T = TypeVar("T")
_PATIENCE = timedelta(days=1)  # the processes may work apart for hours between two meetings


@dataclass(frozen=True)
class Team:
    """All see the same steps and each takes a part, so their number does not change the result."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "Team":
        """Also gives this process its own GPU."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        from accelerate import PartialState

        state = PartialState(cpu=not torch.cuda.is_available(), timeout=_PATIENCE)
        return cls(state.process_index, state.num_processes)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def part(self, items: Sequence[T]) -> Sequence[T]:
        start, stop = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def add(self, tensor: torch.Tensor) -> torch.Tensor:
        """In place, the sum over all processes."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def any(self, condition: bool, device: torch.device) -> bool:
        return bool(self.add(torch.tensor(int(condition), device=device)))

    def collect(self, own: torch.Tensor, total: int) -> torch.Tensor:
        """On the leader's CPU, the whole of which each process holds its `part`."""
        whole = torch.empty(total * self.leads, *own.shape[1:], dtype=own.dtype)
        for rank in range(self.size):
            rows = Team(rank, self.size).part(range(total))
            part = own if rank == self.rank else own.new_empty(len(rows), *own.shape[1:])
            if self.size > 1:
                distributed.broadcast(part, rank)
            if self.leads:
                whole[rows[0] : rows[-1] + 1] = part
        return whole

    def add_gradients(self, weights: Iterable[torch.Tensor]) -> None:
        """Once a step, which unlike DDP's hooks needs nothing of the backend's backward pass."""
        for weight in weights if self.size > 1 else ():
            weight.grad = self.add(torch.zeros_like(weight) if weight.grad is None else weight.grad)

    def check_in_step(self, steps: int, checkpoint: Path | None) -> None:
        everyone = [steps] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, steps)
        if len(set(everyone)) > 1:
            raise InputError(f"{checkpoint}: differs between machines; share it or copy it to each")
