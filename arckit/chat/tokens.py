"""Keep the tokens of all workers and all starts of a run under a cap."""

from dataclasses import dataclass
from pathlib import Path
from threading import Condition

from filelock import FileLock

from arckit.chat import NoReply
from arckit.support.files import read_as, write_versioned


@dataclass(frozen=True)
class _Spending:
    tokens: int


class TokenBudget:
    """A request reserves the most that it can cost, and then settles for what it did cost."""

    def __init__(self, cap: int, folder: Path) -> None:
        self._cap = cap  # 0 is no cap
        self._ledger = folder / "tokens-spent.json"
        self._settled = Condition()
        self._open_reservations = 0
        self._spent()  # refuses at once a file of this name that is not ours

    def reserve(self, tokens: int) -> None:
        """Set the tokens aside. If they do not fit, open reservations may yet give some back."""
        with self._settled:
            while not self._charge(tokens, self._cap):
                if not self._open_reservations:
                    advice = "raise prompting.token_cap"
                    raise NoReply(f"the cap of {self._cap} tokens is reached; {advice}")
                self._settled.wait()
            self._open_reservations += 1

    def settle(self, reserved: int, used: int) -> None:
        with self._settled:
            self._open_reservations -= 1
            self._settled.notify_all()
            self._charge(used - reserved, cap=0)

    def _charge(self, tokens: int, cap: int) -> bool:
        """Add to the ledger unless that would pass the cap, and return whether it was added."""
        with FileLock(self._ledger.with_name(f".{self._ledger.name}.lock")):
            total = self._spent() + tokens
            if cap and total > cap:
                return False
            write_versioned(self._ledger, _Spending(total))
            return True

    def _spent(self) -> int:
        return read_as(_Spending, self._ledger).tokens if self._ledger.exists() else 0
