"""The benchmark of training: its gradients and its speed, against stock transformers with peft."""

from collections.abc import Callable, Sequence

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from arckit.config import LoopConfig
from arckit.llm.format import Example
from arckit.llm.forward import Recompute
from arckit.llm.training import Examples, make_optimizers, summed_loss
from arckit.llm.transformer import Transformer


def gradient_error(model: Transformer, batch: list[Example], plans: Sequence[Recompute]) -> float:
    """The largest relative difference from the network's own pass, in the loss or any gradient."""
    weights, generator = list(model.trainable.values()), torch.Generator().manual_seed(0)
    for weight in weights:  # half of LoRA starts at zero, which would hide the other half's errors
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator).to(weight)

    def outcome(loss: torch.Tensor) -> list[torch.Tensor]:
        return [loss.detach(), *torch.autograd.grad(loss, weights)]

    expected = outcome(_stock_loss(model, batch))
    return max(
        float((ours - theirs).norm() / theirs.norm())
        for plan in plans
        for ours, theirs in zip(outcome(summed_loss(model, batch, plan)), expected, strict=True)
    )


def _stock_loss(model: Transformer, batch: list[Example]) -> torch.Tensor:
    rows = ([torch.tensor(row) for row in part] for part in zip(*batch, strict=True))
    tokens, positions, learn = (
        pad_sequence(row, batch_first=True).to(model.device) for row in rows
    )
    layout = {"position_ids": positions, "attention_mask": tokens >= 0}
    with model.autocast():
        options = {} if model.card.format.is_sequential else layout
        logits = model.network(tokens, use_cache=False, **options).logits[:, :-1]
    wanted = learn[:, 1:]
    return cross_entropy(logits[wanted].float(), tokens[:, 1:][wanted], reduction="sum")


def stock_train(
    model: Transformer, examples: Examples, config: LoopConfig, on_step: Callable[..., object]
) -> None:
    """The usual loop: transformers' forward pass with peft, and every layer recomputed."""
    network, weights = model.network.train(), model.trainable
    for layer in model.trained_layers:
        layer.gradient_checkpointing = True
    [optimizer] = make_optimizers(weights, config)
    for number, batch in enumerate(examples.batches(config.batch_size), 1):
        (_stock_loss(model, batch) / sum(sum(each.learn) for each in batch)).backward()
        if number % config.accumulation == 0:
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            on_step()
    network.eval()
