"""Generated tasks. A generator takes its families in turn, with a seeded stream for each split."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from arckit.support.errors import InputError, unknown
from arckit.support.seeds import seeded
from arckit.tasks.task import Pair, Task, TaskSet

T = TypeVar("T")


@dataclass(frozen=True)
class Dice:
    """Random choices. The draws must never change: the leakage check draws tasks again."""

    rng: np.random.Generator

    def between(self, low: int, high: int) -> int:
        return low + int(self.rng.random() * (max(low, high) - low + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability


@dataclass(frozen=True)
class Generator(ABC):
    """`a+b` composes two families: the inputs of the first, then each rule in order."""

    families: tuple[str, ...]
    demonstrations: int = 3
    tests: int = 1

    _KNOWN: ClassVar[Collection[str]]

    def __post_init__(self) -> None:
        for name in "+".join(self.families).split("+"):
            if name not in self._KNOWN:
                raise unknown("family", name, self._KNOWN)
        for name, limit in vars(self).items():
            if isinstance(limit, int | np.integer) and limit < 1:
                raise InputError(f"{name} must be at least 1")

    def tasks(self, count: int, seed: int = 0, split: str = "practice") -> TaskSet:
        return TaskSet(self.task(index, seed, split) for index in range(count))

    def task(self, index: int, seed: int = 0, split: str = "practice") -> Task:
        """Each split is a stream of its own. Pre-training learns only from `training`."""
        name, shown = self.families[index % len(self.families)], self.demonstrations
        pairs = self._pairs(name, shown + self.tests, seeded(seed, split, name, index))
        return Task(f"{name}_{index}", tuple(pairs[:shown]), tuple(pairs[shown:]))

    @abstractmethod
    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        """Different pairs under one rule."""
