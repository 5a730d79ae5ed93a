"""Put a candidate's evidence into words."""

import math
from statistics import fmean

from arckit.candidates import Candidate, Result
from arckit.support.errors import printable


def evidence(candidate: Candidate, result: Result | None = None) -> dict[str, str]:
    """Return each kind of evidence that there is. The `result` knows how many views searched."""
    words = {}
    if candidate.found:
        searched = len(result.search_views) if result else 0
        found = len(candidate.found)
        probability = math.exp(min(max(candidate.found.values()), 0))
        words["Found under"] = f"{found} of {_views(searched)}" if searched else _views(found)
        words["Best probability"] = f"{100 * probability:.3g}%"
    if candidate.scores:
        words["Scored under"] = _views(len(candidate.scores))
        words["Mean score"] = f"{fmean(candidate.scores.values()):.2f}"
    if candidate.programs:
        words["Programs that fit"] = f"{candidate.verified} of {len(candidate.programs)}"
    return words


def program_lines(candidate: Candidate) -> list[str]:
    """Return the code of its first program that fits, or else of its first, safe to print."""
    if not candidate.programs:
        return []
    best = max(candidate.programs, key=lambda program: program.fits)
    return [printable(line.expandtabs(4)) for line in best.code.splitlines()]


def _views(count: int) -> str:
    return "1 view" if count == 1 else f"{count} views"
