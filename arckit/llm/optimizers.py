"""The optimizers, with a learning rate of their own for the two embedding matrices."""

from collections import defaultdict
from typing import Any

import torch

from arckit.config import LoopConfig

_MOMENTUM = 0.95
# Newton-Schulz: five rounds of this polynomial take every singular value close to one.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315


def make_optimizers(
    weights: dict[str, torch.nn.Parameter], config: LoopConfig
) -> list[torch.optim.Optimizer]:
    embeddings: list[torch.Tensor] = []
    matrices: list[torch.Tensor] = []
    vectors: list[torch.Tensor] = []
    for name, weight in weights.items():
        is_embedding = "embed_tokens" in name or "lm_head" in name
        (embeddings if is_embedding else matrices if weight.ndim == 2 else vectors).append(weight)
    rate, decay = config.learning_rate, config.weight_decay
    groups: list[dict[str, Any]] = [
        {"params": embeddings, "lr": config.embedding_learning_rate},
        {"params": vectors, "weight_decay": 0},
    ]
    if config.optimizer == "adamw8bit":
        from bitsandbytes.optim.adamw import AdamW8bit

        return [AdamW8bit([*groups, {"params": matrices}], rate, weight_decay=decay)]
    if config.optimizer == "adamw":
        return [torch.optim.AdamW([*groups, {"params": matrices}], rate, weight_decay=decay)]
    return [torch.optim.AdamW(groups, rate, weight_decay=decay), Muon(matrices, rate, decay)]


class Muon(torch.optim.Optimizer):
    """As torch's with `match_rms_adamw`, but in float32: most CPUs and the T4 lack bfloat16."""

    def __init__(self, matrices: list[torch.Tensor], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay})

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
            updates = _orthogonal(torch.stack([update for _, update in pairs]))
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=0.2 * group["lr"] * max(shape) ** 0.5)


def _orthogonal(x: torch.Tensor) -> torch.Tensor:
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)  # [matrices, short side, long side]
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
