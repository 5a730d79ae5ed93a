"""A generator makes tasks from families of rules, with a seeded stream for each split.

The random draws, and their order, must never change: the leakage check draws tasks again.
"""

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
    """Dice make the random choices of a generator."""

    rng: np.random.Generator

    def between(self, low: int, high: int) -> int:
        """Draw a number from `low` to `high`, both included, or `low` if there is none."""
        count = max(low, high) - low + 1
        return low + int(self.rng.random() * count)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability


@dataclass(frozen=True)
class Generator(ABC):
    """A generator cycles through its families.

    The name `a+b` composes two families: it takes the inputs of `a`, and applies both rules.
    """

    families: tuple[str, ...]
    demonstrations: int = 3
    tests: int = 1

    _KNOWN: ClassVar[Collection[str]]  # the names of the families

    def __post_init__(self) -> None:
        for name in "+".join(self.families).split("+"):
            if name not in self._KNOWN:
                raise unknown("family", name, self._KNOWN)
        for name, value in vars(self).items():
            if isinstance(value, int | np.integer) and value < 1:
                raise InputError(f"{name} must be at least 1")

    def tasks(self, count: int, seed: int = 0, split: str = "practice") -> TaskSet:
        return TaskSet(self.task(index, seed, split) for index in range(count))

    def task(self, index: int, seed: int = 0, split: str = "practice") -> Task:
        """Draw one task from the split's own stream. Pre-training learns only from `training`."""
        family = self.families[index % len(self.families)]
        rng = seeded(seed, split, family, index)
        pairs = self._pairs(family, self.demonstrations + self.tests, rng)
        train = tuple(pairs[: self.demonstrations])
        test = tuple(pairs[self.demonstrations :])
        return Task(f"{family}_{index}", train, test)

    @abstractmethod
    def _pairs(self, name: str, count: int, rng: np.random.Generator) -> list[Pair]:
        """Draw `count` different pairs that follow one rule of the named family."""
