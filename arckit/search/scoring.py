"""Scoring many continuations of one prompt in a single pass. What they share is fed once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arckit.search import Scoring, Tokens, common_prefix
from arckit.search.kv_cache import CachedPrompt, LogProbs, RowJob, Slots, Span


class Continuation(NamedTuple):
    """One continuation, after the pass."""

    tokens: Tokens
    slots: Slots  # of the trunk and then the tokens
    log_probs: LogProbs  # after the trunk, and then after each token


class TokenTree:
    """The `trunk` begins with the prompt's last token. `cached` has the slots of its start.

    The tree takes as many of the continuations `ends` as fit the `free` slots.
    """

    def __init__(
        self, prompt: CachedPrompt, trunk: Tokens, cached: Slots, ends: list[Tokens], free: Slots
    ) -> None:
        self.spans: list[Span] = []
        self.free = free
        self._prompt, self._parts = prompt, []
        path = np.concatenate([np.arange(prompt.length), cached])
        previous: Tokens | None = None
        # Sorted, each shares most with the one before it.
        for tokens in sorted(set(ends)):
            whole = trunk + tokens
            shared = 0 if previous is None else 1 + common_prefix(previous, tokens)
            done = len(trunk) - 1 + shared if shared else len(cached)
            if (new := len(whole) - done) > len(self.free):
                continue
            path = np.concatenate([path[: prompt.length + done], self.free[:new]])
            wanted = 1 + len(tokens) - shared
            positions = prompt.place(whole)[done:]
            self.spans.append(Span(prompt.row, whole[done:], positions, path, wanted))
            self._parts.append((tokens, shared))
            self.free, previous = self.free[new:], tokens

    def read(self, results: Sequence[LogProbs]) -> Iterator[Continuation]:
        log_probs = results[0]
        for (tokens, shared), span, new in zip(self._parts, self.spans, results, strict=True):
            log_probs = np.concatenate([log_probs[:shared], new])
            yield Continuation(tokens, span.path[self._prompt.length :], log_probs)


def score_replies(query: Scoring, prompt: CachedPrompt) -> RowJob:
    free, replies = np.arange(prompt.length, prompt.slots), list(query.replies)
    while replies:
        tree = TokenTree(prompt, (prompt.token,), free[:0], [reply[:-1] for reply in replies], free)
        fed = {tokens: log_probs for tokens, _, log_probs in tree.read((yield tree.spans))}
        for reply in replies:
            if (log_probs := fed.get(reply[:-1])) is not None:
                query.report(reply, float(log_probs[range(len(reply)), reply].sum(dtype=float)))
        replies = [reply for reply in replies if reply[:-1] not in fed]
