"""The KV cache: its rows and slots, the prompts that they hold, and attention over them."""

from collections.abc import Container, Generator, Hashable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from arckit.search import Positions, Prompt, Tokens, common_prefix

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
        early, late = max(self.wanted - rest, 0), min(self.wanted, rest)
        return Span(self.row, *head, early), Span(self.row, *tail, late)


class KVCache:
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


# Work in one row: it yields the spans for the next pass and is sent their log-probabilities.
RowJob = Generator[list[Span], list[LogProbs], None]


class CachedPrompt(NamedTuple):
    """A row whose first slots hold a prompt but for its last token, which replies start with."""

    row: int
    length: int
    slots: int  # of the whole row
    token: int
    position: int
    positions: Positions

    def place(self, tokens: Tokens) -> list[int]:
        """The positions of `tokens`: the prompt's last token, and then a reply."""
        return [self.position, *self.positions(tokens[1:], self.position, self.token)]


class Rows:
    def __init__(self, cache: KVCache) -> None:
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

    def load(self, row: int, prompt: Prompt) -> tuple[CachedPrompt, list[Span]]:
        """Take what any row has of the prompt, and return the span that is still to be fed."""
        tokens, positions = prompt.tokens[:-1], prompt.positions(prompt.tokens)
        shared = [common_prefix(held, tokens) for held in self._held]
        if shared[row] < (kept := max(shared)):
            with torch.inference_mode():
                self.cache.copy(shared.index(kept), row, kept)
        self._held[row] = tokens[:kept]
        last = prompt.tokens[-1], positions[-1]
        cached_prompt = CachedPrompt(row, len(tokens), self.cache.slots, *last, prompt.positions)
        rest = Span(row, tokens[kept:], positions[kept:-1], np.arange(len(tokens)), wanted=0)
        return cached_prompt, [rest] if rest.tokens else []

    def loaded(self, row: int, prompt: Prompt) -> None:
        self._held[row] = prompt.tokens[:-1]


class Attention:
    """Lets the last `counts[i]` tokens of each span see their own sequence, and nothing else.

    Spans are sorted by row. The layout and the mask are built once and serve every layer.
    """

    def __init__(self, cache: KVCache, spans: list[Span], counts: list[int], group: int) -> None:
        device = cache.store.device
        self.group = group  # query heads for each key head
        self.slots = cache.reach(max(int(span.path.max()) for span in spans) + 1)

        owner = np.repeat(np.arange(len(spans)), counts)  # the span of each query
        ends = [len(span.path) for span in spans]
        depth = np.concatenate(list(map(np.arange, np.subtract(ends, counts), ends)))
        row = np.array([span.row for span in spans])[owner]
        column = np.arange(len(row)) - np.searchsorted(row, row)
        self.rows = slice(row[0], row[-1] + 1)
        self.shape = (int(row[-1] - row[0] + 1), int(column.max()) + 1)

        # Padding repeats the first query; what it yields is never read.
        unpack = np.zeros(self.shape, np.int64)
        unpack[row - row[0], column] = np.arange(len(row))
        pack = (row - row[0]) * self.shape[1] + column
        depths = np.full((len(spans), self.slots), np.iinfo(np.int32).max, np.int32)
        for index, span in enumerate(spans):
            depths[index, span.path] = np.arange(len(span.path))

        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array).to(device)

        self.unpack, self.pack = tensor(unpack.ravel()), tensor(pack)
        queries = unpack.repeat(group, axis=1)  # [rows, queries * group]
        own_depth = tensor(depth[queries].astype(np.int32))[..., None]
        hidden = tensor(depths)[tensor(owner[queries])] > own_depth
        self.mask = torch.where(hidden, -torch.inf, cache.store.new_zeros(()))[:, None]

    def __call__(self, query: torch.Tensor, store: torch.Tensor) -> torch.Tensor:
        """[tokens, heads, size] and one layer of the cache, to [tokens, heads * size]."""
        keys, values = store[:, self.rows, :, : self.slots]
        rows, width = self.shape
        heads, size = keys.shape[1], keys.shape[3]
        # A key head's queries are folded into the length: `enable_gqa` would make a T4
        # build the full score matrix, and repeating the keys would copy the cache.
        query = query.index_select(0, self.unpack).view(rows, width, heads, self.group, size)
        query = query.transpose(1, 2).reshape(rows, heads, width * self.group, size)
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION) if query.is_cuda else nullcontext():
            mixed: torch.Tensor = scaled_dot_product_attention(query, keys, values, self.mask)
        mixed = mixed.unflatten(2, (width, self.group)).transpose(1, 2)
        return mixed.reshape(rows * width, -1).index_select(0, self.pack)
