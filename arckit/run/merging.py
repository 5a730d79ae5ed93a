"""Merge the rankings of several solvers, for the stages of a run and for `lab.merge`.

All solvers have ranks, so an n-th place is a vote of weight / n. The answers of programs that fit
the demonstrations come in between, in the order of the Kaggle team NVBANANA. All evidence is kept.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import chain

from arckit.augmentations import View
from arckit.candidates import Candidate, Result, grid_key

_MOST_VIEWS = 1024  # above it, gaps between indices are closed


class _Tier(IntEnum):
    PROGRAM_AND_DIRECT = auto()
    SEVERAL_PROGRAMS = auto()
    BEST_DIRECT = auto()
    ONE_PROGRAM = auto()
    OTHER_DIRECT = auto()
    FAILING_PROGRAM = auto()  # a program that fails a demonstration is seldom right


@dataclass
class _Tally:
    candidate: Candidate
    votes: float = 0
    best_place: float = math.inf
    is_direct: bool = False  # a solver came to it without a program

    def add(self, candidate: Candidate, place: int, weight: float) -> None:
        self.candidate.found |= candidate.found
        self.candidate.scores |= candidate.scores
        self.candidate.programs += candidate.programs
        self.votes += weight / place
        self.best_place = min(self.best_place, place)
        was_only_scored = candidate.scores and not candidate.found
        if not candidate.programs and not was_only_scored:
            self.is_direct = True

    @property
    def rests_on_programs(self) -> bool:
        return bool(self.candidate.programs) and not self.is_direct


def merge_rankings(
    rankings: Sequence[Sequence[Candidate]], weights: Sequence[float]
) -> list[Candidate]:
    """A tie goes to the better place, and then to the earlier ranking."""
    tallies: dict[object, _Tally] = {}
    for ranking, weight in zip(rankings, weights, strict=True):
        for place, candidate in enumerate(ranking, 1):
            tally = tallies.setdefault(grid_key(candidate.grid), _Tally(Candidate(candidate.grid)))
            tally.add(candidate, place, weight)
    by_votes = sorted(tallies.values(), key=lambda tally: (-tally.votes, tally.best_place))
    best_direct = next((tally for tally in by_votes if not tally.rests_on_programs), None)

    def tier(tally: _Tally) -> _Tier:
        fitting = tally.candidate.verified
        if fitting and tally.is_direct:
            return _Tier.PROGRAM_AND_DIRECT
        if fitting:
            return _Tier.SEVERAL_PROGRAMS if fitting > 1 else _Tier.ONE_PROGRAM
        if tally is best_direct:
            return _Tier.BEST_DIRECT
        return _Tier.FAILING_PROGRAM if tally.rests_on_programs else _Tier.OTHER_DIRECT

    return [tally.candidate for tally in sorted(by_votes, key=tier)]


def merge_results(
    sources: Sequence[Mapping[str, Result]], weights: Sequence[float], ids: Iterable[str]
) -> dict[str, Result]:
    """The views of one source follow those of the one before."""
    merged = {}
    for task_id in ids:
        voters = [index for index, source in enumerate(sources) if task_id in source]
        if not voters:
            continue
        whole = Result(task_id, [])
        rankings = [_append(whole, sources[index][task_id]) for index in voters]
        own_weights = [weights[index] for index in voters]
        whole.candidates = [merge_rankings(x, own_weights) for x in zip(*rankings, strict=True)]
        merged[task_id] = whole
    return merged


def _append(whole: Result, part: Result) -> list[list[Candidate]]:
    """Add the views and cost of `part` to `whole`, and return its renumbered candidates."""
    everyone = list(chain(*part.candidates))
    found = {view for candidate in everyone for view in candidate.found}
    scored = {view for candidate in everyone for view in candidate.scores}
    if everyone and not found and not scored:
        return _append(whole, _as_one_view(part))
    search_index = _append_views(whole.search_views, part.search_views, found)
    score_index = _append_views(whole.score_views, part.score_views, scored)
    whole.cost += part.cost

    def shifted(candidate: Candidate) -> Candidate:
        return replace(
            candidate,
            found={search_index[view]: x for view, x in candidate.found.items()},
            scores={score_index[view]: x for view, x in candidate.scores.items()},
        )

    return [list(map(shifted, rivals)) for rivals in part.candidates]


def _as_one_view(result: Result) -> Result:
    """Count the n-th answer as found with probability 1/n."""
    candidates = [
        [replace(rival, found={0: -math.log(n)}) for n, rival in enumerate(rivals, 1)]
        for rivals in result.candidates
    ]
    return Result(result.task_id, candidates, [View()], cost=result.cost)


def _append_views(views: list[View], listed: list[View], used: set[int]) -> dict[int, int]:
    """Extend `views`, and map old indices to new ones. An own solver need not list its views."""
    count = max([len(listed), *(index + 1 for index in used if index < _MOST_VIEWS)])
    indices = [*range(count), *sorted(used.difference(range(count)))]
    start = len(views)
    views += listed + [View()] * (len(indices) - len(listed))
    return {old: new for new, old in enumerate(indices, start)}
