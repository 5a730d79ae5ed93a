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
            by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            updates = weights[0].new_empty(len(weights), *shape)
            for weight, update in zip(weights, updates, strict=True):
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                torch.lerp(weight.grad, momentum, _MOMENTUM, out=update)
            updates = _orthogonal(updates.float(), self.defaults["rounds"])
            for weight, update in zip(weights, updates, strict=True):
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=0.2 * group["lr"] * max(shape) ** 0.5)


def _orthogonal(x: Tensor, rounds: int) -> Tensor:
    """Of [matrices, rows, columns]. Each round multiplies by a polynomial of the Gram matrix."""
    short, long = sorted(x.shape[1:])
    is_wide = x.shape[1] == short
    x = x.div_(x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7))
    # On a long matrix it is cheaper to gather rounds in the small Gram matrix, and to apply them
    # together. Over three at a time would lose too much precision.
    at_once = 3 if long >= 2 * short else 1
    for done in range(0, rounds, at_once):
        gram = x @ x.mT if is_wide else x.mT @ x
        factor = product = _polynomial(gram)
        for _ in range(1, min(at_once, rounds - done)):
            factor = _polynomial(gram := factor @ gram @ factor)
            product = factor @ product
        x = product @ x if is_wide else x @ product.mT
    return x


def _polynomial(gram: Tensor) -> Tensor:
    result = gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC)
    result.diagonal(dim1=1, dim2=2).add_(_LINEAR)
    return result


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
