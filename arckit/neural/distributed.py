"""The processes that `torchrun` starts train together, as one group."""

import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from arckit.neural.devices import best_device
from arckit.neural.group import ProcessGroup
from arckit.support.errors import InputError

_TIMEOUT = timedelta(days=1)  # the processes may work apart for hours between two meetings
_SMALL = 2**16  # values in a gradient


def join_group() -> ProcessGroup:
    """Join the other processes, if there are any, and give this one its own GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ProcessGroup()
    from accelerate import PartialState

    state = PartialState(cpu=not torch.cuda.is_available(), timeout=_TIMEOUT)
    return _SeveralProcesses(state.process_index, state.num_processes)


class _SeveralProcesses(ProcessGroup):
    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        distributed.all_reduce(tensor)
        return tensor

    def any(self, condition: bool) -> bool:
        count = torch.tensor(int(condition), device=best_device())
        return bool(self.all_reduce(count))

    def gather(self, own: torch.Tensor, total: int) -> torch.Tensor:
        row_shape = own.shape[1:]
        whole = torch.empty(total if self.is_main else 0, *row_shape, dtype=own.dtype)
        for rank in range(self.size):
            rows = ProcessGroup(rank, self.size).shard(range(total))
            part = own if rank == self.rank else own.new_empty(len(rows), *row_shape)
            distributed.broadcast(part, rank)
            if self.is_main:
                whole[rows[0] : rows[-1] + 1] = part
        return whole

    def all_reduce_gradients(self, weights: Iterable[torch.Tensor]) -> None:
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
        everyone = [steps] * self.size
        distributed.all_gather_object(everyone, steps)
        if len(set(everyone)) > 1:
            raise InputError(f"{checkpoint}: differs between machines; share it or copy it to each")
