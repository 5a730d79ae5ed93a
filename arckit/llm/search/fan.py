"""Several continuations of one sequence in a single pass. What they share is fed once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arckit.llm.search.cache import LogProbs, Slots, Span
from arckit.llm.search.query import Tokens, common_prefix
from arckit.llm.search.rows import Stem


class Blade(NamedTuple):
    """One continuation, after the pass."""

    tokens: Tokens
    slots: Slots  # of the trunk and then the tokens
    log_probs: LogProbs  # after the trunk, and then after each token


class Fan:
    """The `trunk` begins with the stem's token, and `cached` has the slots of its beginning.

    The fan takes as many of the continuations as fit the `free` slots.
    """

    def __init__(
        self, stem: Stem, trunk: Tokens, cached: Slots, continuations: Iterable[Tokens], free: Slots
    ) -> None:
        self.spans: list[Span] = []
        self.free = free
        self._stem, self._parts = stem, []
        path = np.concatenate([np.arange(stem.length), cached])
        previous: Tokens | None = None
        # Sorted, each shares most with the one before it.
        for tokens in sorted(set(continuations)):
            whole = trunk + tokens
            shared = 0 if previous is None else 1 + common_prefix(previous, tokens)
            done = len(trunk) - 1 + shared if shared else len(cached)
            if (new := len(whole) - done) > len(self.free):
                continue
            path = np.concatenate([path[: stem.length + done], self.free[:new]])
            wanted = 1 + len(tokens) - shared
            self.spans.append(Span(stem.row, whole[done:], stem.place(whole)[done:], path, wanted))
            self._parts.append((tokens, shared))
            self.free, previous = self.free[new:], tokens

    def blades(self, results: Sequence[LogProbs]) -> Iterator[Blade]:
        log_probs = results[0]
        for (tokens, shared), span, new in zip(self._parts, self.spans, results, strict=True):
            log_probs = np.concatenate([log_probs[:shared], new])
            yield Blade(tokens, span.path[self._stem.length :], log_probs)
