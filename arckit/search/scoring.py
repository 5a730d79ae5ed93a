"""Scoring many replies to one prompt in one cache row, as many in a pass as the row holds."""

from collections.abc import Sequence

import numpy as np

from arckit.search import LogProbs, ScoredReply, Scoring, Span
from arckit.search.speculative import Branch, CachedPrompt, TokenTree


class ScoringJob:
    """The engine drives this just as it does a `SearchJob`."""

    def __init__(self, query: Scoring, prompt: CachedPrompt) -> None:
        self._query = query
        self._prompt = prompt
        self._unscored = list(query.replies)

    def schedule(self, spare_tokens: int) -> list[Span]:
        root = Branch((self._prompt.last_token,))
        inputs = [reply[:-1] for reply in self._unscored]  # nothing follows the end token
        free = np.arange(self._prompt.length, self._prompt.slots)
        self._tree = TokenTree(self._prompt, root, inputs, free)
        return self._tree.spans

    def read(self, results: Sequence[LogProbs]) -> list[ScoredReply]:
        fed = {each.tokens: each.log_probs for each in self._tree.read(results)}
        scored = []
        for reply in self._unscored:
            if reply[:-1] in fed:
                log_probs = fed[reply[:-1]][range(len(reply)), reply]
                scored.append(ScoredReply(self._query, reply, float(log_probs.sum(dtype=float))))
        self._unscored = [reply for reply in self._unscored if reply[:-1] not in fed]
        return scored
