"""Search and scoring, on token ids alone. This file says what an engine takes and gives.

`dfs` is the plain algorithm, and `batched` is the fast engine that gives the same results.
An engine yields each `ScoredReply` as it comes, perhaps more than once, and raises `TimeoutError`
at the deadline.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Tokens = tuple[int, ...]
Slots = NDArray[np.int64]  # places in one row of a KV cache
LogProbs = NDArray[np.float32]  # [tokens, vocabulary]
# This gives the positions of tokens. It may be told the position and the token before them.
Positions = Callable[..., list[int]]
# A policy chooses the tokens to go on with. It is given the allowed tokens, the log-probabilities
# of all tokens, and the log-probability and the length of the reply so far.
Policy = Callable[[Collection[int], Sequence[float], float, int], Collection[int]]


class Grammar(Protocol):
    """This finite automaton says which replies can exist."""

    @property
    def start(self) -> Any: ...

    @property
    def max_length(self) -> int: ...

    def moves(self, state: Any) -> Mapping[int, Any]:
        """Return the state after each token that may come next. None ends the reply."""


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    positions: Positions
    family: Hashable  # prompts of one family begin alike, and so use the same cache row


@dataclass(frozen=True, eq=False)
class Search:
    """This asks for every reply that `policy` leads to. Guesses only change the speed."""

    prompt: Prompt
    grammar: Grammar
    policy: Policy
    guesses: Callable[[], Sequence[Tokens]] = tuple  # the likeliest replies that are known by now
    template: Tokens = ()  # what a reply probably resembles


@dataclass(frozen=True, eq=False)
class Scoring:
    """This asks for the log-probability of each reply, its end token included."""

    prompt: Prompt
    replies: Sequence[Tokens]


class ScoredReply(NamedTuple):
    query: Search | Scoring
    tokens: Tokens
    log_prob: float


class Span(NamedTuple):
    """These are new tokens at the end of a sequence.

    A sequence may lie anywhere in its row of the cache, so branches share the slots of their
    common prefix, and backtracking is a matter of forgetting slots.
    """

    row: int
    tokens: Sequence[int]
    positions: Sequence[int]
    path: Slots  # of the whole sequence, in order; the last ones receive `tokens`
    wanted: int  # next-token distributions come back for this many of the last tokens


class Cache(Protocol):
    rows: int
    slots: int

    def copy(self, source: int, target: int, slots: int) -> None:
        """Copy the first slots of one row to another."""


class TokenModel(Protocol):
    """An engine needs this much of a model. `arckit.llm.decoder.Decoder` provides it."""

    calls: int  # it counts its passes, and the tokens in them
    tokens: int
    spare_tokens: int  # about so many tokens cost as much as one more pass does

    def new_cache(self, rows: int, slots: int) -> Cache: ...

    def row_bytes(self, slots: int) -> int: ...

    def token_bytes(self, slots: int) -> int: ...

    def free_bytes(self) -> float: ...

    def run(
        self, cache: Any, spans: Sequence[Span], limit: int = ..., deadline: float = ...
    ) -> list[LogProbs]:
        """Feed the spans, at most `limit` tokens a pass. A span may build on earlier ones."""
