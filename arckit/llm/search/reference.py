"""The paper's plain procedure: one view at a time and one token at a time, on a cache.

As in the paper, the best guess so far is checked in the prompt's pass, and each candidate
is scored with a full pass under each view.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arckit.llm.search.cache import Cache, LogProbs, Span
from arckit.llm.search.decoder import Decoder
from arckit.llm.search.query import Prompt, Scoring, Search, Tokens


@dataclass
class ReferenceEngine:
    decoder: Decoder
    deadline: float = math.inf

    def search(self, queries: Sequence[Search]) -> bool:
        return all(self._search(query) for query in queries)

    def score(self, queries: Sequence[Scoring]) -> bool:
        for query in queries:
            for reply in query.replies:
                if time.time() >= self.deadline:
                    return False
                cache = self.decoder.new_cache(1, len(query.prompt.tokens) + len(reply))
                log_probs = self._full_pass(cache, query.prompt, reply[:-1])
                query.report(reply, float(log_probs[range(len(reply)), reply].sum(dtype=float)))
        return True

    def _search(self, query: Search) -> bool:
        if time.time() >= self.deadline:
            return False
        prompt, grammar = query.prompt, query.grammar
        guess = next(iter(query.known()), query.template)[: grammar.max_length][:-1]
        cache = self.decoder.new_cache(1, len(prompt.tokens) + grammar.max_length)
        guessed = self._full_pass(cache, prompt, guess)

        # Depth first: the cache always holds the ancestors of the node on top of the stack.
        root: Tokens = ()
        stack = [(root, grammar.start, 0.0, prompt.positions(prompt.tokens)[-1])]
        while stack:
            if time.time() >= self.deadline:
                return False
            reply, state, so_far, position = stack.pop()
            if reply == guess[: len(reply)]:
                log_probs = guessed[len(reply)].tolist()
            else:
                path = np.arange(len(prompt.tokens) + len(reply))
                [step] = self.decoder.run(cache, [Span(0, reply[-1:], [position], path, 1)])
                log_probs = step[0].tolist()
            moves = grammar.moves(state)
            tokens = query.policy(moves, log_probs, so_far, len(reply))
            # The guess goes on top, to be followed before another branch overwrites its slots.
            for token in sorted(tokens, key=lambda t: (t,) == guess[len(reply) : len(reply) + 1]):
                longer, total = (*reply, token), so_far + log_probs[token]
                if moves[token] is None:
                    query.report(longer, total)
                else:
                    [at] = prompt.positions([token], position, (reply or prompt.tokens)[-1])
                    stack.append((longer, moves[token], total, at))
        return True

    def _full_pass(self, cache: Cache, prompt: Prompt, reply: Tokens) -> LogProbs:
        tokens = prompt.tokens + reply
        span = Span(0, tokens, prompt.positions(tokens), np.arange(len(tokens)), len(reply) + 1)
        return self.decoder.run(cache, [span])[0]
