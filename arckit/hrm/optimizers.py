"""Adam-atan2 or Muon trains the network, and sign descent trains the variants' embeddings."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from arckit.hrm.network import Network
from arckit.neural.optimizers import Muon

_MEAN_BETA = 0.9
_SQUARE_BETA = 0.95


def make_optimizers(network: Network) -> list[torch.optim.Optimizer]:
    """Return the network's optimizers, whose rate and decay each step of training sets."""
    if network.config.optimizer == "adam_atan2":
        return [AdamAtan2(network.parameters())]
    stacks: list[Tensor] = [*network.high.parameters(), *network.low.parameters()]
    ends = [network.tokens.weight, network.head.weight, *network.halting.parameters()]
    return [AdamAtan2(ends), Muon(stacks, rate=0, decay=0)]


class AdamAtan2(torch.optim.Optimizer):
    """This is Adam with atan2 in place of the division, so it needs no epsilon."""

    def __init__(self, weights: Iterable[Tensor], rate: float = 0, decay: float = 0) -> None:
        super().__init__(weights, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
            state["step"] += 1
            mean = state["mean"].lerp_(weight.grad, 1 - _MEAN_BETA)
            square = state["square"].lerp_(weight.grad.square(), 1 - _SQUARE_BETA)
            mean_correction = 1 - _MEAN_BETA ** state["step"]
            square_correction = 1 - _SQUARE_BETA ** state["step"]
            angle = mean.atan2((square / square_correction).sqrt_())
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(angle, alpha=group["lr"] / mean_correction)


def descend_by_sign(table: Tensor, ids: Tensor, grad: Tensor, rate: float, decay: float) -> None:
    """Change only the rows in the batch. Examples that share an id pool their gradient first."""
    rows, places = ids.unique(return_inverse=True)
    pooled = grad.new_zeros(len(rows), table.shape[1]).index_add_(0, places, grad)
    table[rows] = table[rows] * (1 - rate * decay) - rate * pooled.sign()
