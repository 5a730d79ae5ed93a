"""Counts the memory and the work of our real training and search at full size, on a CPU.

Every operation is dispatched as usual, but one on large tensors is not carried out. Its result
lies in memory that is mapped and never written, so an 8B model takes hardly any.
"""

import mmap
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import transformers
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from arckit.config import Config
from arckit.format import Example, Format, ShapeGrammar
from arckit.llm.backends import plain
from arckit.llm.decoder import Decoder
from arckit.llm.model_files import Card
from arckit.llm.training import Examples, train
from arckit.llm.transformer import Transformer
from arckit.search import Prompt, Search
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import greedy

GIB = 2**30
_LARGE = 2**15  # values; smaller tensors are computed, because control flow may read them
_THIN = 256  # a product with so short a side, as LoRA's have, is limited by memory
_GATHERS = ("index", "index_select", "embedding")
_HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 64}
SHAPES: dict[str, dict[str, Any]] = {  # of Minitron, and of NVARC's Qwen3
    "8b": {"model_type": "mistral", "num_hidden_layers": 40, "hidden_size": 4096},
    "4b": {"model_type": "qwen3", "num_hidden_layers": 36, "hidden_size": 2560},
}
SHAPES["8b"] |= {"intermediate_size": 11520, "sliding_window": None, **_HEADS}
SHAPES["4b"] |= {"intermediate_size": 9728, **_HEADS}


@dataclass
class Work:
    peak: int = 0  # bytes allocated, without fragmentation and CUDA's own
    flops: float = 0  # of matrix products and attention
    moved: float = 0  # bytes read and written, apart from the large products and attention
    operations: int = 0


class Gpu(NamedTuple):
    """The speeds are assumptions for calculating times: about a third of the peak arithmetic."""

    gib: float
    dtype: torch.dtype
    flops: float
    bandwidth: float = 230e9

    def seconds(self, work: Work) -> float:
        return max(work.flops / self.flops + work.moved / self.bandwidth, work.operations * 20e-6)


GPUS = {"T4": Gpu(14.7, torch.float16, 22e12), "L4": Gpu(22, torch.bfloat16, 42e12)}


