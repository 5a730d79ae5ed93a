"""What to do about a failure: try again, try smaller, try without the adapter, or give up."""

from collections import defaultdict
from dataclasses import dataclass, replace

from arckit.answers.solver import Budget
from arckit.run.messages import Cause

# A death is seldom the job's fault and costs little; an exception will most likely recur.
_STRIKES: dict[Cause, int] = {
    "died": 1,
    "hung": 2,
    "out of memory": 2,
    "nan": 3,
    "error": 3,
    "bad input": 3,
}
_PATIENCE = 6


@dataclass(frozen=True)
class Incident:
    subject: str  # "task ID", "training N", "worker N" or a file
    cause: str
    message: str
    action: str


class Faults:
    """The failures of each subject so far."""

    def __init__(self) -> None:
        self._causes: dict[str, list[Cause]] = defaultdict(list)

    def record(self, subject: str, cause: Cause) -> bool:
        """Returns whether to try again."""
        self._causes[subject].append(cause)
        return sum(_STRIKES[cause] for cause in self._causes[subject]) < _PATIENCE

    def forgive(self, subject: str) -> None:
        self._causes.pop(subject, None)

    def adjust(self, subject: str, budget: Budget) -> Budget:
        """Only a cause that asks for it changes the work, so a killed job gives the same answer."""
        causes = self._causes.get(subject, [])
        # A job that dies again and again is probably being killed for its memory.
        halvings = causes.count("out of memory") + max(causes.count("died") - 3, 0)
        return replace(budget, halvings=halvings, adapt=budget.adapt and "nan" not in causes)
