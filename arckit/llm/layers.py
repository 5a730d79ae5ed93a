"""The decoder block, which training and decoding share, and the layers that it is made of.

They read the weights of transformers' and peft's modules. Unlike those modules, they make no
float32 copies of activations, add LoRA in place, and keep little for the backward pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, silu

from arckit.llm.linear import Projection, identity, project
from arckit.llm.rope import Rope

# This mixes queries, keys and values of [..., heads, head size] into [tokens, heads * head size].
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class Shortcuts(NamedTuple):
    """These let a block do less work, and change no result."""

    inputs: Tensor | None = None  # `x` is a table, and these are its rows for the tokens
    queries: Tensor | None = None  # only these tokens get a query
    outputs: Tensor | None = None  # attention answers only for these tokens
    keep: bool = True  # without it, the backward pass repeats the elementwise work
    is_read: bool = True  # a recomputation wants the activations, and not the output


def decoder_block(
    layer: "Layer", x: Tensor, rope: Rope, attend: Attend, shortcuts: Shortcuts = Shortcuts()
) -> Tensor:
    """Apply one layer of Llama, Mistral, Qwen2 or Qwen3 to `x`, which is [tokens, width]."""
    x = _self_attention(layer, x, rope, attend, shortcuts)
    keep = shortcuts.keep
    gate, up = project(layer.gate_up, layer.norm, x, layer.mlp_norm, keep=keep)
    [y] = project(layer.down, layer.activation, gate, up, keep=keep, is_read=shortcuts.is_read)
    return y.add_(x)


def _self_attention(
    layer: "Layer", x: Tensor, rope: Rope, attend: Attend, shortcuts: Shortcuts
) -> Tensor:
    if shortcuts.queries is None:
        q, k, v = project(layer.qkv, layer.norm, x, layer.input_norm, keep=shortcuts.keep)
        query_rope = rope
    else:
        normed = layer.norm(x, layer.input_norm)
        to_query, to_key, to_value = layer.qkv.linears
        q = to_query(normed[shortcuts.queries])
        k = to_key(normed)
        v = to_value(normed)
        query_rope = rope[shortcuts.queries]
    if shortcuts.inputs is not None:
        x, q, k, v = (embedding(shortcuts.inputs, table) for table in (x, q, k, v))
    q = layer.rotated_heads(q, layer.q_norm, query_rope)
    k = layer.rotated_heads(k, layer.k_norm, rope)
    [y] = project(layer.o, identity, attend(q, k, v.view(k.shape)))
    return y.add_(x if shortcuts.outputs is None else x.index_select(0, shortcuts.outputs))


class Layer:
    """This holds the weights of one layer. With a `dtype` they are cast once, for decoding."""

    def __init__(self, module: Any, dtype: torch.dtype | None = None) -> None:
        def weight_of(norm: Any) -> Any:
            return None if norm is None else norm.weight.to(dtype)

        def gated(gate: Tensor, up: Tensor) -> Any:
            return module.mlp.act_fn(gate).mul_(up)

        attention = module.self_attn
        self.qkv = Projection([attention.q_proj, attention.k_proj, attention.v_proj], dtype)
        self.o = Projection([attention.o_proj], dtype)
        self.gate_up = Projection([module.mlp.gate_proj, module.mlp.up_proj], dtype)
        self.down = Projection([module.mlp.down_proj], dtype)
        self.input_norm = weight_of(module.input_layernorm)
        self.mlp_norm = weight_of(module.post_attention_layernorm)
        self.q_norm = weight_of(getattr(attention, "q_norm", None))  # only Qwen3 has these two
        self.k_norm = weight_of(getattr(attention, "k_norm", None))
        self.activation = gated if dtype else _swiglu
        self.head_size: int = attention.head_dim
        self._epsilon: float = module.input_layernorm.variance_epsilon

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight, self._epsilon)

    def rotated_heads(self, x: Tensor, norm: Tensor | None, rope: Rope) -> Tensor:
        """Split queries or keys into heads, and apply RoPE."""
        x = x.view(*rope.table.shape[:-2], -1, self.head_size)
        return rope(x if norm is None else self.norm(x, norm))


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    weight = weight.to(x.dtype)
    if x.dtype != torch.float32:
        return torch.rms_norm(x, weight.shape, weight, epsilon)  # one launch, and one rounding
    # On a CPU torch has no fused kernel, and would pass over the memory more often than this.
    if torch.is_grad_enabled():
        return _rms_norm(x, epsilon) * weight
    return (x * _inverse_rms(x, epsilon)).mul_(weight)


def _inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    mean_square = length.new_full((), epsilon).addcmul(length, length, value=1 / x.shape[-1])
    return mean_square.rsqrt_()


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, epsilon: float) -> Tensor:
        factor = _inverse_rms(x, epsilon)
        y = x * factor
        ctx.save_for_backward(y, factor)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        y, factor = ctx.saved_tensors
        along = (dy * y).mean(-1, keepdim=True)
        return dy.addcmul(y, along, value=-1).mul_(factor), None


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        gate, up = ctx.saved_tensors
        dup = silu(gate).mul_(dy)
        return torch.ops.aten.silu_backward(dy.mul_(up), gate, grad_input=dy), dup


_rms_norm: Callable[[Tensor, float], Tensor] = _RmsNorm.apply
_swiglu: Callable[[Tensor, Tensor], Tensor] = _SwiGlu.apply
