"""Training a language model, for pre-training and test-time training alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from arckit.config import LoopConfig
from arckit.format import Example
from arckit.llm.forward import Recompute, plan_recomputation, predictions
from arckit.llm.transformer import Transformer
from arckit.neural.checkpoints import Weights, read_checkpoint, save_checkpoint
from arckit.neural.devices import ProcessGroup, free_memory
from arckit.neural.loop import Loop, loss_scaler, rate_factor
from arckit.neural.optimizers import Muon
from arckit.support.errors import if_out_of_memory, is_out_of_memory
from arckit.support.seeds import seeded

_POOL = 512  # batches that are built and sorted together
_LOSS_SCALE = 2.0**10  # from torch's 2**16, a short training would spend its steps coming down
_MEMORY_SHARES = 0.9, 0.5, 0  # of what is free, at first and after each time that it ran out
_RECENT = 4  # steps, whose mean loss is compared with `good_loss`
_ADVICE = (
    "too little memory to train; set train.at_once=1 and train.gradient_checkpointing=true, "
    "which change no result, or else lower train.max_tokens or train.lora_rank"
)


@dataclass(frozen=True)
class Examples:
    """`make(index)` always gives the same example, so a resumed run sees the same data."""

    count: int
    make: Callable[[int], Example]
    seed: int

    def batch_count(self, size: int) -> int:
        return math.ceil(self.count / size)

    def batches(self, size: int, start: int = 0) -> Iterator[list[Example]]:
        order = seeded(self.seed, "examples").permutation(self.count)
        for first in range(start - start % _POOL, self.batch_count(size), _POOL):
            indices = order[first * size : (first + _POOL) * size].tolist()
            pool = sorted(map(self.make, indices), key=lambda example: len(example.tokens))
            starts = seeded(self.seed, "batches", first).permutation(range(0, len(pool), size))
            for at in starts[max(start - first, 0) :]:
                yield pool[at : at + size]
            del pool  # before the next is built


@dataclass(eq=False)
class _Training(Loop):
    model: Transformer
    examples: Examples
    config: LoopConfig
    checkpoint: Path | None
    group: ProcessGroup

    def __post_init__(self) -> None:
        model, config = self.model, self.config
        self.weights = list(model.trainable.values())
        self.optimizers = make_optimizers(model.trainable, config)
        self.scaler = loss_scaler(model.dtype, _LOSS_SCALE)
        super().__init__(step_count(self.examples, config), config, self.checkpoint, self.group)
        self._peaks = [(g, g["lr"]) for each in self.optimizers for g in each.param_groups]
        self._retreats, done = 0, len(self.losses) * config.accumulation
        self._batches = self.examples.batches(config.batch_size, done)

    def step(self) -> None:
        for parameters, peak in self._peaks:
            parameters["lr"] = peak * rate_factor(self.reached, self.steps, self.config)
        sequences = list(chain.from_iterable(islice(self._batches, self.config.accumulation)))
        began, tokens = perf_counter(), sum(len(example.tokens) for example in sequences)
        self.losses.append(self._descend(sequences))
        self.model.timed_steps.append((perf_counter() - began, tokens))
        if is_good(self.losses, self.config):
            self.reached = self.steps

    def _descend(self, sequences: list[Example]) -> float:
        while (total := self._accumulate(sequences)) is None:
            self.model.network.zero_grad()  # some may be half done
            self._retreats += 1
        self.group.all_reduce_gradients(self.weights)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        return self.group.all_reduce(total).item()

    def _accumulate(self, sequences: list[Example]) -> torch.Tensor | None:
        """The loss, once its gradient is in the weights. None asks for a try in less memory."""
        # The mean over the whole step's tokens, so that how it is divided makes no difference.
        counted = max(sum(sum(example.learn) for example in sequences), 1)
        waiting, total = self.group.shard(sequences), torch.zeros((), device=self.model.device)
        try:
            while waiting:
                rows, recompute = self._micro_batch(waiting)
                loss = summed_loss(self.model, waiting[:rows], recompute) / counted
                self.scaler.scale(loss).backward()
                total, waiting = total + loss.detach(), waiting[rows:]
        except (RuntimeError, MemoryError) as error:
            can_retreat = self.config.gradient_checkpointing and _MEMORY_SHARES[self._retreats]
            if not (can_retreat and is_out_of_memory(error)):
                raise
            return None
        self.scaler.scale(total)  # it starts on first use, and a process may have no sequence
        return total

    def _micro_batch(self, waiting: Sequence[Example]) -> tuple[int, Recompute]:
        """Fewer sequences at once cost less than a recomputed layer does."""
        most = self.config.at_once or self.config.batch_size
        if not self.config.gradient_checkpointing:
            return most, Recompute()
        memory = _MEMORY_SHARES[self._retreats] * free_memory(self.model.device)
        for rows in range(min(most, len(waiting)), 0, -1):
            tokens = rows * max(len(example.tokens) for example in waiting[:rows])
            if not (recompute := plan_recomputation(self.model, tokens, memory)).layers:
                break
        return rows, recompute

    def _load(self, path: Path) -> dict[str, Any]:
        return read_checkpoint(path).restore(self.model.trainable, self.optimizers).notes

    def _save(self, path: Path, **notes: Any) -> bool:
        kept = self.optimizers if self.reached < self.steps else []
        return self.group.is_main and save_checkpoint(path, self.model.trainable, kept, **notes)


@if_out_of_memory(_ADVICE)
def train(
    model: Transformer,
    examples: Examples,
    config: LoopConfig,
    checkpoint: Path | None = None,
    deadline: float = math.inf,
    on_step: Callable[[float, float], None] = lambda progress, loss: None,
    group: ProcessGroup = ProcessGroup(),
    is_temporary: bool = False,
) -> list[float]:
    """Train `model.trainable`, from `checkpoint` if it exists. Returns the loss at each step."""
    training = _Training(model, examples, config, checkpoint, group)
    training.is_temporary = is_temporary
    model.network.train()
    try:
        for _ in training.take_steps(training.step, deadline):
            on_step(training.progress, training.losses[-1])
    finally:  # a notebook goes on after an interrupt
        model.network.eval().zero_grad()
    return training.losses


def is_good(losses: Sequence[float], config: LoopConfig) -> bool:
    return len(losses) >= _RECENT and fmean(losses[-_RECENT:]) < config.good_loss


def step_count(examples: Examples, config: LoopConfig) -> int:
    return math.ceil(examples.batch_count(config.batch_size) / config.accumulation)


def summed_loss(
    model: Transformer, batch: Sequence[Example], recompute: Recompute = Recompute()
) -> torch.Tensor:
    return cross_entropy(*predictions(model, batch, recompute), reduction="sum")


def make_optimizers(weights: Weights, config: LoopConfig) -> list[torch.optim.Optimizer]:
    inner = {n: w for n, w in weights.items() if "embed_tokens" not in n and "lm_head" not in n}
    embeddings = [weight for name, weight in weights.items() if name not in inner]
    vectors, matrices = ([w for w in inner.values() if w.ndim == ndim] for ndim in (1, 2))
    rate, decay = config.learning_rate, config.weight_decay
    groups: list[dict[str, Any]] = [
        {"params": embeddings, "lr": config.embedding_learning_rate},
        {"params": vectors, "weight_decay": 0},
    ]
    if config.optimizer == "adamw8bit":
        from bitsandbytes.optim.adamw import AdamW8bit

        return [AdamW8bit([*groups, {"params": matrices}], rate, weight_decay=decay)]
    adamw = partial(torch.optim.AdamW, lr=rate, weight_decay=decay, fused=True)
    if config.optimizer == "adamw":
        return [adamw([*groups, {"params": matrices}])]
    return [adamw(groups), Muon(matrices, rate, decay, config.muon_rounds)]
