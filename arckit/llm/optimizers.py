"""The optimizers, with a learning rate of their own for the two embedding matrices."""

from typing import Any

import torch

from arckit.config import LoopConfig
from arckit.neural.muon import Muon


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
