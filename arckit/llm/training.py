"""The training loop of a language model, for pre-training and test-time training alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

import torch

from arckit.config import LoopConfig
from arckit.format import Example
from arckit.llm.forward import Forward, Recompute
from arckit.neural.checkpoints import Weights, read_checkpoint, save_checkpoint
from arckit.neural.devices import fast_products, free_memory
from arckit.neural.group import ProcessGroup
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

    def step_count(self, config: LoopConfig) -> int:
        return math.ceil(self.count / config.step_size)

    def batches(self, size: int, start: int = 0) -> Iterator[list[Example]]:
        """Yield batches of similar lengths in a drawn order, from the batch `start` on."""
        order = seeded(self.seed, "examples").permutation(self.count)
        for first in range(start - start % _POOL, math.ceil(self.count / size), _POOL):
            indices = order[first * size : (first + _POOL) * size].tolist()
            pool = sorted(map(self.make, indices), key=lambda example: len(example.tokens))
            offsets = seeded(self.seed, "batches", first).permutation(range(0, len(pool), size))
            for offset in offsets[max(start - first, 0) :]:
                yield pool[offset : offset + size]
            del pool  # before the next is built


class FinishedStep(NamedTuple):
    progress: float  # of the training, from 0 to 1
    loss: float
    seconds: float
    tokens: int


@if_out_of_memory(_ADVICE)
def train(
    forward: Forward,
    examples: Examples,
    config: LoopConfig,
    checkpoint: Path | None = None,
    deadline: float = math.inf,
    on_step: Callable[[FinishedStep], None] = lambda step: None,
    group: ProcessGroup = ProcessGroup(),
    is_temporary: bool = False,
) -> list[float]:
    """Train `forward.weights`, from `checkpoint` if it exists, and return each step's loss."""
    loop = _LanguageModelLoop(forward, examples, config, checkpoint, group)
    loop.is_temporary = is_temporary
    forward.network.train().zero_grad()  # a loop of the user's may have left gradients
    try:
        for _ in loop.take_steps(loop.step, deadline):
            on_step(FinishedStep(loop.progress, loop.losses[-1], loop.seconds, loop.tokens))
    finally:  # a notebook goes on after an interrupt
        forward.network.eval().zero_grad()
    return loop.losses


def has_good_loss(losses: Sequence[float], config: LoopConfig) -> bool:
    return len(losses) >= _RECENT and fmean(losses[-_RECENT:]) < config.good_loss


class _LanguageModelLoop(Loop):
    def __init__(
        self,
        forward: Forward,
        examples: Examples,
        config: LoopConfig,
        checkpoint: Path | None,
        group: ProcessGroup,
    ) -> None:
        self.forward = forward
        self.weights = list(forward.weights.values())
        self.optimizers = make_optimizers(forward.weights, config)
        self.scaler = loss_scaler(forward.dtype, _LOSS_SCALE)
        super().__init__(examples.step_count(config), config, checkpoint, group)
        self._groups = [group for each in self.optimizers for group in each.param_groups]
        self._peak_rates = [parameters["lr"] for parameters in self._groups]
        self._batches = examples.batches(config.batch_size, len(self.losses) * config.accumulation)
        self._memory_failures = 0

    def step(self) -> None:
        for parameters, peak in zip(self._groups, self._peak_rates, strict=True):
            parameters["lr"] = peak * rate_factor(self.reached, self.steps, self.config)
        sequences = list(chain.from_iterable(islice(self._batches, self.config.accumulation)))
        began = perf_counter()
        with fast_products(self.forward.network.device):
            self.losses.append(self._descend(sequences))
        self.seconds = perf_counter() - began
        self.tokens = sum(len(example.tokens) for example in sequences)
        if has_good_loss(self.losses, self.config):
            self.reached = self.steps

    def _descend(self, sequences: list[Example]) -> float:
        loss = self._backward_within_memory(sequences)
        self.group.all_reduce_gradients(self.weights)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()
        return self.group.all_reduce(loss).item()

    def _backward_within_memory(self, sequences: list[Example]) -> torch.Tensor:
        while True:
            share = _MEMORY_SHARES[self._memory_failures]
            try:
                return self._backward(sequences, share)
            except (RuntimeError, MemoryError) as error:
                if not (is_out_of_memory(error) and self.config.gradient_checkpointing and share):
                    raise
            self.forward.network.zero_grad()  # some gradients may be half done
            self._memory_failures += 1

    def _backward(self, sequences: list[Example], memory_share: float) -> torch.Tensor:
        """Accumulate the gradients of this process's sequences, and return their loss."""
        # The mean is over the whole step's tokens, so how a step is divided makes no difference.
        summed_weights = sum(sum(example.learn) for example in sequences)
        # Each process takes a part of every batch, so that all have equally long sequences.
        waiting = sequences[self.group.rank :: self.group.size]
        total = torch.zeros((), device=self.forward.network.device)
        while waiting:
            rows, plan = self._micro_batch(waiting, memory_share)
            loss = self.forward.summed_loss(waiting[:rows], plan) / summed_weights
            self.scaler.scale(loss).backward()
            total = total + loss.detach()
            waiting = waiting[rows:]
        self.scaler.scale(total)  # it starts on first use, and a process may have no sequence
        return total

    def _micro_batch(self, waiting: Sequence[Example], share: float) -> tuple[int, Recompute]:
        """Take fewer sequences at once before recomputing any layer, which costs more."""
        most = self.config.at_once or math.ceil(self.config.batch_size / self.group.size)
        if not self.config.gradient_checkpointing:
            return most, Recompute()
        memory = share * free_memory(self.forward.network.device)
        for rows in range(min(most, len(waiting)), 0, -1):
            tokens = rows * max(len(example.tokens) for example in waiting[:rows])
            plan = self.forward.plan_recomputation(tokens, memory)
            if not plan.layers:
                break
        return rows, plan

    def _load(self, path: Path) -> dict[str, Any]:
        return read_checkpoint(path).restore(self.forward.weights, self.optimizers).notes

    def _save(self, path: Path, **notes: Any) -> bool:
        kept = self.optimizers if self.reached < self.steps else []
        return self.group.is_main and save_checkpoint(path, self.forward.weights, kept, **notes)


def make_optimizers(weights: Weights, config: LoopConfig) -> list[torch.optim.Optimizer]:
    inner = {n: w for n, w in weights.items() if "embed_tokens" not in n and "lm_head" not in n}
    embeddings = [weight for name, weight in weights.items() if name not in inner]
    vectors = [weight for weight in inner.values() if weight.ndim == 1]
    matrices = [weight for weight in inner.values() if weight.ndim == 2]
    groups: list[dict[str, Any]] = [
        {"params": embeddings, "lr": config.embedding_learning_rate},
        {"params": vectors, "weight_decay": 0},
    ]
    rate = config.learning_rate
    decay = config.weight_decay
    if config.optimizer == "adamw8bit":
        from bitsandbytes.optim.adamw import AdamW8bit

        return [AdamW8bit([*groups, {"params": matrices}], rate, weight_decay=decay)]
    adamw = partial(torch.optim.AdamW, lr=rate, weight_decay=decay, fused=True)
    if config.optimizer == "adamw":
        return [adamw([*groups, {"params": matrices}])]
    muon = Muon(matrices, rate, decay, config.muon_rounds, config.muon_momentum)
    return [adamw(groups), muon]
