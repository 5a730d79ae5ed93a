"""One ranking from those of several solvers, for the stages of a run and for `lab.merge`.

Ranks are the one evidence that all solvers have, so an n-th place is a vote of weight / n. The
answers of programs that fit the demonstrations come in between, in NVBANANA's order.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from arckit.augmentations import View
from arckit.candidates import Candidate, Cost, Result


@dataclass(eq=False)
class _Tally:
    candidate: Candidate
    votes: float = 0
    place: float = math.inf  # its best
    is_direct: bool = False  # a solver came to it by itself, without a program


def merge_rankings(
    rankings: Sequence[Sequence[Candidate]], weights: Sequence[float]
) -> list[Candidate]:
    """A tie goes to the better place, and then to the earlier ranking."""
    tallies: dict[tuple[object, ...], _Tally] = {}
    for source, (ranking, weight) in enumerate(zip(rankings, weights, strict=True)):
        for place, own in enumerate(ranking, 1):
            key = own.grid.shape, own.grid.tobytes()
            tally = tallies.setdefault(key, _Tally(Candidate(own.grid)))
            tally.candidate.found[source] = -math.log(place)
            tally.candidate.programs += own.programs
            tally.votes, tally.place = tally.votes + weight / place, min(tally.place, place)
            is_proposal = bool(own.scores) and not own.found  # it was only asked to score it
            tally.is_direct |= not own.programs and not is_proposal
    ranked = sorted(tallies.values(), key=lambda tally: (-tally.votes, tally.place))
    best = next((t for t in ranked if t.is_direct or not t.candidate.programs), None)

    def tier(tally: _Tally) -> int:
        if verified := tally.candidate.verified:
            return 0 if tally.is_direct else 1 if verified > 1 else 3
        # A program that fails a demonstration is seldom right, so it displaces no direct answer.
        return 2 if tally is best else 4 if tally.is_direct or not tally.candidate.programs else 5

    return [tally.candidate for tally in sorted(ranked, key=tier)]


def merge_results(
    sources: Sequence[Mapping[str, Result]], weights: Sequence[float], ids: Iterable[str]
) -> dict[str, Result]:
    """Each source of a task becomes a view, under which its n-th answer has probability 1/n."""
    merged = {}
    for name in ids:
        votes = [weight for each, weight in zip(sources, weights, strict=True) if name in each]
        if results := [each[name] for each in sources if name in each]:
            tests = zip(*(result.candidates for result in results), strict=True)
            rankings = [merge_rankings(each, votes) for each in tests]
            cost = sum((result.cost for result in results), Cost())
            merged[name] = Result(name, rankings, [View()] * len(results), cost=cost)
    return merged
