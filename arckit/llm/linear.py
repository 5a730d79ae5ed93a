"""Linear layers, with LoRA and 4-bit weights, and their backward pass."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import linear


class Lora(NamedTuple):
    """It adds `up @ down` to the weight of one projection."""

    down: Tensor  # [rank, in]
    up: Tensor  # [out, rank]


class Linear(NamedTuple):
    """This computes `x @ (weight + scale * up @ down).T + bias`, once it is cast to x's type."""

    weight: Tensor  # [out, in], or packed in 4 bits
    bias: Tensor | None
    lora: Lora | None = None
    scale: float = 0
    dtype: torch.dtype | None = None  # to which it has been cast

    @classmethod
    def of(cls, module: Any) -> Self:
        if not hasattr(module, "lora_A"):
            return cls(module.weight, module.bias)
        lora = Lora(module.lora_A["default"].weight, module.lora_B["default"].weight)
        return cls(module.weight, module.bias, lora, module.scaling["default"])

    @property
    def trainable(self) -> list[Tensor]:
        weights = self.weight, self.bias, *(self.lora or ())
        return [weight for weight in weights if weight is not None and weight.requires_grad]

    @property
    def width(self) -> int:
        """This is the width of the output."""
        return len(self.weight) if self.weight.is_floating_point() else int(self._state.shape[0])

    def cast(self, dtype: torch.dtype) -> Self:
        if dtype == self.dtype:
            return self
        weight = self.weight.to(dtype) if self.weight.is_floating_point() else self.weight
        bias = None if self.bias is None else self.bias.to(dtype)
        lora = self.lora and Lora(self.lora.down.to(dtype), self.lora.up.to(dtype))
        return type(self)(weight, bias, lora, self.scale, dtype)

    def __call__(self, x: Tensor, low: Tensor | None = None) -> Tensor:
        """`x` is [tokens, in], and `low` is `x @ down.T` if that is known."""
        if self.weight.is_floating_point():
            y = linear(x, self.weight, self.bias)
        elif self._blocks_span_rows:
            y = linear(x, self.dense_weight(), self.bias)
        else:
            y = _bitsandbytes().matmul_4bit(x, self.weight, self._state, bias=self.bias)
        if self.lora:
            down, up = self.lora
            y.addmm_(x @ down.T if low is None else low, up.T, alpha=self.scale)
        return y

    def dense_weight(self) -> Any:
        if self.weight.is_floating_point():
            return self.weight
        state = self._state
        if self._blocks_span_rows:
            state = copy(state)
            state.shape = (1, state.shape.numel())
        dense = _bitsandbytes().functional.dequantize_4bit(self.weight, state)
        return dense.view(self._state.shape)

    @property
    def _state(self) -> Any:
        return vars(self.weight)["quant_state"]

    @property
    def _blocks_span_rows(self) -> bool:
        """With AVX-512, bitsandbytes gives such a matrix wrong scales, unless it is read flat."""
        return bool(self._state.shape[1] % self._state.blocksize)


def _bitsandbytes() -> Any:
    import bitsandbytes  # only 4-bit models need it

    return bitsandbytes


class Projection:
    """These linear layers share their input. With a `dtype` they are cast once, for decoding."""

    def __init__(self, modules: Sequence[Any], dtype: torch.dtype | None = None) -> None:
        self.linears = [Linear.of(module) for module in modules]
        self._downs: Tensor | None = None
        if dtype:
            self.linears = [each.cast(dtype) for each in self.linears]
            loras = [each.lora for each in self.linears if each.lora]
            if len(loras) == len(modules) > 1:
                self._stack_downs(loras)

    def _stack_downs(self, loras: list[Lora]) -> None:
        """Put the first matrices of LoRA into one, so that a single product serves them all."""
        self._ranks = [len(lora.down) for lora in loras]
        self._downs = torch.cat([lora.down for lora in loras])
        for index, down in enumerate(self._downs.split(self._ranks)):
            self.linears[index] = self.linears[index]._replace(lora=Lora(down, loras[index].up))

    def __call__(self, x: Tensor) -> list[Tensor]:
        if self._downs is None:
            return [each.cast(x.dtype)(x) for each in self.linears]
        lows = linear(x, self._downs).split(self._ranks, 1)
        return [each(x, low) for each, low in zip(self.linears, lows, strict=True)]


def project(
    projection: Projection,
    prepare: Callable[..., Tensor],
    *sources: Tensor,
    keep: bool = True,
    is_read: bool = True,
) -> Sequence[Tensor]:
    """Apply each of the projection's layers to `prepare(*sources)`.

    Without `keep`, the backward pass prepares the input again, so only `sources` take memory.
    Without `is_read`, the outputs are left unwritten.
    """
    if not torch.is_grad_enabled():
        return projection(prepare(*sources))
    if keep:
        sources = (prepare(*sources),)
        prepare = identity
    linears = projection.linears
    weights = [weight for each in linears for weight in each.trainable]
    return list(_project(linears, prepare, len(sources), is_read, *sources, *weights))


def identity(x: Tensor) -> Tensor:
    return x


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linears: Any, prepare: Any, count: int, is_read: bool, *args: Any) -> Any:
        ctx.linears = linears
        ctx.prepare = prepare
        sources = args[:count]  # the weights follow, so that autograd asks for their gradients
        x = prepare(*sources)
        linears = [each.cast(x.dtype) for each in linears]
        lows = [x @ each.lora.down.T if each.lora else None for each in linears]
        ctx.save_for_backward(*sources, *lows)
        if is_read:
            return tuple(each(x, low) for each, low in zip(linears, lows, strict=True))
        return tuple(x.new_empty(len(x), each.width) for each in linears)

    @staticmethod
    def backward(ctx: Any, *dys: Tensor) -> Any:
        saved = ctx.saved_tensors
        lows = saved[-len(dys) :]
        sources = [source.detach() for source in saved[: -len(dys)]]
        for source, needs_gradient in zip(sources, ctx.needs_input_grad[4:], strict=False):
            source.requires_grad_(needs_gradient)
        with torch.enable_grad():
            x = ctx.prepare(*sources)
        dx = torch.empty_like(x)
        gradients = {}
        for index, (layer, dy, low) in enumerate(zip(ctx.linears, dys, lows, strict=True)):
            cast = layer.cast(x.dtype)
            dx.addmm_(dy, cast.dense_weight(), beta=1 if index else 0)
            if layer.weight.requires_grad:
                gradients[layer.weight] = dy.T @ x
            if layer.bias is not None and layer.bias.requires_grad:
                gradients[layer.bias] = dy.sum(0)
            if layer.lora:
                dlow = (dy @ cast.lora.up).mul_(layer.scale)
                dx.addmm_(dlow, cast.lora.down)
                gradients[layer.lora.down] = dlow.T @ x
                gradients[layer.lora.up] = dy.T @ (low * layer.scale)
        wanted = [source for source in sources if source.requires_grad]
        if ctx.prepare is identity:
            gradients[x] = dx
        elif wanted:
            gradients |= zip(wanted, torch.autograd.grad(x, wanted, dx), strict=True)
        weights = [weight for each in ctx.linears for weight in each.trainable]
        return None, None, None, None, *map(gradients.get, [*sources, *weights])


_project: Callable[..., Sequence[Tensor]] = _Project.apply
