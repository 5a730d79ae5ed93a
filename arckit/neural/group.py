"""A training asks its group for whatever processes share. This is the group of a single one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """Each process takes a shard of the same steps, so their number does not change the result."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        start = len(items) * self.rank // self.size
        stop = len(items) * (self.rank + 1) // self.size
        return items[start:stop]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum the tensor over all processes, in place."""
        return tensor

    def any(self, condition: bool) -> bool:
        return condition

    def gather(self, own: torch.Tensor, total: int) -> torch.Tensor:
        """Join the shards of `total` rows on the main process's CPU. The others get no rows."""
        return own.to("cpu", copy=True)

    def all_reduce_gradients(self, weights: Iterable[torch.Tensor]) -> None:
        """Sum the gradients once a step. Unlike DDP's hooks, this works with any backward pass."""

    def check_in_step(self, steps: int, checkpoint: Path | None) -> None:
        """Refuse to go on unless every process has resumed at the same step."""
