"""Ranking. A rule gives a merit from saved evidence alone; higher is better."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from arckit.candidates import Candidate, Result
from arckit.support.errors import InputError, unknown
from arckit.support.plugins import Plugin, as_plugin, check_signature, defined_at
from arckit.tasks.regularities import violations
from arckit.tasks.task import Task, as_items, as_task

Rule = Callable[[Candidate, Sequence[Candidate], Any, int], float]  # the third is the task

# What the ARChitects credit a candidate for each sighting, before subtracting its NLL.
_SIGHTING = 3
_PENALTY = 1.5  # for each broken regularity and each further demonstration that shows it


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


def _consistent(candidate: Candidate, _: object, task: Task | None, test: int) -> float:
    if task is None:
        raise InputError("rule consistent: it reads the demonstrations, so give rank the task")
    # A penalty rather than a filter: two demonstrations have much in common by chance.
    penalty = _PENALTY * (len(task.train) - 1) * len(violations(candidate.grid, task, test))
    return RULES["nvarc"](candidate) - penalty


RULES: dict[str, Callable[..., float]] = {
    "search_prob": lambda c, *_: _search_prob(c),
    "similarity": lambda c, rivals, *_: _similarity(c, rivals),
    "max_prob": lambda c, *_: max(_scores(c)),
    "min_prob": lambda c, *_: min(_scores(c)),
    "sum_prob": lambda c, *_: float(np.logaddexp.reduce(_scores(c))),
    "sum_log_prob": lambda c, *_: sum(_scores(c)),
    "architects": lambda c, *_: sum(_SIGHTING + x for x in [*c.found.values(), *c.scores.values()]),
    "nvarc": lambda c, *_: len(c.found) + fmean(_scores(c)),
    # The second term is under one, so it only breaks ties.
    "votes": lambda c, *_: len(c.found) + c.mass / (len(c.found) + 1),
    "consistent": _consistent,
}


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
    rivals, merit = list(as_items(Candidate, candidates, "candidates")), find_rule(rule)
    if scores is not None:
        table = (rows := np.atleast_1d(scores)).tolist()
        if len(rows) != len(rivals) or (rivals and rows.ndim != 2):
            raise InputError(f"scores: expected a row for each of the {len(rivals)} candidates")
        rivals = [replace(c, scores=dict(enumerate(table[i]))) for i, c in enumerate(rivals)]
    question = None if task is None else as_task(task).without_answers()

    def weakness(candidate: Candidate) -> tuple[object, ...]:
        value: Any = merit(candidate, rivals[:], question, test)
        if not hasattr(value, "__float__") or np.ndim(value) or math.isnan(value):
            raise InputError(f"{defined_at(merit)}: expected a number, got {value!r}")
        return -float(value), -_search_prob(candidate), candidate.grid.tolist()

    return sorted(rivals, key=weakness)


def rank_all(result: Result, rule: str | Rule, task: Task) -> Result:
    ranked = [rank(rivals, rule, task, test) for test, rivals in enumerate(result.candidates)]
    return replace(result, candidates=ranked)


def find_rule(rule: str | Rule) -> Rule:
    if isinstance(rule, str) and ":" not in rule and not isinstance(rule, Plugin):
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        return RULES[rule]
    merit: Rule = as_plugin(rule).load() if isinstance(rule, str) else rule
    check_signature(merit, "merit(candidate, rivals, task, test)")
    return merit
