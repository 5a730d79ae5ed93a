"""Test-time training: on demonstrations only, jointly, per task, or one task after another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from arckit.answers.solver import Budget
from arckit.config import Config
from arckit.llm.batches import Examples
from arckit.llm.format import Example, Format
from arckit.llm.model import Model
from arckit.llm.training import summed_loss, train
from arckit.neural.checkpoint import (
    DamagedCheckpoint,
    checkpoint_in,
    discard,
    load_checkpoint,
    restore,
    save_checkpoint,
    snapshot,
)
from arckit.neural.schedule import OnStep
from arckit.seeds import seeded
from arckit.tasks.task import Task
from arckit.tasks.views import draw_view

_PROBES = 8  # views, one for each symmetry


class Adaptation:
    """One adapter, built once and reset in place. Checkpoints go to `folder`, if given."""

    def __init__(
        self,
        model: Model,
        config: Config,
        seed: int,
        folder: Path | None = None,
        on_step: OnStep | None = None,
    ) -> None:
        self.model, self.config, self.seed = model, config, seed
        self.folder, self.on_step = folder, on_step
        model.adapt(config.train, seed)
        self._initial = snapshot(model.trainable)
        self._share: Sequence[Task] = ()  # that the weights belong to
        self._learnt: list[str] = []  # in sequence

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        share, mode = tasks if budget.adapt else (), self.config.train.mode
        if changed := share is not self._share:
            restore(self.model.trainable, self._initial)
            self._share, self._learnt = share, []
        if share and changed and mode == "joint":
            return self._train(share, checkpoint_in(self.folder, "joint", share), budget)
        # Another worker may have taken the sequence further in the meantime.
        path = checkpoint_in(self.folder, "sequence", share) if mode == "sequential" else None
        if path and path.exists():
            try:
                self._learnt = load_checkpoint(path, self.model.trainable, [])["learnt"]
            except DamagedCheckpoint as error:
                discard(path, error)
        return []

    def focus(self, task: Task, budget: Budget) -> None:
        mode = self.config.train.mode
        if mode == "joint" or not budget.adapt or task.id in self._learnt:
            return
        if mode == "per_task":
            restore(self.model.trainable, self._initial)
        # On a rule that the model knows, training would only fit it to the few demonstrations.
        if (known := self.config.train.known_loss) and self.loss_on(task) < known:
            return
        self._train([task], checkpoint := checkpoint_in(self.folder, "task", [task]), budget)
        if mode == "sequential":
            self._learnt.append(task.id)
            if sequence := checkpoint_in(self.folder, "sequence", self._share):
                save_checkpoint(sequence, self.model.trainable, [], learnt=self._learnt)
        if checkpoint:  # an adapter for each task would fill the disk
            checkpoint.unlink(missing_ok=True)

    @torch.no_grad()
    def loss_on(self, task: Task) -> float:
        examples = demonstrations([task], self.model.card.format, self.config, self.seed)
        probes = list(map(examples.make, range(_PROBES)))
        total = sum(summed_loss(self.model, [probe]).item() for probe in probes)
        return total / max(sum(sum(probe.learn) for probe in probes), 1)

    @contextmanager
    def undone(self) -> Iterator[None]:
        trained = snapshot(self.model.trainable)
        restore(self.model.trainable, self._initial)
        try:
            yield
        finally:
            restore(self.model.trainable, trained)

    def _train(self, tasks: Sequence[Task], checkpoint: Path | None, budget: Budget) -> list[float]:
        config = _smaller(self.config, tasks, budget.halvings)
        examples = demonstrations(tasks, self.model.card.format, config, self.seed)
        try:
            return train(
                self.model, examples, config.train, checkpoint, budget.train_deadline, self.on_step
            )
        except DamagedCheckpoint as error:
            assert checkpoint
            discard(checkpoint, error)
            return self._train(tasks, checkpoint, budget)


def demonstrations(tasks: Sequence[Task], format: Format, config: Config, seed: int) -> Examples:
    def make(index: int) -> Example:
        turn, task = index // len(tasks), tasks[index % len(tasks)]
        view = draw_view(task, turn, config.views, seeded(seed, task.id, "train", turn))
        pairs = view.of(task).train
        return format.example(pairs, config.train.max_tokens, config.train.first_output)

    return Examples(len(tasks) * config.train.sequences, make, seed)


def _smaller(config: Config, tasks: Sequence[Task], halvings: int) -> Config:
    """First one sequence at a time, which trains the same; after that, shorter sequences."""
    train = config.train
    if halvings and (train.at_once or train.batch_size) > 1:
        train, halvings = replace(train, at_once=1), halvings - 1
    if halvings:
        longest = min(train.max_tokens, max(task.size for task in tasks))
        train = replace(train, max_tokens=longest >> halvings)
    return replace(config, train=train)
