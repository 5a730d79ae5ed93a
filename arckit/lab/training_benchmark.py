"""The benchmark of training: its gradients and its speed, against stock transformers with peft."""

from collections.abc import Sequence

import torch
from torch.nn.functional import cross_entropy

from arckit.llm.format import Example
from arckit.llm.forward import Recompute
from arckit.llm.training import summed_loss
from arckit.llm.transformer import Transformer


def gradient_error(model: Transformer, batch: list[Example], plans: Sequence[Recompute]) -> float:
    """The largest relative difference from the network's own pass, in the loss or any gradient."""
    weights, generator = list(model.trainable.values()), torch.Generator().manual_seed(0)
    for weight in weights:  # half of LoRA starts at zero, which would hide the other half's errors
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator).to(weight)

    def outcome(loss: torch.Tensor) -> list[torch.Tensor]:
        return [loss.detach(), *torch.autograd.grad(loss, weights)]

    expected = outcome(torch.stack([_stock_loss(model, example) for example in batch]).sum())
    return max(
        float((ours - theirs).norm() / theirs.norm())
        for plan in plans
        for ours, theirs in zip(outcome(summed_loss(model, batch, plan)), expected, strict=True)
    )


def _stock_loss(model: Transformer, example: Example) -> torch.Tensor:
    tokens, positions, learn = (torch.tensor([part], device=model.device) for part in example)
    with model.autocast():
        logits = model.network(tokens, tokens >= 0, position_ids=positions, use_cache=False).logits
    return cross_entropy(logits[:, :-1][learn[:, 1:]].float(), tokens[learn], reduction="sum")
