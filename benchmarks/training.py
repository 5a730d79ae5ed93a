"""Measure training: its gradients, its counted work at full size, and its speed."""

from collections.abc import Callable, Sequence
from statistics import fmean, median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from arckit import Format, Task, load_model
from arckit.config import LoopConfig
from arckit.format import Example
from arckit.llm.architectures import ARCHITECTURES
from arckit.llm.demonstrations import SequenceMaker
from arckit.llm.forward import Forward, Recompute
from arckit.llm.training import Examples, make_optimizers, train
from arckit.presets import configure
from arckit.support.settings import Settings
from arckit.support.table import Table
from benchmarks.dry_run import GIB, GPUS, SHAPES, dry_run, random_model
from benchmarks.meter import Work

PLANS = [Recompute(), Recompute(True), Recompute(True, 1), Recompute(True, 2)]
# Each has a preset, the shape of its model, the card that the docs name for it, and more settings.
FITS: list[tuple[str, str, str, Settings]] = [
    ("architects-2024", "8b", "T4", {}),
    ("architects-plus", "8b", "T4", {}),
    ("architects-2024-local", "8b", "T4", {}),
    ("poe-2025", "8b", "T4", {}),
    ("nvarc-2025", "4b", "L4", {}),
    ("nvarc-2025", "4b", "T4", {"model.nf4": True, "train.optimizer": "adamw8bit"}),
]
_TINY = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
_TWO_PLAIN_STEPS = {
    "model.nf4": False,
    "model.backend": "transformers",
    "train.optimizer": "adamw",
    "train.sequences": 8,
}


def check_gradients(tasks: Sequence[Task]) -> Table:
    """Return the largest relative error in tiny random models, over all ways to recompute."""
    batch = [Format().example(task.train, 256) for task in tasks[:3]]
    table = Table()
    for architecture in ARCHITECTURES:
        row: dict[str, object] = {"architecture": architecture}
        for name, nf4 in (("float32", False), ("NF4", True)):
            config = configure("architects-2024", {"model.nf4": nf4})
            model = random_model({"model_type": architecture, **_TINY}, config, torch.float32)
            row[name] = gradient_error(model, batch, PLANS)
        table.append(row)
    return table


def gradient_error(model: Forward, batch: list[Example], plans: Sequence[Recompute]) -> float:
    """Return the largest relative difference from the stock pass, in the loss or any gradient."""
    weights = list(model.weights.values())
    generator = torch.Generator().manual_seed(0)
    for weight in weights:  # Half of LoRA starts at zero, which would hide the other half's errors.
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator).to(weight)

    def with_gradients(loss: torch.Tensor) -> list[torch.Tensor]:
        return [loss.detach(), *torch.autograd.grad(loss, weights)]

    expected = with_gradients(_stock_loss(model, batch))
    errors = []
    for plan in plans:
        actual = with_gradients(model.summed_loss(batch, plan))
        for ours, theirs in zip(actual, expected, strict=True):
            errors.append(float((ours - theirs).norm() / theirs.norm()))
    return max(errors)


def count_fits() -> Table:
    return Table(count_fit(*fit) for fit in FITS)


def count_fit(preset: str, shape: str, card: str, settings: Settings) -> dict[str, Any]:
    """Count a preset's longest training step and its longest search, on this card."""
    config = configure(preset, settings)
    gpu = GPUS[card]
    views = 2
    prompt_tokens = config.search.max_tokens - 1024
    with dry_run(SHAPES[shape], config, gpu) as run:
        step = run.step(config.train.max_tokens)
        passes = run.search(prompt_tokens, views)
        drafts = run.drafts(rows=4, tokens=24)
    search = sum(passes, Work())
    step_tokens = config.train.max_tokens * config.train.step_size
    return {
        "preset": preset,
        "card": card,
        "training GiB": step.peak / GIB,
        "search GiB": search.peak / GIB,
        "calculated ms a token in training": 1000 * gpu.seconds(step) / step_tokens,
        "in a prompt": 1000 * gpu.seconds(search) / (views * prompt_tokens),
        "operations a search pass": passes[-1].operations,
        "in a pass of 96 tokens": drafts.operations,
    }


