"""Count the memory and the work of our real training and search at full size, on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import transformers

from arckit.config import Config
from arckit.format import Example, Format, GridGrammar
from arckit.llm.backends import plain
from arckit.llm.decoder import Decoder
from arckit.llm.forward import Forward
from arckit.llm.network import make_trainable
from arckit.llm.training import Examples, train
from arckit.neural.attention import attention
from arckit.search import Prompt, Search, Span
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import greedy
from benchmarks.meter import Meter, Work, fused_norms

GIB = 2**30
_LAUNCH_SECONDS = 20e-6  # No operation takes less.
_LONGEST_REPLY = 931  # A 30 by 30 grid has so many tokens.

_SHARED = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 64}
SHAPES: dict[str, dict[str, Any]] = {
    "8b": {  # the ARChitects' Minitron
        "model_type": "mistral",
        "num_hidden_layers": 40,
        "hidden_size": 4096,
        "intermediate_size": 11520,
        "sliding_window": None,
        **_SHARED,
    },
    "4b": {  # NVARC's Qwen3
        "model_type": "qwen3",
        "num_hidden_layers": 36,
        "hidden_size": 2560,
        "intermediate_size": 9728,
        **_SHARED,
    },
}


class Gpu(NamedTuple):
    """The speeds are assumptions for calculating times, at about a third of the peak arithmetic."""

    gib: float
    dtype: torch.dtype
    flops: float
    bandwidth: float = 230e9

    def seconds(self, work: Work) -> float:
        busy = work.flops / self.flops + work.moved / self.bandwidth
        return max(busy, work.operations * _LAUNCH_SECONDS)


GPUS = {"T4": Gpu(14.7, torch.float16, 22e12), "L4": Gpu(22, torch.bfloat16, 42e12)}


@dataclass(frozen=True)
class DryRun:
    model: Forward
    config: Config
    gpu: Gpu
    meter: Meter

    def step(self, tokens: int, train: Callable[..., object] = train) -> Work:
        """Count a training step on sequences of this length, after a first one that allocates."""
        config = self.config.train
        example = Example([0] * tokens, range(tokens), [True] * tokens)
        examples = Examples(2 * config.step_size, lambda _: example, 0)
        steps: list[Work] = []
        train(self.model, examples, config, on_step=lambda *_: steps.append(self.meter.take()))
        return steps[-1]

    def search(self, tokens: int, views: int) -> list[Work]:
        """Count each forward pass of a search on prompts of this length."""
        format = self.model.format
        passes: list[Work] = []
        decoder = Decoder(
            self.model.network, self.gpu.dtype, lambda: passes.append(self.meter.take())
        )
        engine = BatchedEngine(decoder, memory=int(0.8 * self.free_bytes()))
        prompts = [Prompt((view, *[0] * tokens), format.positions, view) for view in range(views)]
        grammar = GridGrammar(format, 1, format.reply_length((1, 1)))
        template = (0,) * min(tokens // 8, _LONGEST_REPLY)
        self.meter.take()
        list(engine.search([Search(p, grammar, greedy, template=template) for p in prompts]))
        return passes

    def drafts(self, rows: int, tokens: int, context: int = 1024) -> Work:
        """Count a pass that checks a draft of so many tokens in each row, after a first one."""
        decoder = Decoder(self.model.network, self.gpu.dtype)
        cache = decoder.new_cache(rows, context + tokens)
        path = np.arange(context + tokens)
        positions = path[context:].tolist()
        spans = [Span(row, [0] * tokens, positions, path, tokens) for row in range(rows)]
        decoder.run(cache, spans)
        self.meter.take()
        decoder.run(cache, spans)
        return self.meter.take()

    def free_bytes(self, device: object = None) -> float:
        return self.gpu.gib * GIB - self.meter.allocated


@contextmanager
def dry_run(shape: dict[str, Any], config: Config, gpu: Gpu) -> Iterator[DryRun]:
    """Make a model of this shape, loaded and adapted as `config` asks, as if on this card."""
    is_autocast_enabled = torch.is_autocast_enabled

    def asks_the_cpu(device: str = "cpu") -> bool:
        """Asked without a device, torch answers for CUDA, and peft would then copy to float32."""
        return is_autocast_enabled(device)

    with fused_norms(), Meter() as meter, patch("torch.is_autocast_enabled", asks_the_cpu):
        run = DryRun(random_model(shape, config, gpu.dtype), config, gpu, meter)
        with patch("arckit.llm.training.free_memory", run.free_bytes):
            yield run


def random_model(shape: dict[str, Any], config: Config, dtype: torch.dtype) -> Forward:
    """Make a model on the CPU, quantized and adapted as `config` asks."""
    architecture = transformers.AutoConfig.for_model(**shape)
    network = transformers.AutoModelForCausalLM.from_config(
        architecture, dtype=dtype, attn_implementation=attention()
    )
    if config.model.nf4:
        _quantize(network, dtype)
    return make_trainable(network.eval(), Format(), plain, dtype, config.train, seed=0)


def _quantize(network: Any, dtype: torch.dtype) -> None:
    from bitsandbytes.nn.modules import Linear4bit  # It is an optional dependency.

    for name, linear in list(network.named_modules()):
        if name.endswith("_proj"):
            has_bias = linear.bias is not None
            sizes = (linear.in_features, linear.out_features)
            packed = Linear4bit(*sizes, has_bias, dtype, quant_type="nf4")
            packed.support_avx512bf16_for_cpu = False
            network.set_submodule(name, packed.to(dtype).to("cpu"))
    network.is_loaded_in_4bit = True
