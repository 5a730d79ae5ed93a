"""Ranking puts candidates in order, from their saved evidence alone.

A rule is a function `merit(candidate, rivals, task, test)`, and a higher merit is better.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arckit.candidates import Candidate, Candidates, Result
from arckit.support.errors import InputError, unknown
from arckit.support.plugins import Plugin, as_plugin, check_signature, defined_at
from arckit.tasks.regularities import violations
from arckit.tasks.task import Task, as_items, as_lists, as_task

Rule = Callable[[Candidate, Sequence[Candidate], Any, int], float]

_CREDIT = 3  # the ARChitects add this to each log-probability
_PENALTY = 1.5  # for each broken regularity and each demonstration after the first


def rank(
    candidates: Sequence[Candidate],
    rule: str | Rule = "architects",
    task: Task | None = None,
    test: int = 0,
    *,
    scores: ArrayLike | None = None,
) -> list[Candidate]:
    """Sort candidates, best first. Ties go by search probability, and then by grid.

    Args:
        candidates: The rivals for one test input.
        rule: A built-in rule's name, or your own `merit(candidate, rivals, task, test)`.
        task: For `consistent` or a rule of your own, which sees it without its test outputs.
        test: The index of the test input.
        scores: What `model.score` gave for these candidates, to use in place of theirs.

    Example:
        >>> scores = model.score(task, [c.grid for c in candidates], views)
        >>> best = rank(candidates, "sum_log_prob", scores=scores)[0]
    """
    rivals = as_items(Candidate, candidates, "candidates")
    merit = find_rule(rule)
    if scores is not None:
        rivals = _with_scores(rivals, scores)
    if task is not None:
        task = as_task(task).without_answers()

    shown = list(rivals)  # a rule may sort or change this copy

    def sort_key(candidate: Candidate) -> tuple[object, ...]:
        value: Any = merit(candidate, shown, task, test)
        if not hasattr(value, "__float__") or np.ndim(value) or math.isnan(value):
            raise InputError(f"{defined_at(merit)}: expected a number, got {value!r}")
        return -float(value), -search_prob(candidate), candidate.grid.tolist()

    return Candidates(sorted(rivals, key=sort_key))


def rank_all(result: Result, rule: str | Rule, task: Task) -> Result:
    ranked = [rank(rivals, rule, task, test) for test, rivals in enumerate(result.candidates)]
    return replace(result, candidates=ranked)


def find_rule(rule: str | Rule) -> Rule:
    """Return the built-in rule of this name, or load and check the user's own."""
    if isinstance(rule, str) and ":" not in rule and not isinstance(rule, Plugin):
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        return RULES[rule]
    merit: Rule = as_plugin(rule).function if isinstance(rule, str) else rule
    check_signature(merit, "merit(candidate, rivals, task, test)")
    return merit


def _with_scores(rivals: Sequence[Candidate], scores: ArrayLike) -> tuple[Candidate, ...]:
    try:
        table = np.array(as_lists(scores), float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError("scores: expected rows of numbers, all of one length") from None
    if len(table) != len(rivals) or (rivals and table.ndim != 2):
        raise InputError(f"scores: expected a row for each of the {len(rivals)} candidates")
    rows = zip(rivals, table.tolist(), strict=True)
    return tuple(replace(candidate, scores=dict(enumerate(row))) for candidate, row in rows)


def _floats(evidence: dict[int, float]) -> list[float]:
    """Return plain numbers, as those of NumPy and torch may add up with less precision."""
    return [float(log_prob) for log_prob in evidence.values()]


def _scores(candidate: Candidate) -> list[float]:
    return _floats(candidate.scores) or [0.0]  # unscored candidates tie


def search_prob(candidate: Candidate, *_: object) -> float:
    return max(_floats(candidate.found), default=-math.inf)


def similarity(candidate: Candidate, rivals: Sequence[Candidate], *_: object) -> float:
    """Sum the share of equal cells over every reply that the search gave."""
    return sum(
        len(rival.found) * float(np.mean(rival.grid == candidate.grid))
        for rival in rivals
        if rival.grid.shape == candidate.grid.shape
    )


def architects(candidate: Candidate, *_: object) -> float:
    log_probs = _floats(candidate.found) + _floats(candidate.scores)
    return sum(_CREDIT + log_prob for log_prob in log_probs)


def nvarc(candidate: Candidate, *_: object) -> float:
    """Count the views that found it and add its mean score, as the team NVARC does."""
    return len(candidate.found) + fmean(_scores(candidate))


def votes(candidate: Candidate, *_: object) -> float:
    count = len(candidate.found)
    tie_breaker = candidate.mass / (count + 1)  # always under one
    return count + tie_breaker


def consistent(candidate: Candidate, _: object, task: Task | None, test: int) -> float:
    """Penalize rather than filter, as two demonstrations have much in common by chance."""
    if task is None:
        raise InputError("rule consistent: it reads the demonstrations, so give rank the task")
    broken = violations(candidate.grid, task, test)
    return nvarc(candidate) - _PENALTY * (len(task.train) - 1) * len(broken)


RULES: dict[str, Callable[..., float]] = {
    "search_prob": search_prob,
    "similarity": similarity,
    "max_prob": lambda candidate, *_: max(_scores(candidate)),
    "min_prob": lambda candidate, *_: min(_scores(candidate)),
    "sum_prob": lambda candidate, *_: float(np.logaddexp.reduce(_scores(candidate))),
    "sum_log_prob": lambda candidate, *_: sum(_scores(candidate)),
    "architects": architects,
    "nvarc": nvarc,
    "votes": votes,
    "consistent": consistent,
}
