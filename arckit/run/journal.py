"""Beside the results, each machine keeps a journal from one start of a run to the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

# These actions of an incident are looked for later.
GAVE_UP = "gave up"
DISCARDED = "discarded the adapter"
FELL_BACK = "fell back to"  # the settings follow
_CURVE_POINTS = 500


@dataclass(frozen=True)
class Incident:
    subject: str  # "task ID", "training N", "worker N" or a file
    cause: str
    message: str
    action: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause} ({self.message})"


@dataclass
class Journal:
    shares: list[list[str]] = field(default_factory=list)  # the ids in each shard, as stored
    training: dict[int, dict[str, Any]] = field(default_factory=dict)  # joint, by shard
    solver: dict[str, Any] = field(default_factory=dict)  # what it says of itself
    incidents: list[Incident] = field(default_factory=list)
    seconds: float = 0
    measurements: list[dict[str, Any]] = field(default_factory=list)  # for each worker's start

    def note_training(self, shard: int, all_losses: Sequence[float], seconds: float) -> None:
        """Keep a summary of the shard's first joint training."""
        losses = list(filter(math.isfinite, all_losses))
        if not losses or shard in self.training:
            return
        tenth = max(len(losses) // 10, 1)
        stride = math.ceil(len(losses) / _CURVE_POINTS)
        self.training[shard] = {
            "steps": len(losses),
            "seconds": seconds,
            "first_loss": fmean(losses[:tenth]),
            "last_loss": fmean(losses[-tenth:]),
            "losses": [round(loss, 5) for loss in losses[::stride]],
        }
