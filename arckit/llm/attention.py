"""The causal attention of training.

On a CPU, torch's kernel skips little of the future and computes every probability twice. So a
short sequence goes in blocks of queries, whose probabilities are kept for the backward pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_LONGEST_IN_BLOCKS = 2048  # tokens; the probabilities of more would take too much memory
_BLOCK = 64  # queries
_HIDDEN = -1e30
_TRIANGLE = torch.full((_BLOCK, _BLOCK), _HIDDEN).triu(1)


def causal_attention(q: Tensor, k: Tensor, v: Tensor, read: Tensor | None, keep: bool) -> Tensor:
    """Mix [batch, length, heads, size] into [tokens, heads * size], for all tokens or `read`.

    Without `keep`, the backward pass computes the probabilities again.
    """
    group = q.shape[2] // k.shape[2]
    if group > 1:  # `enable_gqa` would not fit a T4
        k = k.repeat_interleave(group, 2)
        v = v.repeat_interleave(group, 2)
    length = q.shape[1]
    q, k, v = (part.transpose(1, 2) for part in (q, k, v))
    if q.is_cuda or q.dtype == torch.float16 or length > _LONGEST_IN_BLOCKS or not keep:
        mixed = scaled_dot_product_attention(q, k, v, is_causal=True)
    elif read is None:
        mixed = _in_blocks(q, k, v, torch.arange(length))
    else:
        places, order = torch.unique(read % length, return_inverse=True)
        mixed = _in_blocks(q.index_select(2, places), k, v, places)
        read = read // length * len(places) + order
    mixed = mixed.transpose(1, 2).flatten(2).flatten(0, 1)
    return mixed.contiguous() if read is None else mixed.index_select(0, read)


class _InBlocks(torch.autograd.Function):
    """This attends over [batch, heads, length, size]. The queries are at the sorted `places`."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, places: Tensor) -> Tensor:
        shape = q.shape
        q, k, v = (part.flatten(0, 1).contiguous() for part in (q * shape[-1] ** -0.5, k, v))
        keys = k.mT.contiguous()
        blocks = []
        for queries, at in zip(q.split(_BLOCK, 1), places.split(_BLOCK), strict=True):
            first = int(at[0])
            end = min((int(at[-1]) // _BLOCK + 1) * _BLOCK, k.shape[1])
            scores = queries.bmm(keys[..., :end])
            scores[..., first:].add_(_future(at, first, end))
            blocks.append(torch.softmax(scores, -1, out=scores))
        ctx.save_for_backward(q, k, v, *blocks)
        return torch.cat([block.bmm(v[:, : block.shape[2]]) for block in blocks], 1).view(shape)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        q, k, v, *blocks = ctx.saved_tensors
        values = v.mT.contiguous()
        dq = []
        dk = torch.zeros_like(k)
        dv = torch.zeros_like(v)
        rows = zip(blocks, q.split(_BLOCK, 1), dy.flatten(0, 1).split(_BLOCK, 1), strict=True)
        for block, queries, dmixed in rows:
            end = block.shape[2]
            dscores = dmixed.bmm(values[..., :end])
            torch._softmax_backward_data(dscores, block, -1, block.dtype, grad_input=dscores)
            dq.append(dscores.bmm(k[:, :end]))
            dk[:, :end] += dscores.mT.bmm(queries)
            dv[:, :end] += block.mT.bmm(dmixed)
        gradients = torch.cat(dq, 1).mul_(q.shape[-1] ** -0.5), dk, dv
        return *(gradient.unflatten(0, dy.shape[:2]) for gradient in gradients), None


def _future(places: Tensor, first: int, end: int) -> Tensor:
    """This hides from the queries at `places` the keys after them, of those from `first` on."""
    if end - first == _BLOCK == len(places):
        return _TRIANGLE
    return torch.where(torch.arange(first, end) > places[:, None], _HIDDEN, 0)


_in_blocks: Callable[..., Tensor] = _InBlocks.apply
