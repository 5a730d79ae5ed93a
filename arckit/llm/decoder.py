"""The forward pass of search and scoring, on our own KV cache.

`model.forward` is no use for search: under unsloth a single-token step reads a private
buffer and silently ignores the cache that it is given.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import embedding, scaled_dot_product_attention

from arckit.llm.layers import Layer, Shortcuts, decoder_block, rms_norm
from arckit.llm.linear import Linear
from arckit.llm.rope import Rope
from arckit.neural.devices import free_memory, upload
from arckit.search import LogProbs, Span

# A pass takes so many tokens of one row. A long prompt in pieces needs only thin masks, and each
# piece skips the keys that come after it.
CHUNK = 1024
ALIGNMENT = 16  # CUDA's attention copies any mask whose width is not a multiple


class Decoder:
    """It casts the weights once rather than in each pass, so make a new one when they change."""

    @torch.no_grad()
    def __init__(
        self,
        network: Any,
        dtype: torch.dtype = torch.float32,
        on_pass: Callable[[], None] = lambda: None,
    ) -> None:
        self.dtype = dtype
        self.device = network.device
        self.calls = self.tokens = 0
        self._on_pass = on_pass
        self._config = config = network.config
        self._body = network.get_decoder()
        self._layers = [Layer(module, dtype) for module in self._body.layers]
        # The head is small, and bfloat16 would round a logit of 20 to an eighth.
        self._head = Linear.of(network.get_output_embeddings()).cast(torch.float32)
        self._group: int = config.num_attention_heads // config.num_key_value_heads
        self._rope = Rope(torch.empty(0))
        self.spare_tokens = self._spare_tokens()

    @torch.inference_mode()
    def new_cache(self, rows: int, slots: int) -> "KVCache":
        shape = self._cache_shape(rows, slots)
        return KVCache(torch.empty(shape, dtype=self.dtype, device=self.device))

    def row_bytes(self, slots: int) -> int:
        return math.prod(self._cache_shape(1, slots)) * self.dtype.itemsize

    def token_bytes(self, slots: int) -> int:
        """Give an upper estimate of the activations and masks that one token of a pass holds."""
        activations = 4 * self._config.intermediate_size + 8 * self._config.hidden_size
        return int(4 * activations + 13 * self._group * slots)

    def free_bytes(self) -> float:
        return free_memory(self.device)

    def run(
        self, cache: Any, spans: Sequence[Span], limit: int = CHUNK, deadline: float = math.inf
    ) -> list[LogProbs]:
        results: list[list[LogProbs]] = [[] for _ in spans]
        for owners, pieces in _passes(spans, limit):
            if time.time() >= deadline:
                raise TimeoutError
            with self._attention_kernel():
                log_probs = self._pass(cache, pieces)
            self._on_pass()
            for owner, piece in zip(owners, pieces, strict=True):
                results[owner].append(log_probs[: piece.wanted])
                log_probs = log_probs[piece.wanted :]
        return [np.concatenate(parts) for parts in results]

    @torch.inference_mode()
    def _pass(self, cache: "KVCache", spans: list[Span]) -> LogProbs:
        counts = [len(span.tokens) for span in spans]
        wanted = [span.wanted for span in spans]
        self.calls += 1
        self.tokens += sum(counts)
        table = np.empty((4, sum(counts)), np.int64)  # so that one copy takes all to the device
        table[0] = list(chain.from_iterable(span.tokens for span in spans))
        table[1] = list(chain.from_iterable(span.positions for span in spans))
        table[2] = np.repeat([span.row for span in spans], counts)
        table[3] = np.concatenate([span.path[-len(span.tokens) :] for span in spans])
        tokens, positions, rows, slots = upload(table, self.device)
        is_wanted = np.arange(sum(counts)) >= np.repeat(np.cumsum(counts) - wanted, counts)
        asked = upload(np.flatnonzero(is_wanted), self.device)
        rope = self._rope_up_to(int(table[1].max()))[positions]
        if self.dtype != torch.float32:  # 16 bits are for GPUs, where launches take the time
            rope = rope.as_matrices()

        # In the last layer, only the tokens that are asked about need more than a key and a value.
        attention = last_attention = CacheAttention(cache, spans, counts, self._group)
        shortcuts = Shortcuts()
        if any(wanted) and wanted != counts:
            last_attention = CacheAttention(cache, spans, wanted, self._group)
            shortcuts = Shortcuts(queries=asked, outputs=asked)

        def write(store: Tensor, k: Tensor, v: Tensor) -> None:
            store[0, rows, :, slots] = k
            store[1, rows, :, slots] = v

        def attend(mix: CacheAttention, store: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            write(store, k, v)
            return mix(q, store)

        x = embedding(tokens, self._body.embed_tokens.weight).to(self.dtype)  # [tokens, width]
        *lower, (last, last_store) = zip(self._layers, cache.store, strict=True)
        for layer, store in lower:
            x = decoder_block(layer, x, rope, partial(attend, attention, store))
        if not any(wanted):
            _, to_key, to_value = last.qkv.linears
            normed = last.norm(x, last.input_norm)
            k = last.rotated_heads(to_key(normed), last.k_norm, rope)
            write(last_store, k, to_value(normed).view(k.shape))
            return np.empty((0, self._config.vocab_size), np.float32)
        x = decoder_block(last, x, rope, partial(attend, last_attention, last_store), shortcuts)
        x = rms_norm(x, self._body.norm.weight, self._body.norm.variance_epsilon)
        logits = self._head(x.float())
        log_probs: LogProbs = logits.log_softmax(-1).cpu().numpy()  # the one device sync
        if np.isnan(log_probs).any():
            raise FloatingPointError("the model's logits are not finite")
        return log_probs

    def _cache_shape(self, rows: int, slots: int) -> tuple[int, ...]:
        heads = self._config.num_key_value_heads
        return len(self._layers), 2, rows, heads, _aligned(slots), self._layers[0].head_size

    def _spare_tokens(self) -> int:
        """The count is fixed and not measured, so that runs repeat."""
        if self.device.type != "cuda":
            return 64 if self._config.hidden_size <= 256 else 16
        # For more than 128 tokens on a T4, bitsandbytes dequantizes every matrix first.
        is_dense = self._layers[0].down.linears[0].weight.is_floating_point()
        return 256 if is_dense else 96

    def _attention_kernel(self) -> AbstractContextManager[object]:
        """Forbid CUDA's silent fall to the full score matrix, if the head size leaves a choice."""
        if self.device.type == "cuda" and self._layers[0].head_size % 8 == 0:
            return sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION)
        return nullcontext()

    def _rope_up_to(self, last: int) -> Rope:
        """Keep RoPE as a table, because unsloth's module syncs on every call."""
        if last >= len(self._rope.table):
            positions = torch.arange(2 ** last.bit_length(), device=self.device)[None]
            self._rope = Rope.at(positions, self._body.rotary_emb, self.dtype)[0]
        return self._rope


