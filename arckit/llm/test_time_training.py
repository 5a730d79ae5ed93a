"""Test-time training: the model learns from augmented views of a task's demonstrations."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch

from arckit.augmentations import training_view
from arckit.config import Config
from arckit.format import Example, Format
from arckit.llm.training import Examples, summed_loss, train
from arckit.llm.transformer import Transformer
from arckit.neural.checkpoints import restore, snapshot
from arckit.solver import Budget, Setup
from arckit.support.seeds import seeded
from arckit.tasks.task import Task

_PROBES = 4  # views, on which a task's loss is measured
_FOCUS = 32  # tokens an output, at most; or a large grid's easy background would hide any mistake


class Adapter:
    """The weights that train, be they LoRA's or all. They are made once, and reset in place."""

    def __init__(self, model: Transformer, setup: Setup) -> None:
        self.model, self.config, self.seed = model, setup.config, setup.seed
        self.on_progress = setup.on_progress
        model.adapt(self.config.train, self.seed)
        self._initial = snapshot(model.trainable)

    def train(
        self,
        tasks: Sequence[Task],
        checkpoint: Path | None = None,
        budget: Budget = Budget(),
        turns: range | None = None,
    ) -> list[float]:
        """`turns` are the numbers of the sequences to take of each task, for a task's own round.

        Its checkpoint only guards against a crash.
        """
        config = _smaller(_fitted(self.config, turns), tasks, budget.memory_retries)
        first = turns.start if turns else 0
        examples = demonstrations(tasks, self.model.card.format, config, self.seed, first)
        options = checkpoint, budget.train_deadline, self._on_step
        return train(self.model, examples, config.train, *options, is_temporary=bool(turns))

    def reset(self) -> None:
        restore(self.model.trainable, self._initial)

    @torch.no_grad()
    def loss_on(self, task: Task) -> float:
        examples = demonstrations([task], self.model.card.format, self.config, self.seed)
        probes = list(map(examples.make, range(_PROBES)))
        total = sum(summed_loss(self.model, [probe]).item() for probe in probes)
        outputs = sum(after > before for p in probes for before, after in pairwise(p.learn))
        return total / max(min(sum(sum(probe.learn) for probe in probes), _FOCUS * outputs), 1)

    @contextmanager
    def undone(self) -> Iterator[None]:
        trained = snapshot(self.model.trainable)
        self.reset()
        try:
            yield
        finally:
            restore(self.model.trainable, trained)

    def _on_step(self, progress: float, loss: float) -> None:
        logging.getLogger(__name__).info(note := f"training {progress:.0%}, loss {loss:.4f}")
        self.on_progress(note, progress)


def demonstrations(
    tasks: Sequence[Task], format: Format, config: Config, seed: int, first: int = 0
) -> Examples:
    def make(index: int) -> Example:
        turn, task = first + index // len(tasks), tasks[index % len(tasks)]
        view = training_view(task, turn, config.views, seeded(seed, task.id, "train", turn))
        pairs = view.of(task).train
        return format.example(pairs, config.train.max_tokens, config.train.first_output)

    return Examples(len(tasks) * config.train.sequences, make, seed)


def _fitted(config: Config, turns: range | None) -> Config:
    """With the schedule made for so many sequences."""
    train = config.train
    if not turns or (train.mode != "joint" and len(turns) == train.sequences):
        return config
    if train.warmup >= 1:  # steps, which could outlast a short training
        share = train.warmup * train.step_size / train.sequences
        train = replace(train, warmup=min(share, 0.5))
    if train.optimizer == "muon" and turns.stop < train.sequences:  # measured only for Muon
        boost = min((train.sequences / turns.stop) ** (1 / 3), 2)
        train = replace(train, learning_rate=boost * train.learning_rate)
    return replace(config, train=replace(train, sequences=len(turns)))


def _smaller(config: Config, tasks: Sequence[Task], halvings: int) -> Config:
    """First one sequence at a time, which trains the same; after that, shorter sequences."""
    train = config.train
    if halvings and (train.at_once or train.batch_size) > 1:
        train, halvings = replace(train, at_once=1), halvings - 1
    if halvings:
        longest = min(train.max_tokens, max(task.size for task in tasks))
        train = replace(train, max_tokens=longest >> halvings)
    return replace(config, train=train)
