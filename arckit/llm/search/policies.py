"""Ways to choose the next tokens. None renormalises: probabilities stay the model's own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from arckit.seeds import seeded


@dataclass(frozen=True)
class Threshold:
    """Algorithm 1: every reply above a probability."""

    probability: float

    def __call__(
        self, allowed: Iterable[int], log_probs: Sequence[float], so_far: float, length: int
    ) -> list[int]:
        # A path's probability only falls as it grows, so nothing below this can recover.
        cutoff = math.log(self.probability) - so_far
        return [token for token in allowed if log_probs[token] > cutoff]


def greedy(
    allowed: Iterable[int], log_probs: Sequence[float], so_far: float, length: int
) -> list[int]:
    return [max(allowed, key=log_probs.__getitem__)]


@dataclass(frozen=True)
class Sample:
    temperature: float
    seed: int

    def __call__(
        self, allowed: Iterable[int], log_probs: Sequence[float], so_far: float, length: int
    ) -> list[int]:
        # Gumbel's trick, with noise that depends on the place alone, whatever the engine does.
        noise = seeded(self.seed, length).gumbel(size=len(log_probs))
        noisy = np.array(log_probs) / self.temperature + noise
        return greedy(allowed, noisy.tolist(), so_far, length)
