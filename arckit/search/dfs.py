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

from arckit.search import (
    Grammar,
    LogProbs,
    Policy,
    Prompt,
    ScoredReply,
    Scoring,
    Search,
    Span,
    TokenModel,
    Tokens,
)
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
        log_probs = predict(reply)
        moves = grammar.moves(state)
        for token in policy(moves, log_probs, log_prob, len(reply)):
            stack.append(((*reply, token), moves[token], log_prob + log_probs[token]))


@dataclass(frozen=True)
class Threshold:
    """This is Algorithm 1's policy. No policy renormalises: probabilities stay the model's own."""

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


@dataclass
class ReferenceEngine:
    model: TokenModel

    def search(
        self, queries: Sequence[Search], deadline: float = math.inf
    ) -> Iterator[ScoredReply]:
        for query in queries:
            room = query.grammar.max_length
            best_guess = next(iter(query.guesses()), query.template)[:room]
            predict = Predictor(self.model, query.prompt, best_guess[:-1], room, deadline)
            for reply, log_prob in dfs(predict, query.grammar, query.policy):
                yield ScoredReply(query, reply, log_prob)

    def score(
        self, queries: Sequence[Scoring], deadline: float = math.inf
    ) -> Iterator[ScoredReply]:
        for query in queries:
            for reply in query.replies:
                if time.time() >= deadline:
                    raise TimeoutError
                log_probs = token_log_probs(self.model, query.prompt, reply)
                yield ScoredReply(query, reply, float(log_probs.sum(dtype=float)))


class Predictor:
    """This predicts the next token after one prompt. Backtracking overwrites the KV cache."""

    def __init__(
        self, model: TokenModel, prompt: Prompt, guess: Tokens, room: int, until: float = math.inf
    ) -> None:
        self._model = model
        self._prompt = prompt
        self._deadline = until
        self._positions = prompt.positions(prompt.tokens)
        self._cache = model.new_cache(1, len(prompt.tokens) + room)
        self._guess = self._cached_reply = guess
        # The guess is checked in the prompt's own pass.
        self.along_guess = self._feed(guess, len(prompt.tokens) + len(guess), len(guess) + 1)

    def __call__(self, reply: Tokens) -> list[float]:
        if reply == self._guess[: len(reply)]:
            return list(self.along_guess[len(reply)].tolist())
        new = len(reply) - common_prefix(self._cached_reply, reply[:-1])
        self._cached_reply = reply
        return list(self._feed(reply, new, wanted=1)[0].tolist())

    def _feed(self, reply: Tokens, new: int, wanted: int) -> LogProbs:
        tokens = self._prompt.tokens + reply
        later = self._prompt.positions(reply, self._positions[-1], self._prompt.tokens[-1])
        positions = self._positions + later
        span = Span(0, tokens[-new:], positions[-new:], np.arange(len(tokens)), wanted)
        return self._model.run(self._cache, [span], deadline=self._deadline)[0]


def token_log_probs(model: TokenModel, prompt: Prompt, reply: Tokens) -> LogProbs:
    """Return the log-probability of each token of the reply, from one full pass."""
    return Predictor(model, prompt, reply[:-1], len(reply)).along_guess[range(len(reply)), reply]


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    for index, (x, y) in enumerate(zip(a, b, strict=False)):
        if x != y:
            return index
    return min(len(a), len(b))
