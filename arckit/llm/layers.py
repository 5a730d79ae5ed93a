"""Linear layers with LoRA, and RMSNorm, as our own forward passes compute them.

They read the weights of transformers' and peft's modules. Unlike those modules, they make no
float32 copies of activations, add LoRA in place, and keep little for the backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import silu


class Linear(NamedTuple):
    """Computes `x @ (weight + scale * up @ down).T + bias` in the precision of `x`."""

    weight: Tensor  # [out, in], or packed in 4 bits
    bias: Tensor | None
    lora: tuple[Tensor, ...]  # none, or down [rank, in] and up [out, rank]
    scale: float

    @classmethod
    def of(cls, module: Any) -> Self:
        if not hasattr(module, "lora_A"):
            return cls(module.weight, module.bias, (), 0)
        lora = module.lora_A["default"].weight, module.lora_B["default"].weight
        return cls(module.weight, module.bias, lora, module.scaling["default"])

    @property
    def trainable(self) -> list[Tensor]:
        return [
            w for w in (self.weight, self.bias, *self.lora) if w is not None and w.requires_grad
        ]

    def cast(self, dtype: torch.dtype) -> Self:
        weight = self.weight.to(dtype) if self.weight.is_floating_point() else self.weight
        bias = None if self.bias is None else self.bias.to(dtype)
        return self._replace(weight=weight, bias=bias, lora=tuple(w.to(dtype) for w in self.lora))

    def __call__(self, x: Tensor, low: Tensor | None = None) -> Tensor:
        """Of [tokens, in], after `cast`. `low` is `x @ down.T`, if that is known."""
        if self.weight.is_floating_point():
            y = torch.nn.functional.linear(x, self.weight, self.bias)
        else:
            y = _bitsandbytes().matmul_4bit(x, self.weight, self._quant_state, bias=self.bias)
        if self.lora:
            down, up = self.lora
            y.addmm_(x @ down.T if low is None else low, up.T, alpha=self.scale)
        return y

    def dense(self) -> Tensor:
        if self.weight.is_floating_point():
            return self.weight
        weight: Tensor = _bitsandbytes().functional.dequantize_4bit(self.weight, self._quant_state)
        return weight

    @property
    def _quant_state(self) -> Any:
        return vars(self.weight)["quant_state"]


def _bitsandbytes() -> Any:
    import bitsandbytes  # only 4-bit models need it

    return bitsandbytes


def project(
    linears: Sequence[Linear],
    prepare: Callable[..., Tensor],
    *sources: Tensor,
    keep: bool = True,
    is_needed: bool = True,
) -> Sequence[Tensor]:
    """Each of `linears` on `prepare(*sources)`, with gradients.

    Without `keep`, the backward pass prepares the input again, so only `sources` take memory.
    Without `is_needed`, the outputs are left unwritten: a recomputation only wants the gradients.
    """
    if keep:
        prepare, sources = _same, (prepare(*sources),)
    weights = [weight for linear in linears for weight in linear.trainable]
    return list(_project(linears, prepare, len(sources), is_needed, *sources, *weights))


def _same(x: Tensor) -> Tensor:
    return x


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, linears: Any, prepare: Any, count: int, needed: bool, *inputs: Any
    ) -> Any:
        ctx.linears, ctx.prepare, ctx.count, x = linears, prepare, count, prepare(*inputs[:count])
        linears = [linear.cast(x.dtype) for linear in linears]
        lows = [x @ linear.lora[0].T if linear.lora else None for linear in linears]
        ctx.save_for_backward(*inputs[:count], *lows)
        if not needed:
            return tuple(
                x.new_empty(len(x), len(each.lora[1] if each.lora else each.weight))
                for each in linears
            )
        return tuple(linear(x, low) for linear, low in zip(linears, lows, strict=True))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        saved = ctx.saved_tensors
        sources = list(map(Tensor.detach, saved[: ctx.count]))
        wanted = [
            s.requires_grad_()
            for s, needs in zip(sources, ctx.needs_input_grad[4:], strict=False)
            if needs
        ]
        with torch.enable_grad():
            x = ctx.prepare(*sources)
        dx, found = torch.empty_like(x), {}
        for index, (own, dy, low) in enumerate(
            zip(ctx.linears, grads, saved[ctx.count :], strict=True)
        ):
            linear = own.cast(x.dtype)
            dx.addmm_(dy, linear.dense(), beta=min(index, 1))
            if own.weight.requires_grad:
                found[own.weight] = dy.T @ x
            if own.bias is not None and own.bias.requires_grad:
                found[own.bias] = dy.sum(0)
            if own.lora:
                dlow = (dy @ linear.lora[1]).mul_(own.scale)
                dx.addmm_(dlow, linear.lora[0])
                found[own.lora[0]], found[own.lora[1]] = dlow.T @ x, dy.T @ (low * own.scale)
        if ctx.prepare is _same:
            found[x] = dx
        elif wanted:
            found |= zip(wanted, torch.autograd.grad(x, wanted, dx), strict=True)
        weights = (weight for linear in ctx.linears for weight in linear.trainable)
        return None, None, None, None, *map(found.get, [*sources, *weights])


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, epsilon: float) -> Tensor:
        # The squares would overflow float16, so they are summed in float32.
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        squares = length.new_full((), epsilon).addcmul(length, length, value=1 / x.shape[-1])
        factor = squares.rsqrt_().to(x.dtype)
        y: Tensor = x * factor
        ctx.save_for_backward(y, factor)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        y, factor = ctx.saved_tensors
        along = (dy * y).mean(-1, keepdim=True)
        return dy.addcmul(y, along, value=-1).mul_(factor), None


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return _rms_norm(x, epsilon) * weight.to(x.dtype)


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


_project: Callable[..., Sequence[Tensor]] = _Project.apply
_rms_norm: Callable[[Tensor, float], Tensor] = _RmsNorm.apply
swiglu: Callable[[Tensor, Tensor], Tensor] = _SwiGlu.apply


def rotations(rotary: Any, positions: Tensor, dtype: torch.dtype) -> Tensor:
    """RoPE's cosines and signed sines, as [2, *positions.shape, head size]."""
    table = torch.stack(rotary(positions.new_empty(0, dtype=dtype), positions))
    table[1, ..., : table.shape[-1] // 2] *= -1
    return table


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    return x.roll(x.shape[-1] // 2, -1).mul_(rotation[1]).addcmul_(x, rotation[0])
