"""A run reads the time from a clock, which knows when the run must end."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from arckit.support.errors import InputError

_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(rf"(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?")


@dataclass(frozen=True)
class Clock:
    started: float
    limit: float = math.inf  # seconds
    now: Callable[[], float] = time.time  # a simulation passes its own

    @property
    def is_limited(self) -> bool:
        return math.isfinite(self.limit)

    @property
    def margin(self) -> float:
        """The last seconds are kept free: 2% of the limit, from 3 seconds to 10 minutes."""
        return min(max(self.limit / 50, 3), self.limit / 2, 600)

    @property
    def deadline(self) -> float:
        """At this time, all jobs hand in what they have."""
        return self.started + self.limit - self.margin

    @property
    def cutoff(self) -> float:
        """At this time, the workers that have not done so are killed."""
        return self.deadline + self.margin / 3

    @property
    def left(self) -> float:
        return max(self.deadline - self.now(), 0)


def parse_duration(duration: str | float | None) -> float:
    """Return the seconds in a number or in text such as `11h30m`. None means no limit."""
    if duration is None:
        return math.inf
    text = str(duration).replace(" ", "").lower()
    match = _DURATION.fullmatch(f"{text}s" if re.fullmatch(_NUMBER, text) else text)
    hours, minutes, seconds = map(float, match.groups("0")) if match else (0, 0, 0)
    total = 3600 * hours + 60 * minutes + seconds
    if not total:
        raise InputError(f"time limit: expected a duration such as 11h30m or 90s, got {duration!r}")
    return total
