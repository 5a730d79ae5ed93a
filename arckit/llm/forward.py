"""The forward pass of training, which recomputes only what the free memory requires.

A layer can keep all its activations for the backward pass, or only the results of its matrix
products, or only its input. The first is fastest. The second repeats the cheap elementwise work,
and takes 60% of the memory. The third repeats the whole layer but for its last product.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from arckit.llm.format import Example
from arckit.llm.layers import Linear, project, rms_norm, rotate, rotations
from arckit.llm.transformer import Transformer

_SHORT = 768  # tokens


class Recompute(NamedTuple):
    elementwise: bool = False  # in every layer
    layers: int = 0  # that are recomputed whole, counted from the first that trains


def plan_recomputation(model: Transformer, tokens: int, memory: float) -> Recompute:
    """The least that fits a pass over so many tokens into so many bytes."""
    config, layers = model.network.config, len(model.trained_layers)
    width, mlp = config.hidden_size, config.intermediate_size
    heads = config.num_attention_heads * model.trained_layers[0].self_attn.head_dim
    products = 2 * width + 2 * mlp + (6 if config.model_type == "qwen3" else 4) * heads
    everything = products + 2 * width + 2 * mlp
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
    x = embedding(tokens.flatten(), body.embed_tokens.weight).to(model.dtype)
    for layer in body.layers:
        # Of the last layer's outputs, only those that predict a token with loss are read.
        rows = wanted if layer is body.layers[-1] else None
        run = partial(_layer, layer, rotation, rows, keep=not plan.elementwise)
        if layer in model.trained_layers[: plan.layers]:
            # A checkpoint calls it twice, and does not read the second call's output.
            x = checkpoint(partial(_in_turn, run, count()), x, use_reentrant=False)
        else:
            x = run(x)
    norm = partial(rms_norm, epsilon=body.norm.variance_epsilon)
    return project([Linear.of(head)], norm, x, body.norm.weight)[0]


def _in_turn(run: Any, calls: Any, x: Tensor) -> Any:
    return run(x, is_needed=next(calls) == 0)


def _layer(
    layer: Any, rotation: Tensor, rows: Tensor | None, x: Tensor, keep: bool, is_needed: bool = True
) -> Tensor:
    """From [batch * length, width] to the same, or to only `rows` of it."""
    attention, mlp = layer.self_attn, layer.mlp
    norm = partial(rms_norm, epsilon=layer.input_layernorm.variance_epsilon)
    qkv = [Linear.of(each) for each in (attention.q_proj, attention.k_proj, attention.v_proj)]
    parts = project(qkv, norm, x, layer.input_layernorm.weight, keep=keep)
    q, k, v = (part.view(*rotation.shape[1:3], -1, attention.head_dim) for part in parts)
    if hasattr(attention, "q_norm"):  # Qwen3
        q, k = norm(q, attention.q_norm.weight), norm(k, attention.k_norm.weight)
    q, k = rotate(q, rotation), rotate(k, rotation)
    if (group := attention.num_key_value_groups) > 1:  # `enable_gqa` would not fit a T4
        k, v = k.repeat_interleave(group, 2), v.repeat_interleave(group, 2)
    mixed = _attend(*(part.transpose(1, 2) for part in (q, k, v)), rows)
    x = x if rows is None else x.index_select(0, rows)
    x = project([Linear.of(attention.o_proj)], Tensor.contiguous, mixed)[0].add_(x)

    def activate(gate: Tensor, up: Tensor) -> Any:
        return mlp.act_fn(gate) * up

    both = [Linear.of(mlp.gate_proj), Linear.of(mlp.up_proj)]
    gate, up = project(both, norm, x, layer.post_attention_layernorm.weight, keep=keep)
    [y] = project([Linear.of(mlp.down_proj)], activate, gate, up, keep=keep, is_needed=is_needed)
    return y.add_(x)


def _attend(q: Tensor, k: Tensor, v: Tensor, rows: Tensor | None) -> Tensor:
    """Causal attention, from [batch, heads, length, size] to [tokens or `rows`, heads * size]."""
    length = q.shape[2]
    # With a mask a GPU no longer skips the future, and in a long sequence nor does a CPU.
    if rows is None or q.is_cuda or length > _SHORT:
        mixed = scaled_dot_product_attention(q, k, v, is_causal=True)
    else:
        places, order = torch.unique(rows % length, return_inverse=True)
        mask = torch.arange(length) <= places[:, None]
        mixed = scaled_dot_product_attention(q.index_select(2, places), k, v, mask)
        rows = rows // length * len(places) + order
    mixed = mixed.transpose(1, 2).flatten(2).flatten(0, 1)
    return mixed if rows is None else mixed.index_select(0, rows)
