"""Cache rows, and the prompts that they hold."""

from collections.abc import Container, Generator, Hashable
from typing import NamedTuple

import numpy as np
import torch

from arckit.llm.search.cache import Cache, LogProbs, Span
from arckit.llm.search.query import Positions, Prompt, Tokens, common_prefix

# Work in one row: it yields the spans for the next pass and is sent their log-probabilities.
Job = Generator[list[Span], list[LogProbs], None]


class Stem(NamedTuple):
    """A row whose first slots hold a prompt but for its last token, which replies start with."""

    row: int
    length: int
    slots: int  # of the whole row
    token: int
    position: int
    positions: Positions

    def place(self, tokens: Tokens) -> list[int]:
        """The positions of the stem's token and of the reply that follows it in `tokens`."""
        return [self.position, *self.positions(tokens[1:], self.position, self.token)]


class Rows:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._held: list[Tokens] = [()] * cache.rows
        self._families: dict[int, Hashable] = {}

    @property
    def is_empty(self) -> bool:
        return not any(self._held)

    def choose(self, family: Hashable, busy: Container[int]) -> int:
        """The row that this family last had, else one that nobody has had, else any free one."""
        free = [row for row in range(self.cache.rows) if row not in busy]
        row = max(free, key=lambda r: (self._families.get(r) == family, r not in self._families))
        self._families[row] = family
        return row

    def load(self, row: int, prompt: Prompt) -> tuple[Stem, list[Span]]:
        """Take what any row has of the prompt, and return the span that is still to be fed."""
        tokens, positions = prompt.tokens[:-1], prompt.positions(prompt.tokens)
        shared = [common_prefix(held, tokens) for held in self._held]
        if shared[row] < (kept := max(shared)):
            with torch.inference_mode():
                self.cache.copy(shared.index(kept), row, kept)
        self._held[row] = tokens[:kept]
        stem = Stem(
            row, len(tokens), self.cache.slots, prompt.tokens[-1], positions[-1], prompt.positions
        )
        rest = Span(row, tokens[kept:], positions[kept:-1], np.arange(len(tokens)), wanted=0)
        return stem, [rest] if rest.tokens else []

    def loaded(self, row: int, prompt: Prompt) -> None:
        self._held[row] = prompt.tokens[:-1]
