"""Our own forward pass over a model's leaf modules, on our own cache.

`model.forward` is no use for search: under unsloth a single-token step reads a private
buffer and silently ignores the cache that it is given.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from arckit.llm.layers import Linear, rms_norm, rotate, rotations
from arckit.search.kv_cache import Attention, KVCache, LogProbs, Span, aligned

# Tokens of one row in one pass. A long prompt in pieces needs only thin masks, and each
# piece skips the keys that come after it.
CHUNK = 1024


@dataclass(eq=False)
class Decoder:
    """For Llama, Mistral, Qwen2 and Qwen3. Make a new one when the weights change."""

    network: Any
    dtype: torch.dtype = torch.float32
    on_pass: Callable[[], None] = lambda: None

    @torch.no_grad()
    def __post_init__(self) -> None:
        network, self.device = self.network, self.network.device
        self.calls = self.tokens = 0
        self._config = network.config
        self._body = network.get_decoder()
        self._head_size: int = self._body.layers[0].self_attn.head_dim
        # In 16 bits once, rather than in each pass.
        self._layers = [self._cast(layer) for layer in self._body.layers]
        self._head = Linear.of(network.get_output_embeddings()).cast(self.dtype)
        self._heads: int = self._config.num_key_value_heads
        self._group: int = self._config.num_attention_heads // self._heads
        self._rotations = torch.empty(2, 0)

    @property
    def spare_tokens(self) -> int:
        """About how many tokens cost as much as a pass's overhead; fixed, so that runs repeat."""
        if self.device.type == "cuda":
            return 256
        return 64 if self._config.hidden_size <= 256 else 16

    def new_cache(self, rows: int, slots: int) -> KVCache:
        shape = (len(self._body.layers), 2, rows, self._heads, aligned(slots), self._head_size)
        with torch.inference_mode():
            return KVCache(torch.empty(shape, dtype=self.dtype, device=self.device))

    def row_bytes(self, slots: int) -> int:
        values = len(self._body.layers) * 2 * self._heads * aligned(slots) * self._head_size
        return values * self.dtype.itemsize

    def token_bytes(self, slots: int) -> int:
        """An upper estimate of what one token of a pass holds at once: activations and masks."""
        activations = 4 * self._config.intermediate_size + 8 * self._config.hidden_size
        return int(4 * activations + 13 * self._group * slots)

    def run(
        self, cache: KVCache, spans: Sequence[Span], limit: int = CHUNK, deadline: float = math.inf
    ) -> list[LogProbs]:
        """Feed `spans`, at most `limit` tokens a pass. A span may build on earlier ones."""
        parts: list[list[LogProbs]] = [[] for _ in spans]
        for owners, pieces in _passes(spans, limit):
            if time.time() >= deadline:
                raise TimeoutError
            log_probs, start = self._pass(cache, pieces), 0
            self.on_pass()
            for owner, piece in zip(owners, pieces, strict=True):
                parts[owner].append(log_probs[start : (start := start + piece.wanted)])
        return [np.concatenate(pieces) for pieces in parts]

    @torch.inference_mode()
    def _pass(self, cache: KVCache, spans: list[Span]) -> LogProbs:
        counts, wanted = [len(s.tokens) for s in spans], [s.wanted for s in spans]
        self.calls += 1
        self.tokens += sum(counts)
        inputs = np.empty((5, sum(counts)), np.int64)
        inputs[0] = list(chain.from_iterable(span.tokens for span in spans))
        inputs[1] = list(chain.from_iterable(span.positions for span in spans))
        inputs[2] = np.repeat([span.row for span in spans], counts)
        inputs[3] = np.concatenate([span.path[-len(span.tokens) :] for span in spans])
        inputs[4] = np.arange(sum(counts)) >= np.repeat(np.cumsum(counts) - wanted, counts)
        tokens, positions, rows, slots = torch.from_numpy(inputs[:4]).to(self.device)
        asked = torch.from_numpy(np.flatnonzero(inputs[4])).to(self.device)
        rotation = self._rotation_table(int(inputs[1].max()))[:, positions, None]
        attend = attend_last = Attention(cache, spans, counts, self._group)
        if any(wanted) and wanted != counts:
            attend_last = Attention(cache, spans, wanted, self._group)

        x = embedding(tokens, self._body.embed_tokens.weight).to(self.dtype)  # [tokens, width]
        for layer, store in zip(self._layers, cache.store, strict=True):
            h = layer["input_layernorm"](x)
            store[0, rows, :, slots] = self._project(layer, "k", h, rotation)
            store[1, rows, :, slots] = self._project(layer, "v", h)
            if layer is self._layers[-1] and wanted != counts:
                # Of the other tokens, later ones need only the keys and values.
                if not any(wanted):
                    return np.empty((0, self._config.vocab_size), np.float32)
                x, h, rotation, attend = x[asked], h[asked], rotation[:, asked], attend_last
            x += layer["o_proj"](attend(self._project(layer, "q", h, rotation), store))
            h = layer["post_attention_layernorm"](x)
            h = layer["act_fn"](layer["gate_proj"](h)).mul_(layer["up_proj"](h))
            x += layer["down_proj"](h)
        logits = self._head(self._norm(self._body.norm)(x))
        log_probs: LogProbs = logits.float().log_softmax(-1).cpu().numpy()  # the one device sync
        if np.isnan(log_probs).any():
            raise FloatingPointError("the model's logits are not finite")
        return log_probs

    def _cast(self, layer: Any) -> dict[str, Any]:
        """The layer's parts by their names, as functions."""
        parts = {"act_fn": layer.mlp.act_fn}
        owners = layer, layer.self_attn, layer.mlp
        for name, module in chain.from_iterable(owner.named_children() for owner in owners):
            if name.endswith("_proj"):
                parts[name] = Linear.of(module).cast(self.dtype)
            elif name.endswith("norm"):
                parts[name] = self._norm(module)
        return parts

    def _norm(self, module: Any) -> Callable[[Tensor], Tensor]:
        weight, epsilon = module.weight.to(self.dtype), module.variance_epsilon
        return partial(rms_norm, weight=weight, epsilon=epsilon)

    def _project(self, layer: Any, kind: str, h: Tensor, rotation: Tensor | None = None) -> Tensor:
        x: Tensor = layer[f"{kind}_proj"](h).unflatten(1, (-1, self._head_size))
        if norm := layer.get(f"{kind}_norm"):  # Qwen3
            x = norm(x)
        return x if rotation is None else rotate(x, rotation)  # [tokens, heads, head size]

    def _rotation_table(self, last: int) -> torch.Tensor:
        """Cosines and signed sines. A table, because unsloth's module syncs on every call."""
        if last >= self._rotations.shape[1]:
            positions = torch.arange(2 ** last.bit_length(), device=self.device)[None]
            self._rotations = rotations(self._body.rotary_emb, positions, self.dtype)[:, 0]
        return self._rotations


def _passes(spans: Sequence[Span], limit: int) -> Iterator[tuple[list[int], list[Span]]]:
    """Pieces of spans, with the index of the span that each is from, pass by pass."""
    queues: dict[int, deque[tuple[int, Span]]] = defaultdict(deque)
    for owner, span in enumerate(spans):
        queues[span.row].append((owner, span))
    while rows := sorted(row for row, queue in queues.items() if queue):
        width = min(CHUNK, limit, max(sum(len(s.tokens) for _, s in queues[r]) for r in rows))
        owners, pieces = [], []
        # Attention pads every row to `width`, idle ones in between too, so all of them count.
        for row in (row for row in rows if row < rows[0] + limit // width):
            room = width
            while room and queues[row]:
                owner, piece = queues[row].popleft()
                if len(piece.tokens) > room:
                    piece, rest = piece.split(room)
                    queues[row].appendleft((owner, rest))
                room -= len(piece.tokens)
                owners.append(owner)
                pieces.append(piece)
        yield owners, pieces
