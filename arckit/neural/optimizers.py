"""Muon orthogonalizes each matrix's update, by the Newton-Schulz iteration."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
# Five rounds of this polynomial take every singular value close to one.
_ROUNDS = 5
_LINEAR = 3.4445
_CUBIC = -4.775
_QUINTIC = 2.0315


class Muon(torch.optim.Optimizer):
    """This is torch's with `match_rms_adamw`, in float32, as most CPUs and the T4 lack bfloat16."""

    def __init__(
        self,
        matrices: list[Tensor],
        rate: float,
        decay: float,
        rounds: int | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay})
        self.defaults["rounds"] = rounds or _ROUNDS
        self.defaults["momentum"] = momentum or _MOMENTUM

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        beta = self.defaults["momentum"]
        by_shape = defaultdict(list)  # matrices of one shape are orthogonalized as one batch
        for weight in group["params"]:
            if weight.grad is not None:  # the user may have frozen it
                by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            updates = weights[0].new_empty(len(weights), *shape)
            for weight, update in zip(weights, updates, strict=True):
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - beta)
                torch.lerp(weight.grad, momentum, beta, out=update)  # Nesterov's form
            updates = _orthogonal(updates.float(), self.defaults["rounds"])
            rate = 0.2 * group["lr"] * max(shape) ** 0.5  # for updates as large as AdamW's
            for weight, update in zip(weights, updates, strict=True):
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=rate)


def _orthogonal(x: Tensor, rounds: int) -> Tensor:
    """Each round multiplies `x` [matrices, rows, columns] by a polynomial of its Gram matrix."""
    short, long = sorted(x.shape[1:])
    is_wide = x.shape[1] == short
    x = x.div_(x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7))
    # On a long matrix it is cheaper to gather rounds in the small Gram matrix, and to apply them
    # together. Over three at a time would lose too much precision.
    at_once = 3 if long >= 2 * short else 1
    for done in range(0, rounds, at_once):
        gram = x @ x.mT if is_wide else x.mT @ x
        factor = _polynomial(gram)
        product = factor
        for _ in range(1, min(at_once, rounds - done)):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            product = factor @ product
        x = product @ x if is_wide else x @ product.mT
    return x


def _polynomial(gram: Tensor) -> Tensor:
    result = gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC)
    result.diagonal(dim1=1, dim2=2).add_(_LINEAR)
    return result
