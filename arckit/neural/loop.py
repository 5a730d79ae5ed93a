"""What both training loops share: their skeleton, the schedule, Muon and Adam-atan2."""

import math
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arckit.config import LoopConfig, StageConfig
from arckit.neural.devices import ProcessGroup, best_device

_PATIENCE = 3  # losses in a row that may overflow; in float16 such a step is skipped
_MOMENTUM = 0.95
# Newton-Schulz: five rounds of this polynomial take every singular value close to one.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315
_BETAS = 0.9, 0.95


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


class Muon(torch.optim.Optimizer):
    """As torch's with `match_rms_adamw`, but in float32: most CPUs and the T4 lack bfloat16."""

    def __init__(self, matrices: list[torch.Tensor], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        by_shape = defaultdict(list)
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            wide = (weight.T, update.T) if len(weight) > weight.shape[1] else (weight, update)
            by_shape[wide[0].shape].append(wide)
        for shape, pairs in by_shape.items():
            updates = _orthogonal(torch.stack([update for _, update in pairs]))
            for (weight, _), update in zip(pairs, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=0.2 * group["lr"] * max(shape) ** 0.5)


def _orthogonal(x: torch.Tensor) -> torch.Tensor:
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)  # [matrices, short side, long side]
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x


class AdamAtan2(torch.optim.Optimizer):
    """Adam with atan2 in place of the division, so it needs no epsilon."""

    def __init__(self, weights: Iterable[Tensor], rate: float = 0, decay: float = 0) -> None:
        super().__init__(weights, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group], (first, second) = self.param_groups, _BETAS
        for weight in group["params"]:
            if not (state := self.state[weight]):
                state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
            state["step"] += 1
            mean = state["mean"].lerp_(weight.grad, 1 - first)
            square = state["square"].lerp_(weight.grad.square(), 1 - second)
            angle = mean.atan2((square / (1 - second ** state["step"])).sqrt_())
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(angle, alpha=group["lr"] / (1 - first ** state["step"]))
