"""Count the memory and the work of torch code, without carrying out its large operations.

Every operation is dispatched as usual. The result of one on large tensors lies in memory that is
mapped and never written, so an 8B model takes hardly any.

An operation counts as one launch. Two are counted as CUDA runs them, which is not as a CPU does:
RMSNorm is one fused kernel, and a 4-bit product over many tokens first dequantizes its matrix.
"""

import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

_LARGE = 2**15  # A tensor with fewer values is computed, because control flow may read it.
_THIN = 256  # A product with so short a side, as LoRA's have, is limited by memory.
_PRODUCTS = ("mm", "addmm", "addmm_", "bmm", "baddbmm")
_GATHERS = ("index", "index_select", "embedding")
_FUSED_NORMS = ("_fused_rms_norm", "_fused_rms_norm_backward")


@dataclass
class Work:
    peak: int = 0  # bytes allocated, without fragmentation and CUDA's own
    flops: float = 0  # of matrix products and attention
    moved: float = 0  # bytes read and written, apart from the large products and attention
    operations: int = 0

    def __add__(self, later: "Work") -> "Work":
        return Work(
            peak=max(self.peak, later.peak),
            flops=self.flops + later.flops,
            moved=self.moved + later.moved,
            operations=self.operations + later.operations,
        )


class Meter(TorchDispatchMode):
    """A meter tracks every tensor made under it. With `is_dry`, large ones are not computed."""

    def __init__(self, is_dry: bool = True) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_dry = is_dry
        self.allocated = 0
        self.work = Work()
        self._storage_bytes: dict[int, int] = {}
        self._meta_results: dict[tuple[Any, str], Any] = {}

    def take(self) -> Work:
        """Return the work since the last call."""
        work = self.work
        self.work = Work(peak=self.allocated)
        return work

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op.overloadpacket.__name__
        if _is_composite(op):  # Inference mode hands these over whole, so they are split here.
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if op.is_view or name == "_unsafe_view":
            return op(*args, **kwargs)

        inputs = _tensors((args, kwargs))
        result = self._pretend(op, args, kwargs, inputs) if self.is_dry else op(*args, **kwargs)
        outputs = _tensors(result)
        if not op._schema.is_mutable:
            for output in outputs:
                self._track(output.untyped_storage())
        self.work.peak = max(self.work.peak, self.allocated)
        if name == "gemm_4bit":
            self.work += self._product_in_4_bits(args, inputs)
        elif "empty" not in name:
            self.work.flops += _flops(name, args, inputs)
            self.work.moved += _bytes_moved(name, inputs, outputs)
            self.work.operations += 1
        return result

    def _product_in_4_bits(self, args: Any, inputs: list[Tensor]) -> Work:
        x, packed, (rows, columns), *_ = args
        tokens = x.numel() // columns
        flops = 2 * tokens * rows * columns
        if tokens <= most_fused_tokens(rows, columns):
            return Work(self.allocated, flops, packed.nbytes, operations=1)
        dense_bytes = rows * columns * x.itemsize
        moved = packed.nbytes + dense_bytes + (dense_bytes if tokens <= _THIN else 0)
        # The blocks' scales may be quantized in turn, and then take two launches of their own.
        has_quantized_scales = sum(tensor.dtype == torch.uint8 for tensor in inputs) > 1
        operations = 4 if has_quantized_scales else 2
        return Work(self.allocated + dense_bytes, flops, moved, operations)

    def _track(self, storage: torch.UntypedStorage) -> None:
        key = id(storage)
        if key not in self._storage_bytes:
            self._storage_bytes[key] = storage.nbytes()
            self.allocated += storage.nbytes()
            weakref.finalize(storage, self._free, key)

    def _free(self, key: int) -> None:
        self.allocated -= self._storage_bytes.pop(key)

    def _pretend(self, op: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        """Carry out a small operation. For a large one, return unwritten tensors of its shapes."""
        if op._schema.is_mutable and _has_large(inputs):
            written = [value for value in kwargs.values() if isinstance(value, Tensor)] or args
            return written[0] if op._schema.returns else None
        meta_result = self._meta_result(op, args, kwargs)
        meta_outputs = _tensors(meta_result)
        if not meta_outputs or not _has_large(inputs + meta_outputs):
            result = op(*args, **kwargs)
            # The operation that would have filled an empty tensor may be skipped.
            return result.zero_() if "empty" in op.__name__ else result
        result = _mapped(_unwritten, meta_result)
        return result.fill_(True) if op.overloadpacket is torch.ops.aten.all else result

    def _meta_result(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Return the result on the meta device, or None if its shape depends on the values."""
        key = (op, str(_mapped(_layout, (args, kwargs))))
        if key not in self._meta_results:
            meta_args, meta_kwargs = _mapped(_on_meta, (args, kwargs))
            if "device" in meta_kwargs:
                meta_kwargs = {**meta_kwargs, "device": "meta"}
            try:
                self._meta_results[key] = op(*meta_args, **meta_kwargs)
            except RuntimeError:
                self._meta_results[key] = None
        return self._meta_results[key]


def most_fused_tokens(rows: int, columns: int) -> int:
    """Up to so many tokens, bitsandbytes on a T4 multiplies by a large 4-bit matrix as it is."""
    if rows >= 7680 and rows > columns:
        return 128
    return 64 if rows >= 1280 else 32


@contextmanager
def fused_norms() -> Iterator[None]:
    """Give the CPU the two kernels that CUDA has, so that autograd keeps what it would there."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in _FUSED_NORMS:
            library.impl(name, decomposition_table[getattr(torch.ops.aten, name).default], "CPU")
        yield


def _flops(name: str, args: Any, inputs: list[Tensor]) -> float:
    if name in _PRODUCTS:
        left, right = inputs[-2:]
        return 2 * left.numel() * right.shape[-1]
    if "scaled_dot_product" in name:
        return _attention_flops(name, args, inputs)
    return 0


def _attention_flops(name: str, args: Any, inputs: list[Tensor]) -> float:
    if "backward" in name:
        _, queries, keys, *_ = inputs
        products = 5
    else:
        queries, keys, *_ = inputs
        products = 2
    flops = products * 2 * queries.numel() * keys.shape[2]
    is_causal = any(argument is True for argument in args)
    return flops / 2 if is_causal else flops


def _bytes_moved(name: str, inputs: list[Tensor], outputs: list[Tensor]) -> int:
    if "scaled_dot_product" in name:
        return 0
    if name in _PRODUCTS and min(*inputs[-2].shape, *inputs[-1].shape) > _THIN:
        return 0
    if name in _GATHERS:
        return 2 * outputs[0].nbytes
    if name == "index_put_":
        return 2 * inputs[-1].nbytes
    touched = sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in inputs + outputs)
    if name == "copy_":  # It does not read its target.
        return touched - inputs[0].nbytes
    return touched


@cache
def _is_composite(op: Any) -> bool:
    if op.overloadpacket.__name__ in _FUSED_NORMS:
        return False
    return bool(op.has_kernel_for_dispatch_key("CompositeImplicitAutograd"))


def _mapped(change: Callable[[Tensor], Any], tree: Any) -> Any:
    # torch's pytree functions would take half of a dry run's time.
    return map_aggregate(tree, lambda x: change(x) if isinstance(x, Tensor) else x)


def _tensors(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _mapped(found.append, tree)
    return found


def _has_large(tensors: Sequence[Tensor]) -> bool:
    return any(x.numel() > _LARGE and x.dtype != torch.int64 for x in tensors)


def _layout(x: Tensor) -> tuple[Any, ...]:
    return x.shape, x.stride(), x.dtype


def _on_meta(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _unwritten(like: Tensor) -> Tensor:
    pages = mmap.mmap(-1, max(like.untyped_storage().nbytes(), 1), mmap.MAP_PRIVATE)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=like.dtype).set_(storage, 0, like.shape, like.stride())
