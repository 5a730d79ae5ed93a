"""DFS in one cache row, with speculative decoding.

All live branches advance in the same pass. Each brings drafts of how it may go on, so that one
pass can confirm many tokens. A wrong draft costs time and changes no result.
"""

from collections.abc import Iterator, Sequence
from operator import eq
from typing import Any, NamedTuple

import numpy as np

from arckit.search import Grammar, LogProbs, Positions, ScoredReply, Search, Slots, Span, Tokens
from arckit.search.dfs import common_prefix

_NO_SLOTS: Slots = np.empty(0, np.int64)
_TRUSTED_DRAFT = 128  # tokens of a reply that another view has found
_SHORTEST_DRAFT = 4


class RowTooShort(Exception):
    """Not even one reply fits the row."""


class CachedPrompt(NamedTuple):
    """The first slots of a row hold this prompt but for its last token, which starts each reply."""

    row: int
    length: int
    slots: int  # of the whole row
    last_token: int
    last_position: int
    positions: Positions


class Branch(NamedTuple):
    """This is the start of a reply. At least its last token has yet to go through the model."""

    tokens: Tokens  # the prompt's last token, then the reply
    state: Any = None  # of the grammar; None once the reply is whole
    log_prob: float = 0.0
    cached: Slots = _NO_SLOTS  # of as many of `tokens` as are in the cache
    predicted: Tokens = ()  # what the model expected next, in the last pass
    streak: int = 0  # drafted tokens in a row that have held


class Continuation(NamedTuple):
    tokens: Tokens
    slots: Slots  # of the branch and then the tokens
    log_probs: LogProbs  # after the branch, and then after each token


class TokenTree:
    """This lays out a branch's continuations for one pass, so that what they share is fed once.

    It takes as many of them as fit the `free` slots.
    """

    def __init__(
        self, prompt: CachedPrompt, branch: Branch, continuations: list[Tokens], free: Slots
    ) -> None:
        self.branch = branch
        self.spans: list[Span] = []
        self.free = free
        self._prompt_length = prompt.length
        self._taken: list[tuple[Tokens, int]] = []  # each with how many predictions it shares
        path = np.concatenate([np.arange(prompt.length), branch.cached])
        # In sorted order, each shares most with the one before it.
        for tokens in sorted(set(continuations)):
            if self._taken:
                shared = 1 + common_prefix(self._taken[-1][0], tokens)
                done = len(branch.tokens) - 1 + shared
            else:
                shared = 0
                done = len(branch.cached)
            whole = branch.tokens + tokens
            new = len(whole) - done
            if new > len(self.free):
                continue
            path = np.concatenate([path[: prompt.length + done], self.free[:new]])
            self.free = self.free[new:]
            later = prompt.positions(whole[1:], prompt.last_position, prompt.last_token)
            positions = [prompt.last_position, *later]
            wanted = 1 + len(tokens) - shared
            self.spans.append(Span(prompt.row, whole[done:], positions[done:], path, wanted))
            self._taken.append((tokens, shared))

    def read(self, results: Sequence[LogProbs]) -> list[Continuation]:
        continuations = []
        log_probs = results[0]
        for (tokens, shared), span, new in zip(self._taken, self.spans, results, strict=True):
            log_probs = np.concatenate([log_probs[:shared], new])
            continuations.append(Continuation(tokens, span.path[self._prompt_length :], log_probs))
        return continuations


