"""The course of a training: its learning rate, its pace under a deadline, and divergence."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch

from arckit.config import LoopConfig, StageConfig

OnStep = Callable[[float, float], None]  # how far along the schedule, from 0 to 1, and the loss
_PATIENCE = 3  # losses in a row that may overflow; in float16 such a step is skipped


def rate_factor(step: float, steps: int, config: LoopConfig | StageConfig) -> float:
    """A linear warm-up, then the schedule. No step is spent at a rate of zero."""
    warmup = math.floor(config.warmup * steps if config.warmup < 1 else config.warmup)
    if step < warmup:
        return min((step + 1) / warmup, 1)
    done = (step - warmup) / (steps - warmup)
    factors = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
    return factors[config.schedule]


def advance(reached: float, steps: int, seconds: float, left: float, least: float = 1) -> float:
    """The place in the schedule after a step that took so many of the seconds that were left."""
    if seconds >= left:
        return steps
    return min(reached + max(least, (steps - reached) * seconds / left), steps)


def check_finite(losses: Sequence[float], weights: Iterable[torch.Tensor]) -> None:
    diverged = len(losses) >= _PATIENCE and not any(map(math.isfinite, losses[-_PATIENCE:]))
    if diverged or not all(weight.isfinite().all() for weight in weights):
        raise FloatingPointError(f"training went NaN by step {len(losses)}")
