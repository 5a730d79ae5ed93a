"""Both trainings take their steps in this loop, and follow this schedule."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from arckit.config import LoopConfig, StageConfig
from arckit.neural.checkpoints import has_room
from arckit.neural.devices import best_device
from arckit.neural.group import ProcessGroup

_PATIENCE = 3  # losses in a row that may overflow; in float16 such a step is skipped
_DISK_SPEED = 200e6  # bytes a second
_WORK_PER_WRITE = 20  # a second of writing must save this many seconds of work


class Loop(ABC):
    """The loop resumes, keeps a deadline, stops at NaN and saves. A subclass has the state."""

    weights: Sequence[torch.Tensor]
    scaler: torch.GradScaler
    is_temporary = False  # the checkpoint only guards against a crash, and is deleted at the end

    def __init__(
        self, steps: int, config: LoopConfig, checkpoint: Path | None, group: ProcessGroup
    ) -> None:
        self.steps = steps
        self.config = config
        self.checkpoint = checkpoint
        self.group = group
        notes = self._load(checkpoint) if checkpoint and checkpoint.exists() else {}
        self.is_saved = bool(notes)
        self.losses: list[float] = list(notes.get("losses", []))
        # This is the place in the schedule. Under a deadline it is not the count of steps taken.
        self.reached: float = notes.get("reached", 0.0)
        if notes.get("scaler"):
            self.scaler.load_state_dict(notes["scaler"])
        group.check_in_step(len(self.losses), checkpoint)

    @property
    def progress(self) -> float:
        return self.reached / self.steps

    def take_steps(
        self, step: Callable[[], None], deadline: float, until: float = math.inf, least: float = 1
    ) -> Iterator[None]:
        """Yield after each step, which moves the schedule by `least` or as the deadline needs."""
        until = min(until, self.steps)
        saved_at = time.time()
        while self.reached < until:
            began = time.time()
            if began >= deadline:
                return
            step()
            now = time.time()
            self.is_saved = False
            seconds = now - began
            stride = (self.steps - self.reached) * seconds / (deadline - began)
            self.reached = min(self.reached + max(least, stride), self.steps)
            if now >= deadline:
                self.reached = self.steps

            is_last = self.reached >= until
            seconds_left = min((until - self.reached) * seconds, deadline - now)
            is_due = self.group.any(self._is_worth_saving(now - saved_at, seconds_left))
            self._check_finite(weights_too=is_due or is_last)
            should_save = not self.is_temporary if is_last else is_due
            if self.checkpoint and should_save:
                notes = {"reached": self.reached, "scaler": self.scaler.state_dict()}
                self.is_saved = self._save(self.checkpoint, losses=self.losses, **notes)
                saved_at = time.time()
            yield

    def _is_worth_saving(self, unsaved_seconds: float, seconds_left: float) -> bool:
        interval = self.config.checkpoint_seconds
        if unsaved_seconds < interval:
            return False
        if not interval or not self.checkpoint:  # without a file, the weights are still checked
            return True
        size = 3 * sum(weight.nbytes for weight in self.weights)  # with the optimizer's state
        interval = max(interval, _WORK_PER_WRITE * size / _DISK_SPEED)
        if unsaved_seconds < interval:
            return False
        if self.is_temporary:
            return seconds_left > interval / 2 and has_room(self.checkpoint, size)
        return True

    def _check_finite(self, weights_too: bool) -> None:
        recent = self.losses[-_PATIENCE:]
        has_diverged = len(recent) == _PATIENCE and not any(map(math.isfinite, recent))
        if weights_too and not has_diverged:
            are_finite = [weight.isfinite().all() for weight in self.weights]
            has_diverged = not torch.stack(are_finite).all()  # one sync for all the weights
        if has_diverged:
            raise FloatingPointError(f"training went NaN by step {len(self.losses)}")

    @abstractmethod
    def _load(self, path: Path) -> dict[str, Any]:
        """Restore the state, and return the checkpoint's notes."""

    @abstractmethod
    def _save(self, path: Path, **notes: Any) -> bool:
        """Return whether this process wrote the file. Every process is asked to."""


def loss_scaler(dtype: torch.dtype, scale: float) -> torch.GradScaler:
    return torch.GradScaler(best_device().type, scale, enabled=dtype == torch.float16)


def rate_factor(step: float, steps: int, config: LoopConfig | StageConfig) -> float:
    """Warm up linearly, and then follow the schedule. No step is spent at a rate of zero."""
    warmup = math.floor(config.warmup * steps if config.warmup < 1 else config.warmup)
    if step < warmup:
        return min((step + 1) / warmup, 1)
    done = (step - warmup) / (steps - warmup)
    factors = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
    return factors[config.schedule]
