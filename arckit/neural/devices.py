"""Choose the device and the precision, and join the processes of distributed training."""

import ctypes
import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import numpy as np
import psutil
import torch
from torch import distributed

from arckit.config import ModelConfig
from arckit.support.errors import InputError

# Lengths change at every step, and would fragment the GPU's memory in blocks of fixed size.
# Windows has no other kind, and under WSL the driver fails on it.
if platform.system() == "Linux" and "microsoft" not in platform.release().lower():
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

# glibc would hand every large tensor back to the system, and fault it in again on the next pass.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
if platform.libc_ver()[0] == "glibc":
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**29)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)

# By default oneDNN keeps the kernels of 1,024 shapes, which costs a worker gigabytes of its heap.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")

T = TypeVar("T")
_TIMEOUT = timedelta(days=1)  # the processes may work apart for hours between two meetings
_SMALL = 2**16  # values in a gradient


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy an array to the device, without waiting for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def free_memory(device: torch.device) -> float:
    """Return the bytes that this process may still allocate."""
    if device.type != "cuda":
        # The share is fixed, as other workers need some memory and runs should repeat.
        return float(psutil.virtual_memory().total / 6)
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total
    usable = min(free + torch.cuda.memory_reserved(device), allowed)
    return usable - torch.cuda.memory_allocated(device)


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


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """Multiply matrices with oneDNN on AMD's processors, whose AVX-512 torch would leave idle.

    The way to ask for it is to allow bfloat16, which oneDNN only takes with Intel's AMX.
    """
    if device.type != "cpu" or not _has_bf16_without_amx():
        yield
        return
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    usual = products.fp32_precision
    products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = usual


def _has_bf16_without_amx() -> bool:
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()


@dataclass(frozen=True)
class ProcessGroup:
    """Each process takes a shard of the same steps, so their number does not change the result."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "ProcessGroup":
        """Join the processes that `torchrun` started, and give this one its own GPU."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        from accelerate import PartialState

        state = PartialState(cpu=not torch.cuda.is_available(), timeout=_TIMEOUT)
        return cls(state.process_index, state.num_processes)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        start = len(items) * self.rank // self.size
        stop = len(items) * (self.rank + 1) // self.size
        return items[start:stop]

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum the tensor over all processes, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def any(self, condition: bool) -> bool:
        if self.size == 1:
            return condition
        count = torch.tensor(int(condition), device=best_device())
        return bool(self.all_reduce(count))

    def gather(self, own: torch.Tensor, total: int) -> torch.Tensor:
        """Join the shards of `total` rows on the main process's CPU. The others get no rows."""
        row_shape = own.shape[1:]
        whole = torch.empty(total if self.is_main else 0, *row_shape, dtype=own.dtype)
        for rank in range(self.size):
            rows = ProcessGroup(rank, self.size).shard(range(total))
            part = own if rank == self.rank else own.new_empty(len(rows), *row_shape)
            if self.size > 1:
                distributed.broadcast(part, rank)
            if self.is_main:
                whole[rows[0] : rows[-1] + 1] = part
        return whole

    def all_reduce_gradients(self, weights: Iterable[torch.Tensor]) -> None:
        """Sum the gradients once a step. Unlike DDP's hooks, this works with any backward pass."""
        if self.size == 1:
            return
        small = []
        for weight in weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            if weight.grad.numel() <= _SMALL:
                small.append(weight.grad)
            else:
                self.all_reduce(weight.grad)
        if small:
            self._all_reduce_together(small)

    def _all_reduce_together(self, tensors: Sequence[torch.Tensor]) -> None:
        """A message takes long however small it is, so these tensors travel as one."""
        sums = self.all_reduce(torch.cat([tensor.flatten() for tensor in tensors]))
        sizes = [tensor.numel() for tensor in tensors]
        for tensor, total in zip(tensors, sums.split(sizes), strict=True):
            tensor.copy_(total.view_as(tensor))

    def check_in_step(self, steps: int, checkpoint: Path | None) -> None:
        """Refuse to go on unless every process has resumed at the same step."""
        everyone = [steps] * self.size
        if self.size > 1:
            distributed.all_gather_object(everyone, steps)
        if len(set(everyone)) > 1:
            raise InputError(f"{checkpoint}: differs between machines; share it or copy it to each")
