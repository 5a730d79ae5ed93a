"""Ranking rules. Each gives a candidate a merit from saved evidence alone; higher is better."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

import numpy as np

from arckit.answers.candidate import Candidate

RuleName = Literal[
    "search_prob",
    "similarity",
    "max_prob",
    "min_prob",
    "sum_prob",
    "sum_log_prob",
    "architects",
    "nvarc",
    "votes",
]
Rule = Callable[[Candidate, Sequence[Candidate]], float]

# What the ARChitects credit a candidate for each sighting, before subtracting its NLL.
_SIGHTING = 3


def _search_prob(candidate: Candidate) -> float:
    return max(candidate.found.values(), default=-np.inf)


def _scores(candidate: Candidate) -> list[float]:
    return list(candidate.scores.values()) or [0.0]  # unscored candidates tie


def _similarity(candidate: Candidate, rivals: Sequence[Candidate]) -> float:
    """The share of equal cells, summed over every reply that the search gave."""
    return sum(
        len(rival.found) * float(np.mean(rival.grid == candidate.grid))
        for rival in rivals
        if rival.grid.shape == candidate.grid.shape
    )


RULES: dict[RuleName, Rule] = {
    "search_prob": lambda c, _: _search_prob(c),
    "similarity": _similarity,
    "max_prob": lambda c, _: max(_scores(c)),
    "min_prob": lambda c, _: min(_scores(c)),
    "sum_prob": lambda c, _: float(np.logaddexp.reduce(_scores(c))),
    "sum_log_prob": lambda c, _: sum(_scores(c)),
    "architects": lambda c, _: sum(_SIGHTING + x for x in [*c.found.values(), *c.scores.values()]),
    "nvarc": lambda c, _: len(c.found) + fmean(_scores(c)),
    # The second term is under one, so it only breaks ties.
    "votes": lambda c, _: len(c.found) + c.mass / (len(c.found) + 1),
}


def rank(candidates: Sequence[Candidate], rule: RuleName) -> list[Candidate]:
    """Best first. Ties go by search probability, then by grid, never by order of discovery."""
    return sorted(
        candidates,
        key=lambda c: (-RULES[rule](c, candidates), -_search_prob(c), c.grid.tolist()),
    )