class Meter(TorchDispatchMode):
    """Tracks every tensor that is made under it. With `is_dry`, large ones are not computed."""

    def __init__(self, is_dry: bool = True) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.is_dry, self.allocated, self.work = is_dry, 0, Work()
        self._sizes: dict[int, int] = {}
        self._shapes: dict[tuple[Any, str], Any] = {}

    def take(self) -> Work:
        """The work since the last call."""
        work, self.work = self.work, Work(self.allocated)
        return work

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if _is_composite(op):  # in inference mode
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if op.is_view or name == "_unsafe_view":
            return op(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        result = self._dry(op, args, kwargs, inputs) if self.is_dry else op(*args, **kwargs)
        outputs = _tensors(result)
        for output in () if op._schema.is_mutable else outputs:
            if (key := id(storage := output.untyped_storage())) not in self._sizes:
                self._sizes[key] = storage.nbytes()
                self.allocated += storage.nbytes()
                weakref.finalize(storage, self._free, key)
        # A 4-bit product holds its matrix in 16 bits for as long as it runs.
        scratch = 2 * args[2][0] * args[2][1] if name == "gemm_4bit" else 0
        self.work.peak = max(self.work.peak, self.allocated + scratch)
        if "empty" not in name:
            self._count(name, args, inputs, outputs)
        return result

    def _free(self, key: int) -> None:
        self.allocated -= self._sizes.pop(key)

    def _dry(self, op: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
        if op._schema.is_mutable and _has_large(inputs):
            written = [x for x in kwargs.values() if isinstance(x, Tensor)] or args
            return written[0] if op._schema.returns else None
        key = op, str(_mapped(_layout, (args, kwargs)))
        if key not in self._shapes:
            self._shapes[key] = None
            with suppress(RuntimeError):  # the result's shape depends on the values
                there, options = _mapped(_meta, (args, kwargs))
                self._shapes[key] = op(
                    *there, **options | ({"device": "meta"} if "device" in options else {})
                )
        shapes = _tensors(self._shapes[key])
        if not shapes or not _has_large(inputs + shapes):
            result = op(*args, **kwargs)  # whatever would have filled an empty one may be skipped
            return result.zero_() if "empty" in op.__name__ else result
        result = _mapped(_unwritten, self._shapes[key])
        return result.fill_(True) if op.overloadpacket is torch.ops.aten.all else result

    def _count(self, name: str, args: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        moved = sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in inputs + outputs)
        flops = 0.0
        if name == "gemm_4bit":
            flops, moved = 2 * args[0].numel() * args[2][0], 0
        elif name in ("mm", "addmm", "addmm_", "bmm", "baddbmm"):
            a, b = inputs[-2:]
            flops, moved = 2 * a.numel() * b.shape[-1], moved * (min(*a.shape, *b.shape) <= _THIN)
        elif "scaled_dot_product" in name:
            is_backward, is_causal = "backward" in name, any(x is True for x in args)
            q, k = inputs[is_backward : is_backward + 2]
            flops, moved = q.numel() * k.shape[2] * (10 if is_backward else 4) / (1 + is_causal), 0
        elif name in _GATHERS or name == "index_put_":
            moved = 2 * (outputs[0] if name in _GATHERS else inputs[-1]).nbytes
        elif name == "copy_":
            moved -= inputs[0].nbytes
        self.work.flops += flops
        self.work.moved += moved
        self.work.operations += 1


@cache
def _is_composite(op: Any) -> bool:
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


def _meta(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")


def _unwritten(like: Tensor) -> Tensor:
    pages = mmap.mmap(-1, max(like.untyped_storage().nbytes(), 1), mmap.MAP_PRIVATE)
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=like.dtype).set_(storage, 0, like.shape, like.stride())


@dataclass(frozen=True)
class DryRun:
    model: Transformer
    config: Config
    gpu: Gpu
    meter: Meter

    def step(self, tokens: int, train: Callable[..., object] = train) -> Work:
        """One training step on sequences of this length, after a short one that allocates."""
        config, example = self.config.train, Example([0] * tokens, range(tokens), [True] * tokens)
        count, steps = config.step_size, list[Work]()
        examples = Examples(2 * count, lambda _: example, 0)
        train(self.model, examples, config, on_step=lambda *_: steps.append(self.meter.take()))
        return steps[-1]

    def search(self, tokens: int, views: int) -> tuple[Work, Work]:
        """A search on prompts of this length, and the last of its passes."""
        format, passes = self.model.card.format, list[Work]()
        decoder = Decoder(
            self.model.network, self.gpu.dtype, lambda: passes.append(self.meter.take())
        )
        engine = BatchedEngine(decoder, memory=int(0.8 * self.free()))
        prompts = (Prompt((view, *[0] * tokens), format.positions, view) for view in range(views))
        grammar, template = ShapeGrammar(format, (1, 1)), (0,) * min(tokens // 8, 931)
        self.meter.take()
        engine.search(
            [Search(p, grammar, greedy, lambda *_: None, template=template) for p in prompts]
        )
        peak, *sums = zip(*(vars(work).values() for work in passes), strict=True)
        return Work(max(peak), *map(sum, sums)), passes[-1]

    def free(self, device: object = None) -> float:
        return self.gpu.gib * GIB - self.meter.allocated


@contextmanager
def dry_run(shape: dict[str, Any], config: Config, gpu: Gpu) -> Iterator[DryRun]:
    """A model of this shape, loaded and adapted as `config` asks, as if on this card."""
    # Asked without a device, torch answers for CUDA, and peft would then copy to float32.
    autocast = patch("torch.is_autocast_enabled", partial(_asks_cpu, torch.is_autocast_enabled))
    with Meter() as meter, autocast:
        run = DryRun(random_model(shape, config, gpu.dtype), config, gpu, meter)
        with patch("arckit.llm.training.free_memory", run.free):
            yield run


def _asks_cpu(is_enabled: Callable[[str], bool], device: str = "cpu") -> bool:
    return is_enabled(device)


def random_model(shape: dict[str, Any], config: Config, dtype: torch.dtype) -> Transformer:
    """On the CPU, quantized and adapted as `config` asks."""
    options = {"dtype": dtype, "attn_implementation": plain.attention()}
    architecture = transformers.AutoConfig.for_model(**shape)
    network = transformers.AutoModelForCausalLM.from_config(architecture, **options)
    for name, linear in list(network.named_modules()) if config.model.nf4 else ():
        if name.endswith("_proj"):
            from bitsandbytes.nn.modules import Linear4bit

            sizes = linear.in_features, linear.out_features, linear.bias is not None
            packed = Linear4bit(*sizes, dtype, quant_type="nf4")
            packed.support_avx512bf16_for_cpu = False
            network.set_submodule(name, packed.to(dtype).to("cpu"))
    network.is_loaded_in_4bit = config.model.nf4
    (model := Transformer(network.eval(), Card(Format()), plain, dtype)).adapt(config.train, seed=0)
    return model
