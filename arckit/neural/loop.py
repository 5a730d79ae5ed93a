"""The skeleton of both training loops, and their schedule."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from arckit.config import LoopConfig, StageConfig
from arckit.neural.checkpoints import has_room
from arckit.neural.devices import ProcessGroup, best_device

_PATIENCE = 3  # losses in a row that may overflow; in float16 such a step is skipped
_DISK_SPEED, _PAYBACK = 200e6, 20  # bytes a second; seconds of work for each second of writing


class Loop(ABC):
    """Resumes, keeps a deadline, stops at NaN and saves. A subclass loads and saves the state."""

    weights: Sequence[torch.Tensor]
    scaler: torch.GradScaler
    is_temporary = False  # the checkpoint only guards against a crash, and is deleted at the end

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
            is_last, left = self.reached >= until, (until - self.reached) * (now - began)
            is_due = self.group.any(
                self._is_worth_saving(now - saved_at, min(left, deadline - now))
            )
            self._check_finite(is_due or is_last)
            if self.checkpoint and (not self.is_temporary if is_last else is_due):
                state = {"reached": self.reached, "scaler": self.scaler.state_dict()}
                self.is_saved = self._save(self.checkpoint, losses=self.losses, **state)
                saved_at = time.time()
            yield

    def _is_worth_saving(self, since: float, left: float) -> bool:
        """After so many seconds of unsaved work, with so many to go."""
        if since < (pause := self.config.checkpoint_seconds) or not (pause and self.checkpoint):
            return since >= pause
        size = 3 * sum(weight.nbytes for weight in self.weights)  # with the optimizer's state
        if since < (repaid := _PAYBACK * size / _DISK_SPEED):
            return False
        return not self.is_temporary or (
            left > max(repaid, pause) / 2 and has_room(self.checkpoint, size)
        )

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
