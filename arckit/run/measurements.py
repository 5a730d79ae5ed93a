"""Each worker measures its load time, peak memory and speed, for the report."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import psutil

from arckit.candidates import Cost
from arckit.support.table import Table


@dataclass(frozen=True)
class Measurement:
    """These are totals since a worker started. A restarted worker begins another."""

    backend: str | None
    load_seconds: float  # with the imports
    device: str = "CPU"
    peak_gib: float = 0  # that torch reserved on the GPU, or else that the process held
    training_tokens: int = 0
    training_seconds: float = 0
    search_tokens: int = 0  # with scoring, like the seconds
    search_seconds: float = 0
    adapter_bytes: int = 0  # that one task's trained weights take on the disk

    def after(self, cost: Cost, **totals: Any) -> "Measurement":
        """Add one more job, and take the solver's own `totals`."""
        device, peak = _peak_memory()
        totals["search_tokens"] = self.search_tokens + cost.tokens
        totals["search_seconds"] = self.search_seconds + cost.search + cost.score
        return replace(self, device=device, peak_gib=peak / 2**30, **totals)


def speed(measurements: Iterable[Mapping[str, Any]], part: str) -> float | None:
    """Return the tokens a second in `training` or `search`, over these entries of a report."""
    timed = [entry for entry in measurements if entry[f"{part}_tokens"]]
    seconds = sum(entry[f"{part}_seconds"] for entry in timed)
    return sum(entry[f"{part}_tokens"] for entry in timed) / seconds if seconds else None


def as_table(measurements: Iterable[Mapping[str, Any]]) -> Table:
    return Table(
        {
            "worker": entry["worker"],
            "device": entry["device"],
            "backend": entry["backend"] or "-",
            "load s": entry["load_seconds"],
            "peak GiB": entry["peak_gib"],
            "training tokens/s": speed([entry], "training") or "-",
            "search tokens/s": speed([entry], "search") or "-",
        }
        for entry in measurements
    )


def _peak_memory() -> tuple[str, int]:
    torch = sys.modules.get("torch")  # a solver that needs none is not made to load it
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name(), torch.cuda.max_memory_reserved()
    try:
        import resource
    except ImportError:  # on Windows
        memory = psutil.Process().memory_info()
        return "CPU", getattr(memory, "peak_wset", memory.rss)
    unit = 1 if sys.platform == "darwin" else 1024
    return "CPU", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