class SearchJob:
    """The engine calls `schedule` and `read` in turn, until there is nothing to schedule."""

    def __init__(self, query: Search, prompt: CachedPrompt) -> None:
        self._query = query
        self._prompt = prompt
        self._branches = [Branch((prompt.last_token,), query.grammar.start)]
        self._trees: list[TokenTree] = []  # of the branches in the next pass
        self._postponed: list[Branch] = []  # for which that pass has no room

    def schedule(self, spare_tokens: int) -> list[Span]:
        """Return the spans of the next pass, which may spend `spare_tokens` on weak guesses."""
        if not self._branches:
            return []
        self._draft(spare_tokens)
        if not self._trees:
            # The row is full, so the first branch gets all of it. The others will be fed again.
            first, *others = self._branches
            self._branches = [first, *(other._replace(cached=_NO_SLOTS) for other in others)]
            self._draft(spare_tokens)
        if not self._trees:
            raise RowTooShort
        return [span for tree in self._trees for span in tree.spans]

    def read(self, results: Sequence[LogProbs]) -> list[ScoredReply]:
        """Advance the branches by the results of their spans, and return the finished replies."""
        advanced: list[Branch] = []
        for tree in self._trees:
            continuations = tree.read(results[: len(tree.spans)])
            results = results[len(tree.spans) :]
            advanced += _follow(self._query, tree.branch, continuations)
        unfinished = [branch for branch in advanced if branch.state is not None]
        finished = [branch for branch in advanced if branch.state is None]
        self._branches = unfinished + self._postponed
        return [ScoredReply(self._query, branch.tokens[1:], branch.log_prob) for branch in finished]

    def _draft(self, spare_tokens: int) -> None:
        is_free = np.arange(self._prompt.slots) >= self._prompt.length
        for branch in self._branches:
            is_free[branch.cached] = False
        free = np.flatnonzero(is_free)
        guesses = self._query.guesses()
        self._trees = []
        self._postponed = []
        for branch in self._branches:
            drafts = _drafts(self._query, branch, guesses, spare_tokens // len(self._branches))
            tree = TokenTree(self._prompt, branch, drafts, free)
            free = tree.free
            if tree.spans:
                self._trees.append(tree)
            else:
                self._postponed.append(branch)


def _drafts(query: Search, branch: Branch, guesses: Sequence[Tokens], spare: int) -> list[Tokens]:
    """Guess how a branch goes on. Drafts grow for as long as they hold."""
    reply = branch.tokens[1:]
    done = len(reply)
    drafts = [guess[done:] for guess in guesses if guess[:done] == reply][:2]
    length = _TRUSTED_DRAFT
    if not drafts:
        # It has left the guesses. Pick up the nearest one again at the same cell, trust the
        # model's prediction, or repeat the token that made it leave.
        nearest = max([*guesses, query.template], key=lambda guess: sum(map(eq, guess, reply)))
        drafts = [nearest[done:], branch.predicted + nearest[done + len(branch.predicted) :]]
        if reply and not branch.streak:
            drafts.append(reply[-1:] * (len(nearest) - done))
        length = max(spare // 2, _SHORTEST_DRAFT)
    length += 2 * branch.streak
    # The empty draft lets a branch move in a row that is nearly full.
    return [(), *(_legal_start(query.grammar, branch.state, draft[:length]) for draft in drafts)]


def _legal_start(grammar: Grammar, state: Any, tokens: Tokens) -> Tokens:
    for count, token in enumerate(tokens):
        state = grammar.moves(state).get(token)
        if state is None:
            return tokens[:count]
    return tokens


def _follow(query: Search, branch: Branch, drafts: list[Continuation]) -> Iterator[Branch]:
    """Walk along the drafts wherever the policy does, and yield each branch that leaves them."""
    stack = [(drafts, 0, branch.state, branch.log_prob)]
    while stack:
        drafts, accepted, state, so_far = stack.pop()
        draft = drafts[-1]
        length = len(branch.tokens) + accepted
        log_probs = draft.log_probs[accepted].tolist()
        moves = query.grammar.moves(state)
        for token in query.policy(moves, log_probs, so_far, length - 1):
            log_prob = so_far + log_probs[token]
            agreeing = [each for each in drafts if each.tokens[accepted : accepted + 1] == (token,)]
            if agreeing:
                stack.append((agreeing, accepted + 1, moves[token], log_prob))
                continue
            yield Branch(
                tokens=(*branch.tokens, *draft.tokens[:accepted], token),
                state=moves[token],
                log_prob=log_prob,
                cached=draft.slots[:length],
                predicted=tuple(draft.log_probs[accepted + 1 :].argmax(1).tolist()),
                streak=branch.streak + accepted + 1 if accepted == len(draft.tokens) else 0,
            )
