"""Adam-atan2 or Muon for the network, and sign descent for the variants' embeddings."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from arckit.hrm.network import Network
from arckit.neural.muon import Muon

_BETAS = 0.9, 0.95


def make_optimizers(network: Network) -> list[torch.optim.Optimizer]:
    """Each step sets their rate and decay."""
    if network.config.optimizer == "adam_atan2":
        return [AdamAtan2(network.parameters())]
    stacks: list[Tensor] = [*network.high.parameters(), *network.low.parameters()]
    ends = [network.tokens.weight, network.head.weight, *network.halting.parameters()]
    return [AdamAtan2(ends), Muon(stacks, 0, 0)]


class AdamAtan2(torch.optim.Optimizer):
    """Adam with atan2 in place of the division, so it needs no epsilon."""

    def __init__(self, weights: Iterable[Tensor], rate: float = 0, decay: float = 0) -> None:
        super().__init__(weights, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group], (first, second) = self.param_groups, _BETAS
        for weight in group["params"]:
            if not (state := self.state[weight]):
                state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
            state["step"] += 1
            mean = state["mean"].lerp_(weight.grad, 1 - first)
            square = state["square"].lerp_(weight.grad.square(), 1 - second)
            angle = mean.atan2((square / (1 - second ** state["step"])).sqrt_())
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(angle, alpha=group["lr"] / (1 - first ** state["step"]))


def descend_by_sign(
    table: Tensor, ids: Tensor, gradient: Tensor, rate: float, decay: float
) -> None:
    """Only the rows in the batch change. Slots that share an id pool their gradient first."""
    rows, places = ids.unique(return_inverse=True)
    summed = gradient.new_zeros(len(rows), table.shape[1]).index_add_(0, places, gradient)
    table[rows] = table[rows] * (1 - rate * decay) - rate * summed.sign()
