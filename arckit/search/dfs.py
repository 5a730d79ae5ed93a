"""Depth-first search for every reply above a probability: the ARChitects' Algorithm 1.

`ReferenceEngine` runs it as they do, one view and one token at a time on a KV cache. The default
engine in `batched` is faster, and is tested to give the same results.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arckit.llm.decoder import Decoder
from arckit.search import Grammar, Policy, Prompt, Scoring, Search, Tokens, common_prefix
from arckit.search.kv_cache import LogProbs, Span
from arckit.support.seeds import seeded

Ids = Collection[int]
Row = Sequence[float]  # the log-probability of each next token


def dfs(
    predict: Callable[[Tokens], Row], grammar: Grammar, policy: Policy
) -> Iterator[tuple[Tokens, float]]:
    """Yield each whole reply that the policy leads to, with its log-probability.

    `predict` gives the log-probability of each next token after the start of a reply.
    """
    stack: list[tuple[Tokens, Any, float]] = [((), grammar.start, 0.0)]
    while stack:
        reply, state, log_prob = stack.pop()
        if state is None:
            yield reply, log_prob
            continue
        log_probs, moves = predict(reply), grammar.moves(state)
        for token in policy(moves, log_probs, log_prob, len(reply)):
            stack.append(((*reply, token), moves[token], log_prob + log_probs[token]))


@dataclass(frozen=True)
class Threshold:
    """The policy of Algorithm 1. No policy renormalises: probabilities stay the model's own."""

    probability: float

    def __call__(self, allowed: Ids, log_probs: Row, so_far: float, length: int) -> Ids:
        # A path's probability only falls as it grows, so nothing below this can recover.
        cutoff = math.log(self.probability) - so_far
        return [token for token in allowed if log_probs[token] > cutoff]


def greedy(allowed: Ids, log_probs: Row, so_far: float, length: int) -> Ids:
    return [max(allowed, key=log_probs.__getitem__)]


@dataclass(frozen=True)
class Sample:
    temperature: float
    seed: int

    def __call__(self, allowed: Ids, log_probs: Row, so_far: float, length: int) -> Ids:
        # Gumbel's trick, with noise that depends on the place alone, whatever the engine does.
        noise = seeded(self.seed, length).gumbel(size=len(log_probs))
        noisy = np.array(log_probs) / self.temperature + noise
        return greedy(allowed, noisy.tolist(), so_far, length)


class Predictor:
    """Next-token log-probabilities after one prompt. Backtracking overwrites the KV cache."""

    def __init__(
        self, decoder: Decoder, prompt: Prompt, guess: Tokens, room: int, deadline: float = math.inf
    ) -> None:
        self.decoder, self.prompt, self.guess, self._cached = decoder, prompt, guess, guess
        self.cache, self.deadline = decoder.new_cache(1, len(prompt.tokens) + room), deadline
        self._positions = prompt.positions(prompt.tokens)
        # The best guess so far is checked in the prompt's own pass.
        self.along_guess = self._feed(guess, len(prompt.tokens) + len(guess), len(guess) + 1)

    def __call__(self, reply: Tokens) -> list[float]:
        if reply == self.guess[: len(reply)]:
            return list(self.along_guess[len(reply)].tolist())
        new = len(reply) - common_prefix(self._cached, reply[:-1])
        self._cached = reply
        return list(self._feed(reply, new, 1)[0].tolist())

    def _feed(self, reply: Tokens, new: int, wanted: int) -> LogProbs:
        tokens = self.prompt.tokens + reply
        later = self.prompt.positions(reply, self._positions[-1], self.prompt.tokens[-1])
        positions = (self._positions + later)[-new:]
        span = Span(0, tokens[-new:], positions, np.arange(len(tokens)), wanted)
        return self.decoder.run(self.cache, [span], deadline=self.deadline)[0]


def token_log_probs(decoder: Decoder, prompt: Prompt, reply: Tokens) -> LogProbs:
    """Of each token of the reply, by one full pass."""
    return Predictor(decoder, prompt, reply[:-1], len(reply)).along_guess[range(len(reply)), reply]


@dataclass
class ReferenceEngine:
    decoder: Decoder
    deadline: float = math.inf

    def search(self, queries: Sequence[Search]) -> bool:
        for query in queries:
            room = query.grammar.max_length
            guess = next(iter(query.known()), query.template)[:room][:-1]
            try:
                predict = Predictor(self.decoder, query.prompt, guess, room, self.deadline)
                for reply, log_prob in dfs(predict, query.grammar, query.policy):
                    query.report(reply, log_prob)
            except TimeoutError:
                return False
        return True

    def score(self, queries: Sequence[Scoring]) -> bool:
        for query in queries:
            for reply in query.replies:
                if time.time() >= self.deadline:
                    return False
                log_probs = token_log_probs(self.decoder, query.prompt, reply)
                query.report(reply, float(log_probs.sum(dtype=float)))
        return True
