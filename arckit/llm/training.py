"""The one training loop, for pre-training and test-time training alike."""

import math
import time
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from arckit.config import LoopConfig
from arckit.errors import if_out_of_memory
from arckit.llm.batches import Examples
from arckit.llm.format import Example
from arckit.llm.model import Model
from arckit.llm.optimizers import make_optimizers
from arckit.neural.checkpoint import load_checkpoint, save_checkpoint
from arckit.neural.device import loss_scaler
from arckit.neural.schedule import OnStep, advance, check_finite, rate_factor
from arckit.neural.team import Team

_LOSS_SCALE = 2.0**10  # from torch's 2**16, a short training would spend its steps coming down
_RECENT = 4  # steps, whose mean loss is compared with `good_loss`
_ADVICE = (
    "too little memory to train; set train.at_once=1 and train.gradient_checkpointing=true, "
    "which change no result, or else lower train.max_tokens or train.lora_rank"
)


@if_out_of_memory(_ADVICE)
def train(
    model: Model,
    examples: Examples,
    config: LoopConfig,
    checkpoint: Path | None = None,
    deadline: float = math.inf,
    on_step: OnStep | None = None,
    team: Team = Team(),
) -> list[float]:
    """Train `model.trainable`, from `checkpoint` if it exists. Returns the loss at each step.

    If the steps are too slow to end by `deadline`, the schedule is run through in fewer.
    """
    weights = model.trainable
    optimizers = make_optimizers(weights, config)
    scaler = loss_scaler(model.device, model.dtype, _LOSS_SCALE)
    losses: list[float] = []
    steps, reached = step_count(examples, config), 0.0
    if checkpoint and checkpoint.exists():
        notes = load_checkpoint(checkpoint, weights, optimizers)
        losses, reached = notes["losses"], notes["reached"]
        if notes["scaler"]:
            scaler.load_state_dict(notes["scaler"])
    team.check_in_step(len(losses), checkpoint)

    at_once = config.at_once or config.batch_size
    rates = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    batches = examples.batches(config.batch_size, start=len(losses) * config.accumulation)
    saved_at = time.time()
    model.network.train()
    while reached < steps and (began := time.time()) < deadline:
        for group, peak in rates:
            group["lr"] = peak * rate_factor(reached, steps, config)
        sequences = list(chain.from_iterable(islice(batches, config.accumulation)))
        losses.append(_step(model, sequences, at_once, optimizers, scaler, team))
        now = time.time()
        is_good = len(losses) >= _RECENT and fmean(losses[-_RECENT:]) < config.good_loss
        reached = steps if is_good else advance(reached, steps, now - began, deadline - began)
        due = reached == steps or now >= saved_at + config.checkpoint_seconds
        check_finite(losses, weights.values() if due else ())
        if checkpoint and due and team.leads:
            notes = {"losses": losses, "reached": reached, "scaler": scaler.state_dict()}
            save_checkpoint(checkpoint, weights, optimizers if reached < steps else [], **notes)
            saved_at = time.time()
        if on_step:
            on_step(reached / steps, losses[-1])
    model.network.eval()
    return losses


def step_count(examples: Examples, config: LoopConfig) -> int:
    return math.ceil(examples.batch_count(config.batch_size) / config.accumulation)


def predictions(model: Model, batch: Sequence[Example]) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits for each token that carries loss, and those tokens."""

    def padded(rows: Sequence[Sequence[Any]], filler: int) -> torch.Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_value=filler).to(model.device)

    tokens = padded([example.tokens for example in batch], model.card.format.eos)
    learn = padded([example.learn for example in batch], False)[:, 1:]
    layout = {}  # padding is on the right and needs no mask
    if not model.card.format.is_sequential:
        layout = {
            "position_ids": padded([example.positions for example in batch], 0),
            # Without a mask, transformers takes each jump for the start of another sequence.
            "attention_mask": torch.ones_like(tokens),
        }
    with model.autocast():
        logits = model.network(input_ids=tokens, use_cache=False, **layout).logits
    return logits[:, :-1][learn].float(), tokens[:, 1:][learn]


def summed_loss(model: Model, batch: Sequence[Example]) -> torch.Tensor:
    return cross_entropy(*predictions(model, batch), reduction="sum")


def _step(
    model: Model,
    sequences: Sequence[Example],
    at_once: int,
    optimizers: Sequence[torch.optim.Optimizer],
    scaler: torch.GradScaler,
    team: Team,
) -> float:
    # The mean over the whole step's tokens, so that how the step is divided makes no difference.
    counted = max(sum(sum(example.learn) for example in sequences), 1)
    own, total = team.part(sequences), torch.zeros((), device=model.device)
    scale = scaler.scale(torch.ones_like(total))
    for first in range(0, len(own), at_once):
        loss = summed_loss(model, own[first : first + at_once]) / counted
        (loss * scale).backward()
        total += loss.detach()
    team.add_gradients(model.trainable.values())
    for optimizer in optimizers:
        scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.trainable.values(), 1.0)
    for optimizer in optimizers:
        scaler.step(optimizer)
        optimizer.zero_grad()
    scaler.update()
    return team.add(total).item()
