"""The benchmark of training: its gradients, its counted work at full size, and its speed."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean, median
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from arckit.config import LoopConfig
from arckit.format import Example, Format
from arckit.llm.forward import Recompute, plan_recomputation
from arckit.llm.model import load_model
from arckit.llm.model_files import ARCHITECTURES
from arckit.llm.test_time_training import demonstrations
from arckit.llm.training import Examples, make_optimizers, summed_loss, train
from arckit.llm.transformer import Transformer
from arckit.presets import configure
from arckit.support.settings import Settings
from arckit.support.table import Table
from arckit.tasks.task import Task
from benchmarks.dry_run import GIB, GPUS, SHAPES, dry_run, random_model

PLANS = [Recompute(), Recompute(True), Recompute(True, 1), Recompute(True, 2)]
# A preset, the shape of its model, the card that the docs name for it, and further settings.
FITS: list[tuple[str, str, str, Settings]] = [
    ("architects-2024", "8b", "T4", {}),
    ("architects-plus", "8b", "T4", {}),
    ("architects-2024-local", "8b", "T4", {}),
    ("poe-2025", "8b", "T4", {}),
    ("nvarc-2025", "4b", "L4", {}),
    ("nvarc-2025", "4b", "T4", {"model.nf4": True, "train.optimizer": "adamw8bit"}),
]
_TINY = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
_TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}


def check_gradients(tasks: Sequence[Task]) -> Table:
    """The largest relative error in tiny random models, over all ways to recompute."""
    batch, table = [Format().example(task.train, 256) for task in tasks[:3]], Table()
    for kind in ARCHITECTURES:
        table.append({"architecture": kind})
        for nf4 in (False, True):
            config = configure("architects-2024", {"model.nf4": nf4})
            model = random_model({"model_type": kind, **_TINY}, config, torch.float32)
            table[-1]["NF4" if nf4 else "float32"] = gradient_error(model, batch, PLANS)
    return table


def count_fit(preset: str, shape: str, card: str, settings: Settings) -> dict[str, Any]:
    """A preset's longest training step and its longest search, on this card."""
    config, gpu = configure(preset, settings), GPUS[card]
    with dry_run(SHAPES[shape], config, gpu) as run:
        step = run.step(config.train.max_tokens)
        search, last_pass = run.search(prompt := config.search.max_tokens - 1024, views=2)
    trained = config.train.max_tokens * config.train.step_size
    return {
        "preset": preset,
        "card": card,
        "training GiB": step.peak / GIB,
        "search GiB": search.peak / GIB,
        "calculated ms a token in training": 1000 * gpu.seconds(step) / trained,
        "in a prompt": 1000 * gpu.seconds(search) / (2 * prompt),
        "operations a search pass": last_pass.operations,
    }


def count_steps(tasks: Sequence[Task], lengths: int, shape: str = "8b") -> Table:
    """Steps of `architects-2024` on a T4, at evenly spaced quantiles of these tasks' lengths."""
    config, gpu, table = configure("architects-2024"), GPUS["T4"], Table()
    real = [len(Format().example(task.train, config.train.max_tokens).tokens) for task in tasks]
    chosen = np.quantile(real, (np.arange(lengths) + 0.5) / lengths).astype(int).tolist()
    for name, method in (("ours", train), ("stock", stock_train)):
        with dry_run(SHAPES[shape], config, gpu) as run:
            steps = [run.step(tokens, method) for tokens in chosen]
            plan = plan_recomputation(run.model, int(median(real)), 0.9 * run.free())
        tokens = sum(chosen) * config.train.step_size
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


def time_lora(model: str, tasks: Sequence[Task], turns: int) -> Table:
    """Our loop and the stock one take turns, each with a fresh adapter, on the same sequences."""
    settings = {"model.nf4": False, "model.backend": "transformers", "train.optimizer": "adamw"}
    loaded = load_model(model, preset="architects-2024", settings=settings | {"train.sequences": 8})
    adapter, config, table = loaded.adapter(), loaded.config, Table()

    def step_seconds(method: Callable[..., object], task: Task) -> float:
        examples, ends = demonstrations([task], loaded.format, config, 0), list[float]()
        adapter.reset()
        method(
            adapter.model, examples, config.train, on_step=lambda *_: ends.append(perf_counter())
        )
        return ends[1] - ends[0]  # the first step allocates

    for task in tasks[:turns]:
        ours, stock = map(partial(step_seconds, task=task), (train, stock_train))
        table.append({"task": task.id, "our seconds": ours, "stock": stock, "ratio": stock / ours})
    return table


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
