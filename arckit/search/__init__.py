"""Search and scoring, on token ids alone. This file has what an engine is asked.

`dfs` is the plain algorithm, and `batched` is the fast engine that gives the same results.
An engine's `search` and `score` return false if the deadline stopped them. Reports may repeat.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Tokens = tuple[int, ...]
# From tokens, and optionally the position and the token before them, to their positions.
Positions = Callable[..., list[int]]
# From the allowed tokens, all log-probabilities, and the path's log-probability and length,
# to the tokens with which to go on.
Policy = Callable[[Collection[int], Sequence[float], float, int], Collection[int]]


class Grammar(Protocol):
    """Which replies can exist, as a finite automaton."""

    @property
    def start(self) -> Any: ...

    @property
    def max_length(self) -> int: ...

    def moves(self, state: Any) -> Mapping[int, Any]:
        """The state after each token that may come next; None once the reply is whole."""


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    positions: Positions
    family: Hashable  # prompts of one family begin alike, and take turns in one cache row


@dataclass(frozen=True)
class Search:
    """Report every reply that `policy` leads to."""

    prompt: Prompt
    grammar: Grammar
    policy: Policy
    report: Callable[[Tokens, float], None]
    # Guesses change the speed, never the result.
    known: Callable[[], Sequence[Tokens]] = tuple  # replies found so far, the likeliest first
    template: Tokens = ()  # what a reply probably resembles


@dataclass(frozen=True)
class Scoring:
    """Report the log-probability of each reply, its end token included."""

    prompt: Prompt
    replies: Sequence[Tokens]
    report: Callable[[Tokens, float], None]


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    differences = (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
