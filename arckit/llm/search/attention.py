"""Attention for a pass whose tokens lie packed, without padding, and belong to many rows."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from arckit.llm.search.cache import Cache, Span


class Attention:
    """Lets the last `counts[i]` tokens of each span see their own sequence, and nothing else.

    Spans are sorted by row. The layout and the mask are built once and serve every layer.
    """

    def __init__(
        self, cache: Cache, spans: Sequence[Span], counts: Sequence[int], group: int
    ) -> None:
        device = cache.store.device
        self.group = group  # query heads for each key head
        self.slots = cache.reach(max(int(span.path.max()) for span in spans) + 1)

        owner = np.repeat(np.arange(len(spans)), counts)  # the span of each query
        depth = np.concatenate(
            [np.arange(len(s.path) - n, len(s.path)) for s, n in zip(spans, counts, strict=True)]
        )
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
