"""Search in one row: all live branches advance together, each checking drafts as it goes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from arckit.llm.search.cache import Slots
from arckit.llm.search.drafts import Branch, Drafter
from arckit.llm.search.fan import Blade, Fan
from arckit.llm.search.query import Search
from arckit.llm.search.rows import Job, Stem

_NOTHING: Slots = np.empty(0, np.int64)


class RowTooShort(Exception):
    """Not even one reply fits."""


def search_branches(query: Search, stem: Stem, drafter: Drafter) -> Job:
    branches = [Branch((stem.token,), query.grammar.start, 0.0, _NOTHING)]
    while branches:
        free, fans, waiting = _free_slots(stem, branches), [], []
        for branch in branches:
            drafts = drafter.drafts(query, branch, len(branches))
            fan = Fan(stem, branch.tokens, branch.cached, drafts, free)
            if fan.spans:
                fans.append((branch, fan))
                free = fan.free
            else:
                waiting.append(branch)
        if not fans:
            if not any(len(branch.cached) for branch in branches[1:]):
                raise RowTooShort
            # The row is full, so the first branch gets all of it. The others will be fed again.
            branches = [branches[0], *(replace(b, cached=_NOTHING) for b in branches[1:])]
            continue
        results = iter((yield [span for _, fan in fans for span in fan.spans]))
        branches = []
        for branch, fan in fans:
            blades = fan.blades(list(islice(results, len(fan.spans))))
            branches += _follow(query, branch, list(blades))
        branches += waiting


def _free_slots(stem: Stem, branches: Sequence[Branch]) -> Slots:
    free = np.ones(stem.slots, bool)
    free[: stem.length] = False
    for branch in branches:
        free[branch.cached] = False
    return np.flatnonzero(free)


def _follow(query: Search, branch: Branch, blades: list[Blade]) -> Iterator[Branch]:
    """Walk along the drafts wherever the policy does, and yield each branch that leaves them."""
    stack = [(blades, 0, branch.state, branch.log_prob)]
    while stack:
        blades, held, state, so_far = stack.pop()
        blade, length = blades[-1], len(branch.tokens) + held
        row, moves = blade.log_probs[held].tolist(), query.grammar.moves(state)
        for token in query.policy(moves, row, so_far, length - 1):
            total = so_far + row[token]
            if ahead := [b for b in blades if held < len(b.tokens) and b.tokens[held] == token]:
                stack.append((ahead, held + 1, moves[token], total))
                continue
            tokens = (*branch.tokens, *blade.tokens[:held], token)
            if moves[token] is None:
                query.report(tokens[1:], total)
            else:
                streak = branch.streak + held + 1 if held == len(blade.tokens) else 0
                hunch = tuple(blade.log_probs[held + 1 :].argmax(1).tolist())
                yield Branch(tokens, moves[token], total, blade.slots[:length], hunch, streak)
