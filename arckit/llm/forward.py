"""The forward pass of training, which recomputes only what the free memory requires.

A layer can keep all its activations for the backward pass, or only the results of its matrix
products, or only its input. The first is fastest. The second repeats the cheap elementwise work,
and takes about half the memory. The third repeats the whole layer but for its last product.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from arckit.format import Example
from arckit.llm.layers import Linear, project, rms_norm, rotate, rotations, swiglu
from arckit.llm.transformer import Transformer

_SHORT, _BLOCK = 768, 128  # tokens


class Recompute(NamedTuple):
    elementwise: bool = False  # in every layer
    layers: int = 0  # that are recomputed whole, counted from the first that trains


def plan_recomputation(model: Transformer, tokens: int, memory: float) -> Recompute:
    """The least that fits a pass over so many tokens into so many bytes."""
    config, layers = model.network.config, len(model.trained_layers)
    width, mlp = config.hidden_size, config.intermediate_size
    heads = config.num_attention_heads * model.trained_layers[0].self_attn.head_dim
    products = 2 * width + 2 * mlp + (6 if config.model_type == "qwen3" else 4) * heads
    everything = products + 4 * width + 2 * mlp
    # In values for each token, less what the backward pass of one layer holds at once.
    room = memory / tokens / model.dtype.itemsize - 2 * everything
    if layers * everything <= room:
        return Recompute()
    kept = everything if model.is_stock else products
    return Recompute(True, min(max(math.ceil((layers * kept - room) / (kept - width)), 0), layers))


def predictions(
    model: Transformer, batch: Sequence[Example], recompute: Recompute = Recompute()
) -> tuple[Tensor, Tensor]:
    """The logits for each token that carries loss, and those tokens."""
    table = np.zeros((3, len(batch), max(len(example.tokens) for example in batch)), np.int64)
    table[0] = model.card.format.eos  # padding is on the right, and so needs no mask
    for row, example in enumerate(batch):
        table[:, row, : len(example.tokens)] = example
    table[2, :, 0] = 0
    tokens, positions = torch.from_numpy(table[:2]).to(model.device)
    wanted = torch.from_numpy(np.flatnonzero(table[2])).to(model.device)
    logits = (_stock if model.is_stock else _own)(model, tokens, positions, wanted - 1, recompute)
    return logits.float(), tokens.flatten()[wanted]


def _stock(model: Transformer, tokens: Tensor, at: Tensor, wanted: Tensor, plan: Recompute) -> Any:
    for index, layer in enumerate(model.trained_layers):
        layer.gradient_checkpointing = index < plan.layers
    # Without a mask, transformers takes each jump for the start of another sequence.
    layout = {"position_ids": at, "attention_mask": torch.ones_like(tokens)}
    with model.autocast():
        options = {} if model.card.format.is_sequential else layout
        return model.network(tokens, use_cache=False, **options).logits.flatten(0, 1)[wanted]


def _own(model: Transformer, tokens: Tensor, at: Tensor, wanted: Tensor, plan: Recompute) -> Any:
    body, head = model.network.get_decoder(), model.network.get_output_embeddings()
    rotation = rotations(body.rotary_emb, at, model.dtype)[:, :, :, None]
    ids: Tensor | None
    x, ids = body.embed_tokens.weight, tokens.flatten()
    if model.dtype != torch.float32:  # gradients that are summed by token could overflow 16 bits
        x, ids = embedding(ids, x).to(model.dtype), None
    for layer in body.layers:
        # The first layer's inputs are the few rows of the vocabulary. Of the last layer's
        # outputs, only those that predict a token with loss are read.
        rows = wanted if layer is body.layers[-1] else None
        run, ids = _Layer(layer, rotation, ids, rows, keep=not plan.elementwise), None
        is_recomputed = layer in model.trained_layers[: plan.layers]
        x = checkpoint(run, x, use_reentrant=False) if is_recomputed else run(x)
    norm = partial(rms_norm, epsilon=body.norm.variance_epsilon)
    return project([Linear.of(head)], norm, x, body.norm.weight)[0]


@dataclass(eq=False)
class _Layer:
    """From [batch * length, width] to the same. `ids` pick its inputs, and `rows` its outputs."""

    module: Any
    rotation: Tensor
    ids: Tensor | None
    rows: Tensor | None
    keep: bool
    _has_run: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        layer, mlp, keep = self.module, self.module.mlp, self.keep
        x = self._attention(x)
        both = [Linear.of(mlp.gate_proj), Linear.of(mlp.up_proj)]
        gate, up = project(both, self._norm, x, layer.post_attention_layernorm.weight, keep=keep)
        # A checkpoint calls again for the activations alone, and does not read the output.
        is_needed, self._has_run = not self._has_run, True
        down = [Linear.of(mlp.down_proj)]
        [y] = project(down, swiglu, gate, up, keep=keep, is_needed=is_needed)
        return y.add_(x)

    def _attention(self, x: Tensor) -> Tensor:
        own, weight = self.module.self_attn, self.module.input_layernorm.weight
        qkv = [Linear.of(each) for each in (own.q_proj, own.k_proj, own.v_proj)]
        parts = project(qkv, self._norm, x, weight, keep=self.keep)
        if self.ids is not None:
            x, *parts = (embedding(self.ids, table) for table in (x, *parts))
        q, k, v = (part.view(*self.rotation.shape[1:3], -1, own.head_dim) for part in parts)
        if hasattr(own, "q_norm"):  # Qwen3
            q, k = self._norm(q, own.q_norm.weight), self._norm(k, own.k_norm.weight)
        q, k = rotate(q, self.rotation), rotate(k, self.rotation)
        if (group := own.num_key_value_groups) > 1:  # `enable_gqa` would not fit a T4
            k, v = k.repeat_interleave(group, 2), v.repeat_interleave(group, 2)
        [y] = project([Linear.of(own.o_proj)], Tensor.contiguous, _attend(q, k, v, self.rows))
        return y.add_(x if self.rows is None else x.index_select(0, self.rows))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight, self.module.input_layernorm.variance_epsilon)


def _attend(q: Tensor, k: Tensor, v: Tensor, rows: Tensor | None) -> Tensor:
    """Causal attention, from [batch, length, heads, size] to [tokens or `rows`, heads * size]."""

    def attend(*parts: Tensor, **options: Any) -> Tensor:
        q, k, v = (part.transpose(1, 2) for part in parts)
        return scaled_dot_product_attention(q, k, v, **options).transpose(1, 2).flatten(2)

    places = every = torch.arange(length := q.shape[1])
    is_unread = rows is not None and not len(rows)
    if q.is_cuda or q.dtype != torch.float32 or length > _SHORT or is_unread:
        mixed = attend(q, k, v, is_causal=True)
    else:  # the CPU's kernel would skip none of the future, so the queries go in blocks
        if rows is not None:
            places, order = torch.unique(rows % length, return_inverse=True)
            q, rows = q.index_select(1, places), rows // length * len(places) + order
        blocks = []
        for block, at in zip(q.split(_BLOCK, 1), places.split(_BLOCK), strict=True):
            seen = every[: at[-1] + 1]
            blocks.append(
                attend(block, k[:, : len(seen)], v[:, : len(seen)], attn_mask=seen <= at[:, None])
            )
        mixed = torch.cat(blocks, 1)
    return mixed.flatten(0, 1) if rows is None else mixed.flatten(0, 1).index_select(0, rows)
