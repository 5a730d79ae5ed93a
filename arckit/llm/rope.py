"""Rotary position embeddings (RoPE), for heads of [*tokens, heads, head size]."""

from typing import Any, Self

import torch
from torch import Tensor


class Rope:
    """Its table is [*tokens, 2, head size], and holds the cosines and the signed sines."""

    def __init__(self, table: Tensor) -> None:
        self.table = table

    @classmethod
    def at(cls, positions: Tensor, rotary: Any, dtype: torch.dtype) -> Self:
        table = torch.stack(rotary(positions.new_empty(0, dtype=dtype), positions), -2)
        table[..., 1, : table.shape[-1] // 2].neg_()
        return cls(table)

    def __getitem__(self, tokens: Tensor | int) -> Self:
        return type(self)(self.table[tokens])

    def __call__(self, x: Tensor) -> Tensor:
        cosines, sines = self.table.split(1, -2)
        return x.roll(x.shape[-1] // 2, -1).mul_(sines).addcmul_(x, cosines)

    def as_matrices(self) -> "MatrixRope":
        tokens, _, size = self.table.shape
        identity = torch.eye(size, dtype=self.table.dtype, device=self.table.device)
        return MatrixRope(self(identity.repeat(tokens, 1, 1)))


class MatrixRope(Rope):
    """With a matrix for each token, a rotation takes more arithmetic, but only one launch."""

    def __call__(self, x: Tensor) -> Tensor:
        return torch.bmm(x, self.table)