def _passes(spans: Sequence[Span], limit: int) -> Iterator[tuple[list[int], list[Span]]]:
    """Yield for each pass the indices of the spans that it takes pieces of, and those pieces."""
    queues: dict[int, deque[tuple[int, Span]]] = defaultdict(deque)
    for owner, span in enumerate(spans):
        queues[span.row].append((owner, span))
    while any(queues.values()):
        rows = sorted(row for row, queue in queues.items() if queue)
        longest = max(sum(len(span.tokens) for _, span in queues[row]) for row in rows)
        width = min(CHUNK, limit, longest)
        # Attention pads every row to `width`, idle ones in between too, so all of them count.
        rows = [row for row in rows if row < rows[0] + limit // width]
        owners = []
        pieces = []
        for row in rows:
            room = width
            while room and queues[row]:
                owner, piece = queues[row].popleft()
                if len(piece.tokens) > room:
                    piece, rest = _split(piece, room)
                    queues[row].appendleft((owner, rest))
                room -= len(piece.tokens)
                owners.append(owner)
                pieces.append(piece)
        yield owners, pieces


def _split(span: Span, count: int) -> tuple[Span, Span]:
    row, tokens, positions, path, wanted = span
    rest = len(tokens) - count
    head = Span(row, tokens[:count], positions[:count], path[:-rest], max(wanted - rest, 0))
    return head, Span(row, tokens[count:], positions[count:], path, min(wanted, rest))


def _aligned(slots: int) -> int:
    return slots + -slots % ALIGNMENT


class KVCache:
    """It is allocated once and written in place."""

    def __init__(self, store: Tensor) -> None:
        self.store = store  # [layers, 2, rows, heads, slots, head size]
        self.rows = store.shape[2]
        self.slots = store.shape[4]
        self._zeroed = 0

    def reach(self, slots: int) -> int:
        """Make the first `slots` safe to attend over, and return the aligned count."""
        slots = _aligned(slots)
        # A masked slot is still multiplied by zero, so it must not hold a stray NaN.
        # Zeroing late spares the time and the memory pages of slots that are never used.
        if slots > self._zeroed:
            self.store[..., self._zeroed : slots, :] = 0
            self._zeroed = slots
        return slots

    @torch.inference_mode()
    def copy(self, source: int, target: int, slots: int) -> None:
        self.store[:, :, target, :, :slots] = self.store[:, :, source, :, :slots]


class CacheAttention:
    """This lets the last `counts[i]` tokens of each span see their own sequence, and nothing else.

    Spans are sorted by row. The layout and the mask are built once and serve every layer.
    """

    def __init__(self, cache: KVCache, spans: list[Span], counts: list[int], group: int) -> None:
        tensor = partial(upload, device=cache.store.device)
        self.group = group  # query heads for each key head
        self.slots = cache.reach(max(int(span.path.max()) for span in spans) + 1)

        # Queries come packed, and attention needs them as [rows, width].
        owner = np.repeat(np.arange(len(spans)), counts)  # the span of each query
        row = np.array([span.row for span in spans])[owner]
        column = np.arange(len(row)) - np.searchsorted(row, row)
        self.rows = slice(row[0], row[-1] + 1)
        self.shape = (int(row[-1] - row[0] + 1), int(column.max()) + 1)
        unpack = np.zeros(self.shape, np.int64)  # padding repeats the first query, and is not read
        unpack[row - row[0], column] = np.arange(len(row))
        self.unpack = tensor(unpack.ravel())
        self.pack = tensor((row - row[0]) * self.shape[1] + column)

        # A query sees the slots that come no later in its span's sequence than it does.
        ends = [len(span.path) for span in spans]
        query_depth = np.concatenate(list(map(np.arange, np.subtract(ends, counts), ends)))
        slot_depth = np.full((len(spans), self.slots), np.iinfo(np.int32).max, np.int32)
        for index, span in enumerate(spans):
            slot_depth[index, span.path] = np.arange(len(span.path))
        queries = unpack.repeat(group, axis=1)  # [rows, width * group]
        own_depth = tensor(query_depth[queries].astype(np.int32))[..., None]
        is_hidden = tensor(slot_depth)[tensor(owner[queries])] > own_depth
        self.mask = torch.where(is_hidden, -torch.inf, cache.store.new_zeros(()))[:, None]

    def __call__(self, query: Tensor, store: Tensor) -> Tensor:
        """Mix [tokens, heads, size] and one layer of the cache into [tokens, heads * size]."""
        keys, values = store[:, self.rows, :, : self.slots]
        rows, width = self.shape
        _, heads, _, size = keys.shape
        # A key head's queries are folded into the length: `enable_gqa` would make a T4
        # build the full score matrix, and repeating the keys would copy the cache.
        # The two gathers read transposed views, so the folding needs no copy of its own.
        query = query.view(-1, heads, self.group, size).transpose(1, 2).index_select(0, self.unpack)
        query = query.view(rows, width * self.group, heads, size).transpose(1, 2)
        mixed = scaled_dot_product_attention(query, keys, values, self.mask)
        mixed = mixed.transpose(1, 2).reshape(rows * width, self.group, heads, size)
        return mixed.transpose(1, 2).index_select(0, self.pack).flatten(1)
