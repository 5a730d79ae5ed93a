"""The one training loop, for pre-training and test-time training alike."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from arckit.config import LoopConfig
from arckit.llm.batches import Examples
from arckit.llm.checkpoint import load_checkpoint, save_checkpoint
from arckit.llm.format import Example
from arckit.llm.model import Model

OnStep = Callable[[float, float], None]  # how far along the schedule, from 0 to 1, and the loss
_PATIENCE = 3  # losses in a row that may overflow; in float16 such a step is skipped


def train(
    model: Model,
    examples: Examples,
    config: LoopConfig,
    checkpoint: Path | None = None,
    deadline: float = math.inf,
    on_step: OnStep | None = None,
) -> list[float]:
    """Train `model.trainable`, from `checkpoint` if it exists. Returns the loss at each step.

    If the steps are too slow to end by `deadline`, the schedule is run through in fewer.
    """
    weights = model.trainable
    optimizers = _optimizers(weights, config)
    scaler = torch.GradScaler(model.device.type, enabled=model.dtype == torch.float16)
    losses: list[float] = []
    steps, reached = step_count(examples, config), 0.0
    if checkpoint and checkpoint.exists():
        notes = load_checkpoint(checkpoint, weights, optimizers)
        losses, reached = notes["losses"], notes["reached"]
        if notes["scaler"]:
            scaler.load_state_dict(notes["scaler"])

    rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    batches = examples.batches(config.batch_size, start=len(losses) * config.accumulation)
    saved_at = time.time()
    model.network.train()
    while reached < steps and (began := time.time()) < deadline:
        for group, peak in rates:
            group["lr"] = peak * rate_factor(reached, steps, config)
        losses.append(_step(model, list(islice(batches, config.accumulation)), optimizers, scaler))
        now = time.time()
        reached += max(1, (steps - reached) * (now - began) / (deadline - began))
        reached = steps if now >= deadline else min(reached, steps)
        due = reached == steps or now >= saved_at + config.checkpoint_seconds
        diverged = not any(map(math.isfinite, losses[-_PATIENCE:])) and len(losses) >= _PATIENCE
        if diverged or (due and not all(weight.isfinite().all() for weight in weights.values())):
            raise FloatingPointError(f"training went NaN by step {len(losses)}")
        if checkpoint and due:
            notes = {"losses": losses, "reached": reached, "scaler": scaler.state_dict()}
            save_checkpoint(checkpoint, weights, optimizers if reached < steps else [], **notes)
            saved_at = time.time()
        if on_step:
            on_step(reached / steps, losses[-1])
    model.network.eval()
    return losses


def step_count(examples: Examples, config: LoopConfig) -> int:
    return math.ceil(examples.batch_count(config.batch_size) / config.accumulation)


def rate_factor(step: float, steps: int, config: LoopConfig) -> float:
    """A linear warm-up, then the schedule. No step is spent at a rate of zero."""
    warmup = math.floor(config.warmup * steps if config.warmup < 1 else config.warmup)
    if step < warmup:
        return min((step + 1) / warmup, 1)
    done = (step - warmup) / (steps - warmup)
    factors = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
    return factors[config.schedule]


def summed_loss(model: Model, batch: Sequence[Example]) -> torch.Tensor:
    def padded(rows: Sequence[Sequence[Any]], filler: int) -> torch.Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_value=filler).to(model.device)

    tokens = padded([example.tokens for example in batch], model.card.format.eos)
    learn = padded([example.learn for example in batch], False)[:, 1:]
    with model.autocast():
        logits = model.network(
            input_ids=tokens,
            position_ids=padded([example.positions for example in batch], 0),
            # Padding is on the right and needs no mask. But without one, transformers takes
            # each jump in grid-aligned positions for the start of another sequence.
            attention_mask=torch.ones_like(tokens),
            use_cache=False,
        ).logits
    return cross_entropy(logits[:, :-1][learn].float(), tokens[:, 1:][learn], reduction="sum")


def _step(
    model: Model,
    batches: Sequence[Sequence[Example]],
    optimizers: Sequence[torch.optim.Optimizer],
    scaler: torch.GradScaler,
) -> float:
    # The mean over the whole step's tokens, so that accumulation equals a larger batch.
    counted = max(sum(sum(example.learn) for batch in batches for example in batch), 1)
    total = 0.0
    for batch in batches:
        loss = summed_loss(model, batch) / counted
        scaler.scale(loss).backward()
        total += loss.item()
    for optimizer in optimizers:
        scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.trainable.values(), 1.0)
    for optimizer in optimizers:
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()
    return total


def _optimizers(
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
    return [
        torch.optim.AdamW(groups, rate, weight_decay=decay),
        torch.optim.Muon(matrices, rate, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
    ]
