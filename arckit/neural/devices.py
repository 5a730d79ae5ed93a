"""Where to compute: the device, the precision, and the processes of distributed training."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import psutil
import torch
from torch import distributed

from arckit.config import ModelConfig
from arckit.support.errors import InputError

# Lengths change at every step, and would fragment the GPU's memory in blocks of fixed size.
os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

T = TypeVar("T")
_TIMEOUT = timedelta(days=1)  # the processes may work apart for hours between two meetings


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def free_memory(device: torch.device) -> float:
    """In bytes. On a CPU it is a fixed share, as other workers need some and runs should repeat."""
    if device.type != "cuda":
        return float(psutil.virtual_memory().total / 6)
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total
    ours = min(free + torch.cuda.memory_reserved(device), allowed)
    return ours - torch.cuda.memory_allocated(device)


def compute_dtype(config: ModelConfig) -> torch.dtype:
    # is_bf16_supported() counts emulation, so it is true on a T4.
    before_ampere = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] < 8
    if config.dtype == "bfloat16" and before_ampere:
        raise InputError("setting model.dtype: this GPU has no bfloat16; use float16")
    if config.dtype != "auto":
        dtype: torch.dtype = getattr(torch, config.dtype)
        return dtype
    if not torch.cuda.is_available():
        return torch.float32
    return torch.float16 if before_ampere else torch.bfloat16


@dataclass(frozen=True)
class ProcessGroup:
    """All see the same steps and each takes a shard, so their number does not change the result."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "ProcessGroup":
        """Also gives this process its own GPU."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        from accelerate import PartialState

        state = PartialState(cpu=not torch.cuda.is_available(), timeout=_TIMEOUT)
        return cls(state.process_index, state.num_processes)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        start, stop = (len(items) * rank // self.size for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """In place, the sum over all processes."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def any(self, condition: bool) -> bool:
        if self.size == 1:
            return condition
        return bool(self.all_reduce(torch.tensor(int(condition), device=best_device())))

    def gather(self, own: torch.Tensor, total: int) -> torch.Tensor:
        """On the main process's CPU, the whole of which each process holds its shard."""
        whole = torch.empty(total * self.is_main, *own.shape[1:], dtype=own.dtype)
        for rank in range(self.size):
            rows = ProcessGroup(rank, self.size).shard(range(total))
            part = own if rank == self.rank else own.new_empty(len(rows), *own.shape[1:])
            if self.size > 1:
                distributed.broadcast(part, rank)
            if self.is_main:
                whole[rows[0] : rows[-1] + 1] = part
        return whole

    def all_reduce_gradients(self, weights: Iterable[torch.Tensor]) -> None:
        """Once a step, which unlike DDP's hooks needs nothing of the backend's backward pass."""
        for weight in weights if self.size > 1 else ():
            own = torch.zeros_like(weight) if weight.grad is None else weight.grad
            weight.grad = self.all_reduce(own)

    def check_in_step(self, steps: int, checkpoint: Path | None) -> None:
        everyone = [steps] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, steps)
        if len(set(everyone)) > 1:
            raise InputError(f"{checkpoint}: differs between machines; share it or copy it to each")