def count_steps(tasks: Sequence[Task], lengths: int, shape: str = "8b") -> Table:
    """Count steps of `architects-2024` on a T4, at so many quantiles of the tasks' lengths."""
    config = configure("architects-2024")
    gpu = GPUS["T4"]
    examples = [Format().example(task.train, config.train.max_tokens) for task in tasks]
    real_lengths = [len(example.tokens) for example in examples]
    quantiles = (np.arange(lengths) + 0.5) / lengths
    chosen_lengths = np.quantile(real_lengths, quantiles).astype(int).tolist()
    tokens = sum(chosen_lengths) * config.train.step_size

    table = Table()
    for name, method in (("ours", train), ("stock", stock_train)):
        with dry_run(SHAPES[shape], config, gpu) as run:
            steps = [run.step(length, method) for length in chosen_lengths]
            plan = run.model.plan_recomputation(int(median(real_lengths)), 0.9 * run.free_bytes())
        table.append(
            {
                "method": name,
                "TFLOP a step": fmean(step.flops for step in steps) / 1e12,
                "GB moved a step": fmean(step.moved for step in steps) / 1e9,
                "peak GiB": max(step.peak for step in steps) / GIB,
                "calculated ms a token": 1000 * sum(map(gpu.seconds, steps)) / tokens,
                "layers recomputed at the median": plan.layers if method is train else "all",
            }
        )
    return table


def time_lora(name: str, tasks: Sequence[Task], count: int) -> Table:
    """Time a step of our loop and then of the stock one, with a fresh adapter, on `count` tasks."""
    model = load_model(name, preset="architects-2024", settings=_TWO_PLAIN_STEPS)
    maker = SequenceMaker(model.format, model.config.views, model.config.train)

    def second_step_seconds(method: Callable[..., object], task: Task) -> float:
        """The first step allocates, so it is not timed."""
        examples = maker.examples([task], range(model.config.train.sequences), 0)
        ends: list[float] = []
        model.reset()
        method(
            model.add_adapter(),
            examples,
            model.config.train,
            on_step=lambda *_: ends.append(perf_counter()),
        )
        return ends[1] - ends[0]

    table = Table()
    for task in tasks[:count]:
        ours = second_step_seconds(train, task)
        stock = second_step_seconds(stock_train, task)
        table.append({"task": task.id, "our seconds": ours, "stock": stock, "ratio": stock / ours})
    return table


def stock_train(
    model: Forward, examples: Examples, config: LoopConfig, on_step: Callable[..., object]
) -> None:
    """Train as is usual, by transformers' forward pass with peft, and recompute every layer."""
    model.network.train()
    for layer in model.trained_layers:
        layer.gradient_checkpointing = True
    weights = model.weights
    [optimizer] = make_optimizers(weights, config)
    for number, batch in enumerate(examples.batches(config.batch_size), 1):
        targets = sum(int(np.count_nonzero(example.learn)) for example in batch)
        (_stock_loss(model, batch) / targets).backward()
        if number % config.accumulation == 0:
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            on_step()
    model.network.eval()


def _stock_loss(model: Forward, batch: list[Example]) -> torch.Tensor:
    device = model.network.device

    def padded(rows: Sequence[Sequence[float]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)

    tokens = padded([example.tokens for example in batch])
    positions = padded([example.positions for example in batch])
    is_target = padded([example.learn for example in batch])[:, 1:]
    options = {}
    if not model.format.is_sequential:
        # Without a mask, transformers would take each jump in the positions for a new sequence.
        options = {"position_ids": positions, "attention_mask": tokens >= 0}
    with torch.autocast(device.type, model.dtype, enabled=model.dtype != torch.float32):
        logits = model.network(tokens, use_cache=False, **options).logits[:, :-1]
    return cross_entropy(logits[is_target].float(), tokens[:, 1:][is_target], reduction="sum")
