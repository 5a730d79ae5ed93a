"""The time limit: reading it, and the margin that is kept free of work."""

import math
import re
import time
from dataclasses import dataclass

from arckit.errors import InputError

_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?")


@dataclass(frozen=True)
class Clock:
    started: float
    limit: float = math.inf

    @property
    def margin(self) -> float:
        return min(max(self.limit / 50, 3), self.limit / 2, 600)

    @property
    def deadline(self) -> float:
        """When jobs hand in what they have."""
        return self.started + self.limit - self.margin

    @property
    def cutoff(self) -> float:
        """When workers that have not are killed."""
        return self.deadline + self.margin / 3

    @property
    def left(self) -> float:
        return max(self.deadline - time.time(), 0)


def parse_duration(duration: str | float | None) -> float:
    """Seconds, from a number of them or from text such as `11h30m`. None is no limit."""
    if duration is None:
        return math.inf
    text = str(duration).replace(" ", "").lower()
    match = _DURATION.fullmatch(f"{text}s" if re.fullmatch(_NUMBER, text) else text)
    hours, minutes, seconds = map(float, match.groups("0")) if match else (0, 0, 0)
    if total := 3600 * hours + 60 * minutes + seconds:
        return total
    raise InputError(f"time limit: expected a duration such as 11h30m or 90s, got {duration!r}")
