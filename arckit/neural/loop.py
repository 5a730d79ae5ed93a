"""The skeleton of both training loops, and their schedule."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from arckit.config import LoopConfig, StageConfig
from arckit.neural.devices import ProcessGroup, best_device

_PATIENCE = 3  # losses in a row that may overflow; in float16 such a step is skipped


class Loop(ABC):
    """Resumes, keeps a deadline, stops at NaN and saves. A subclass loads and saves the state."""

    weights: Sequence[torch.Tensor]
    scaler: torch.GradScaler

    def __init__(
        self, steps: int, config: LoopConfig, checkpoint: Path | None, group: ProcessGroup
    ) -> None:
        self.steps, self.config, self.checkpoint, self.group = steps, config, checkpoint, group
        saved = self._load(checkpoint) if checkpoint and checkpoint.exists() else {}
        self.is_saved, self.losses = bool(saved), list[float](saved.get("losses", []))
        self.reached: float = saved.get("reached", 0.0)  # under a deadline, not the steps taken
        if saved.get("scaler"):
            self.scaler.load_state_dict(saved["scaler"])
        group.check_in_step(len(self.losses), checkpoint)

    @property
    def progress(self) -> float:
        return self.reached / self.steps

    def take_steps(
        self, step: Callable[[], None], deadline: float, until: float = math.inf, least: float = 1
    ) -> Iterator[None]:
        """Yields after each step, which advances by `least` or as far as the deadline needs."""
        saved_at, until = time.time(), min(until, self.steps)
        while self.reached < until and (began := time.time()) < deadline:
            step()
            now, self.is_saved = time.time(), False
            needed = (self.steps - self.reached) * (now - began) / (deadline - began)
            further = min(self.reached + max(least, needed), self.steps)
            self.reached = self.steps if now >= deadline else further
            is_late = self.group.any(now >= saved_at + self.config.checkpoint_seconds)
            self._check_finite(is_due := is_late or self.reached >= until)
            if is_due and self.checkpoint:
                state = {"reached": self.reached, "scaler": self.scaler.state_dict()}
                self.is_saved = self._save(self.checkpoint, losses=self.losses, **state)
                saved_at = time.time()
            yield

    def _check_finite(self, weights_too: bool) -> None:
        recent = self.losses[-_PATIENCE:]
        diverged = len(recent) == _PATIENCE and not any(map(math.isfinite, recent))
        if diverged or (weights_too and not all(w.isfinite().all() for w in self.weights)):
            raise FloatingPointError(f"training went NaN by step {len(self.losses)}")

    @abstractmethod
    def _load(self, path: Path) -> dict[str, Any]:
        """Returns the checkpoint's notes."""

    @abstractmethod
    def _save(self, path: Path, **notes: Any) -> bool:
        """Every process calls it. Returns whether this one wrote the file."""


def loss_scaler(dtype: torch.dtype, scale: float) -> torch.GradScaler:
    return torch.GradScaler(best_device().type, scale, enabled=dtype == torch.float16)


def rate_factor(step: float, steps: int, config: LoopConfig | StageConfig) -> float:
    """A linear warm-up, then the schedule. No step is spent at a rate of zero."""
    warmup = math.floor(config.warmup * steps if config.warmup < 1 else config.warmup)
    if step < warmup:
        return min((step + 1) / warmup, 1)
    done = (step - warmup) / (steps - warmup)
    factors = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
    return factors[config.schedule]
