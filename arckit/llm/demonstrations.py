"""Turning a task's demonstrations into training sequences, each under another view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from arckit.augmentations import View, ViewConfig, training_view
from arckit.config import LoopConfig, TrainConfig
from arckit.format import Example, Format
from arckit.llm.hooks import CellWeights, cell_weights, training_tasks
from arckit.llm.training import Examples
from arckit.support.errors import InputError, warn
from arckit.support.plugins import Plugin
from arckit.support.seeds import seeded
from arckit.tasks.task import Pair, Task


@dataclass(frozen=True)
class SequenceMaker:
    format: Format
    views: ViewConfig
    train: LoopConfig
    weights: Plugin | CellWeights | None = None  # as `train.weights`
    tasks: Plugin | None = None  # as `train.tasks`

    def examples(self, tasks: Sequence[Task], numbers: range, seed: int) -> Examples:
        """Give the sequences with these numbers of each task. A number always gives the same.

        The tasks that are trained on in a task's place share its sequences, in turn.
        """
        sources = [self.sources(task) for task in tasks]

        def make(index: int) -> Example:
            step, place = divmod(index, len(tasks))
            rng = seeded(seed, tasks[place].id, "train", numbers[step])
            cycle, turn = divmod(numbers[step], len(sources[place]))
            return self.sequence(sources[place][turn], cycle + turn, rng)

        return Examples(len(tasks) * len(numbers), make, seed)

    def sequence(self, task: Task, number: int, rng: np.random.Generator) -> Example:
        """Take as many pairs as fit `max_tokens`, but at least one, even if that is longer."""
        view = training_view(task, number, self.views, rng)
        limit = self.train.max_tokens
        example = self.under(view, task, limit)
        if any(example.learn):
            return example
        # Transposing or a user's augmentation changes the lengths, so another view may fit.
        lengths = list(self._pair_lengths(task))
        limit = max(limit, min(length for _, length in lengths))
        fitting = [other for other, length in lengths if length <= limit]
        other = fitting[rng.integers(len(fitting))]
        view = replace(view, symmetry=other.symmetry, extra=other.extra)
        return self.under(view, task, limit)

    def under(self, view: View, task: Task, limit: int) -> Example:
        """Encode the demonstrations that fit, as this view shows them."""
        pairs = view.of(task).train
        if self.train.context is not None:
            first_pair = self.format.example(pairs[:1]).tokens
            limit = min(limit, len(first_pair) + self.train.context)
        weights = partial(cell_weights, self.weights) if self.weights is not None else None
        return self.format.example(pairs, limit, self.train.first_output, weights)

    def sources(self, task: Task) -> list[Task]:
        """Return the task, or those that `train.tasks` puts in its place, as far as they fit."""
        if not self.tasks:
            return [task]
        return list(filter(self.fits, training_tasks(self.tasks, task)))

    def can_train_on(self, task: Task) -> bool:
        return bool(self.sources(task)) if self.tasks else self.fits(task)

    def fits(self, task: Task) -> bool:
        """Tell whether some demonstration fits `max_tokens` under some view."""
        return any(length <= self.train.max_tokens for _, length in self._pair_lengths(task))

    def trainable(self, tasks: Sequence[Task]) -> list[Task]:
        """Return the tasks that fit, and warn of the others. Refuse if none does."""
        left_out = {task.id: task for task in tasks if not self.can_train_on(task)}
        if not left_out:
            return list(tasks)
        message = f"cannot train on task {', '.join(left_out)}: {self.obstacle}"
        if not self.tasks:
            needed = max(min(n for _, n in self._pair_lengths(task)) for task in left_out.values())
            message += f"; raise it to at least {needed}"
        if len(left_out) == len(tasks):
            raise InputError(message)
        warn([message])
        return [task for task in tasks if task.id not in left_out]

    @property
    def obstacle(self) -> str:
        """This is why a task cannot be trained on."""
        source = " that train.tasks gave" if self.tasks else ""
        return f"no demonstration{source} fits train.max_tokens ({self.train.max_tokens})"

    def _pair_lengths(self, task: Task) -> Iterator[tuple[View, int]]:
        """Yield each kind of view with the length of a sequence of one pair, for each pair."""
        for extra in ("", *self.views.extra):
            for symmetry in self.views.symmetries_for(task):
                view = View(symmetry, extra=extra)
                for pair in task.train:
                    seen = Pair(*map(view.apply, pair.grids))
                    yield view, len(self.format.example([seen]).tokens)


def with_schedule_for(sequences: range, train: TrainConfig) -> TrainConfig:
    """Fit the schedule to a training of another length than the configured one."""
    if train.mode != "joint" and len(sequences) == train.sequences:
        return train
    if train.warmup >= 1:  # it counts steps, which could outlast a short training
        share = train.warmup * train.step_size / train.sequences
        train = replace(train, warmup=min(share, 0.5))
    if train.optimizer == "muon" and sequences.stop < train.sequences:  # measured only for Muon
        boost = min((train.sequences / sequences.stop) ** (1 / 3), 2)
        train = replace(train, learning_rate=boost * train.learning_rate)
    return train


def with_less_memory(retries: int, tasks: Sequence[Task], train: TrainConfig) -> TrainConfig:
    """First pass one sequence at a time, which trains the same. Then halve the sequences."""
    if retries and (train.at_once or train.batch_size) > 1:
        train = replace(train, at_once=1)
        retries -= 1
    if retries:
        longest = min(train.max_tokens, max(task.size for task in tasks))
        train = replace(train, max_tokens=longest // 2**retries)
    return train
