"""Two optimizers that torch lacks in this form: Muon in float32, and Adam-atan2."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Newton-Schulz: five rounds of this polynomial take every singular value close to one.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315
_BETAS = 0.9, 0.95


class Muon(torch.optim.Optimizer):
    """As torch's with `match_rms_adamw`, but in float32: most CPUs and the T4 lack bfloat16."""

    def __init__(
        self, matrices: list[Tensor], rate: float, decay: float, rounds: int | None = None
    ) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay})
        self.defaults["rounds"] = rounds or _ROUNDS

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        by_shape = defaultdict(list)
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            wide = (weight.T, update.T) if len(weight) > weight.shape[1] else (weight, update)
            by_shape[wide[0].shape].append(wide)
        for shape, pairs in by_shape.items():
            updates = _orthogonal(
                torch.stack([update for _, update in pairs]), self.defaults["rounds"]
            )
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=0.2 * group["lr"] * max(shape) ** 0.5)


def _orthogonal(x: Tensor, rounds: int) -> Tensor:
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)  # [matrices, short side, long side]
    for _ in range(rounds):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x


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
