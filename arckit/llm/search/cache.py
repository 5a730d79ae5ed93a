"""The key-value cache, and the spans of tokens that are written to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

Slots = NDArray[np.int64]
LogProbs = NDArray[np.float32]  # [tokens, vocabulary]

ALIGNMENT = 16  # CUDA's attention copies any mask whose width is not a multiple


class Span(NamedTuple):
    """New tokens at the end of a sequence.

    A sequence may lie anywhere in its row, so branches share the slots of their common
    prefix, and backtracking is a matter of forgetting slots.
    """

    row: int
    tokens: Sequence[int]
    positions: Sequence[int]
    path: Slots  # of the whole sequence, in order; the last ones receive `tokens`
    wanted: int  # next-token distributions come back for this many of the last tokens

    def split(self, count: int) -> tuple["Span", "Span"]:
        rest = len(self.tokens) - count
        head = self.tokens[:count], self.positions[:count], self.path[:-rest]
        tail = self.tokens[count:], self.positions[count:], self.path
        return (
            Span(self.row, *head, max(self.wanted - rest, 0)),
            Span(self.row, *tail, min(self.wanted, rest)),
        )


class Cache:
    """Allocated once and written in place."""

    def __init__(self, store: torch.Tensor) -> None:
        self.store = store  # [layers, 2, rows, heads, slots, head size]
        self.rows, self.slots = store.shape[2], store.shape[4]
        self._zeroed = 0

    def reach(self, slots: int) -> int:
        """Make the first `slots` safe to attend over, and return the aligned count."""
        slots = aligned(slots)
        # A masked slot is still multiplied by zero, so it must not hold a stray NaN.
        # Zeroing late spares the time and the memory pages of slots that are never used.
        if slots > self._zeroed:
            self.store[..., self._zeroed : slots, :] = 0
            self._zeroed = slots
        return slots

    def copy(self, source: int, target: int, slots: int) -> None:
        self.store[:, :, target, :, :slots] = self.store[:, :, source, :, :slots]


def aligned(slots: int) -> int:
    return slots + -slots % ALIGNMENT
