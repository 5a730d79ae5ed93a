"""Search in one row: all live branches advance together, each checking a draft as it goes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arckit.llm.search.cache import LogProbs, Slots, Span
from arckit.llm.search.drafts import Drafter
from arckit.llm.search.query import Search, Tokens
from arckit.llm.search.rows import Job, Stem


@dataclass(frozen=True)
class Branch:
    """An unfinished reply. At least its last token has yet to go through the model."""

    tokens: Tokens  # the prompt's last token, then the reply
    state: Any  # of the grammar
    log_prob: float
    cached: Slots  # of as many of `tokens` as are in the cache
    hunch: Tokens = ()  # what the model expected further on, in the pass that made this branch
    streak: int = 0  # how many drafted tokens in a row have held


def search_branches(query: Search, stem: Stem, drafter: Drafter) -> Job:
    nothing = np.empty(0, np.int64)
    branches = [Branch((stem.token,), query.grammar.start, 0.0, nothing)]
    while branches:
        free = _free_slots(stem, branches)
        drafts, spans, waiting = [], [], []
        for branch in branches:
            spare = len(free) - (len(branch.tokens) - len(branch.cached))
            if spare < 0:
                waiting.append(branch)
                continue
            draft = drafter.draft(query, branch)[:spare]
            drafts.append((branch, draft))
            spans.append(_span(query, stem, branch, draft, free))
            free = free[len(spans[-1].tokens) :]
        if not spans:
            # The row is full, but any one reply fits it. The others will be fed again.
            branches = [branches[0], *(replace(b, cached=nothing) for b in branches[1:])]
            continue
        results = yield spans
        branches = [
            child
            for (branch, draft), span, log_probs in zip(drafts, spans, results, strict=True)
            for child in _follow(query, branch, draft, span.path[stem.length :], log_probs)
        ] + waiting


def _free_slots(stem: Stem, branches: Sequence[Branch]) -> Slots:
    free = np.ones(stem.slots, bool)
    free[: stem.length] = False
    for branch in branches:
        free[branch.cached] = False
    return np.flatnonzero(free)


def _span(query: Search, stem: Stem, branch: Branch, draft: Tokens, free: Slots) -> Span:
    tokens, done = branch.tokens + draft, len(branch.cached)
    positions = [stem.position, *query.prompt.positions(tokens[1:], stem.position, stem.token)]
    path = np.concatenate([np.arange(stem.length), branch.cached, free[: len(tokens) - done]])
    return Span(stem.row, tokens[done:], positions[done:], path, wanted=len(draft) + 1)


def _follow(
    query: Search, branch: Branch, draft: Tokens, slots: Slots, log_probs: LogProbs
) -> Iterator[Branch]:
    """Walk along the draft while the policy does, and yield every branch that leaves it."""
    state, so_far = branch.state, branch.log_prob
    expected = tuple(log_probs.argmax(1).tolist())
    for held, drafted in enumerate((*draft, None)):
        row, moves = log_probs[held].tolist(), query.grammar.moves(state)
        length = len(branch.tokens) + held
        chosen = query.policy(moves, row, so_far, length - 1)
        for token in chosen:
            if token == drafted:
                continue
            tokens, total = (*branch.tokens, *draft[:held], token), so_far + row[token]
            if moves[token] is None:
                query.report(tokens[1:], total)
            else:
                streak = branch.streak + held + 1 if drafted is None else 0
                hunch = expected[held + 1 :] + branch.hunch[len(expected) :]
                yield Branch(tokens, moves[token], total, slots[:length], hunch, streak)
        if drafted is None or drafted not in chosen:
            return
        state, so_far = moves[drafted], so_far + row[drafted]
