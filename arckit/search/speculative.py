"""DFS in one cache row, with speculative decoding.

All live branches advance in the same pass. Each brings drafts of how it may go on, so that one
pass can confirm many tokens. A wrong draft costs time and changes no result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import eq
from typing import Any

import numpy as np

from arckit.search import Grammar, Search, Tokens
from arckit.search.kv_cache import CachedPrompt, RowJob, Slots
from arckit.search.scoring import Continuation, TokenTree

_TRUSTED = 128  # tokens of a reply that another view has found
_SHORTEST = 4
_NOTHING: Slots = np.empty(0, np.int64)


@dataclass(frozen=True)
class Branch:
    """An unfinished reply. At least its last token has yet to go through the model."""

    tokens: Tokens  # the prompt's last token, then the reply
    state: Any  # of the grammar
    log_prob: float
    cached: Slots  # of as many of `tokens` as are in the cache
    predicted_tokens: Tokens = ()  # what the model expected next, in the last pass
    streak: int = 0  # drafted tokens in a row that have held


@dataclass
class Drafter:
    spare: int  # tokens that cost about as much as one more pass would
    rows: int = 1  # that share the pass, and so the spare tokens

    def drafts(self, query: Search, branch: Branch, siblings: int) -> list[Tokens]:
        """They grow while they hold. The empty one lets a branch move in a row that is full."""
        reply, known = branch.tokens[1:], query.known()
        done, growth = len(reply), 2 * branch.streak
        if on_track := [guess[done:] for guess in known if guess[:done] == reply]:
            guesses, length = on_track[:2], _TRUSTED + growth
        else:
            # Off the track: pick up the nearest reply again at the same cell, trust the model's
            # prediction, or go on with the token that made us leave.
            nearest = max([*known, query.template], key=lambda guess: sum(map(eq, guess, reply)))
            spare = self.spare // (self.rows * siblings)
            predicted = branch.predicted_tokens
            guesses = [nearest[done:], predicted + nearest[done + len(predicted) :]]
            if reply and not branch.streak:
                guesses.append(reply[-1:] * (len(nearest) - done))
            length = max(spare // 2, _SHORTEST) + growth
        return [(), *(_legal(query.grammar, branch.state, guess[:length]) for guess in guesses)]


def _legal(grammar: Grammar, state: Any, tokens: Tokens) -> Tokens:
    for count, token in enumerate(tokens):
        if (state := grammar.moves(state).get(token)) is None:
            return tokens[:count]
    return tokens


class RowTooShort(Exception):
    """Not even one reply fits."""


def speculative_dfs(query: Search, prompt: CachedPrompt, drafter: Drafter) -> RowJob:
    branches = [Branch((prompt.token,), query.grammar.start, 0.0, _NOTHING)]
    while branches:
        free, trees, waiting = _free_slots(prompt, branches), [], []
        for branch in branches:
            drafts = drafter.drafts(query, branch, len(branches))
            tree = TokenTree(prompt, branch.tokens, branch.cached, drafts, free)
            if tree.spans:
                trees.append((branch, tree))
                free = tree.free
            else:
                waiting.append(branch)
        if not trees:
            if not any(len(branch.cached) for branch in branches[1:]):
                raise RowTooShort
            # The row is full, so the first branch gets all of it. The others will be fed again.
            branches = [branches[0], *(replace(b, cached=_NOTHING) for b in branches[1:])]
            continue
        results = iter((yield [span for _, tree in trees for span in tree.spans]))
        branches = []
        for branch, tree in trees:
            continuations = tree.read(list(islice(results, len(tree.spans))))
            branches += _follow(query, branch, list(continuations))
        branches += waiting


def _free_slots(prompt: CachedPrompt, branches: Sequence[Branch]) -> Slots:
    free = np.ones(prompt.slots, bool)
    free[: prompt.length] = False
    for branch in branches:
        free[branch.cached] = False
    return np.flatnonzero(free)


def _follow(query: Search, branch: Branch, continuations: list[Continuation]) -> Iterator[Branch]:
    """Walk along the drafts wherever the policy does, and yield each branch that leaves them."""
    stack = [(continuations, 0, branch.state, branch.log_prob)]
    while stack:
        continuations, held, state, so_far = stack.pop()
        continuation, length = continuations[-1], len(branch.tokens) + held
        row, moves = continuation.log_probs[held].tolist(), query.grammar.moves(state)
        for token in query.policy(moves, row, so_far, length - 1):
            total = so_far + row[token]
            if ahead := [c for c in continuations if c.tokens[held : held + 1] == (token,)]:
                stack.append((ahead, held + 1, moves[token], total))
                continue
            tokens = (*branch.tokens, *continuation.tokens[:held], token)
            if moves[token] is None:
                query.report(tokens[1:], total)
            else:
                streak = branch.streak + held + 1 if held == len(continuation.tokens) else 0
                predicted = tuple(continuation.log_probs[held + 1 :].argmax(1).tolist())
                cached = continuation.slots[:length]
                yield Branch(tokens, moves[token], total, cached, predicted, streak)
