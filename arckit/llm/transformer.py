"""The network of a language model: creating it, loading it and giving it LoRA adapters."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import torch

from arckit.config import LoopConfig, ModelConfig
from arckit.format import Format
from arckit.llm.backends import choose_backend
from arckit.llm.model_files import Card, find_model, is_base, is_quantized, read_card
from arckit.neural.devices import best_device, compute_dtype
from arckit.support.errors import InputError, if_out_of_memory, is_out_of_memory, one_line
from arckit.support.files import PathLike
from arckit.support.seeds import seeded

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@dataclass
class Transformer:
    """transformers is imported only after the backend, as unsloth asks."""

    network: Any  # a causal language model of transformers, wrapped by peft once adapted
    card: Card
    backend: ModuleType
    dtype: torch.dtype  # to compute in; weights that train may be more precise
    is_compiled: bool = False
    timed_steps: list[tuple[float, int]] = field(default_factory=list)  # seconds and tokens

    @classmethod
    def create(
        cls, format: Format, config: ModelConfig, seed: int, width: int, layers: int, heads: int
    ) -> Self:
        """A Llama with random weights."""
        import transformers

        from arckit.llm.backends import plain
        from arckit.llm.vocabulary import special_ids

        shape: dict[str, Any] = {
            "vocab_size": len(format.vocabulary),
            "hidden_size": width,
            "intermediate_size": 3 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "max_position_embeddings": 32768,
        }
        llama = transformers.LlamaConfig(**shape, **special_ids(format))
        with _torch_seed(seed, "weights"):
            network = transformers.AutoModelForCausalLM.from_config(llama)
        return cls(network.to(best_device()).eval(), Card(format), plain, compute_dtype(config))

    @classmethod
    @if_out_of_memory("too little memory to load the model; set model.nf4=true or lower --workers")
    def load(
        cls,
        model: PathLike = "starter",
        config: ModelConfig = ModelConfig(),
        train: LoopConfig = LoopConfig(),
        card: Card | None = None,
    ) -> Self:
        """By name or folder. An ordinary model has its vocabulary cut to the format's."""
        folder = find_model(model)
        card, dtype = card or read_card(folder), compute_dtype(config)
        stored_in_4_bits = is_quantized(folder)
        if (config.nf4 or stored_in_4_bits) and not find_spec("bitsandbytes"):
            raise InputError(f"{folder}: 4-bit weights need the package bitsandbytes")
        try:
            backend = choose_backend(config, card.format, train)
            nf4 = config.nf4 and not stored_in_4_bits
            network = backend.load(folder, card.format, nf4, dtype, train.max_tokens)
            fit_to_format(network, folder, card.format)
        except Exception as error:  # transformers has no common type for a bad folder
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise InputError(f"{folder}: cannot load the model ({one_line(error)})") from error
        for module in network.modules():
            if hasattr(module, "compute_dtype"):  # a 4-bit checkpoint may ask a T4 for bfloat16
                module.compute_dtype = module.weight.quant_state.dtype = dtype
                # Repacked for inference on some CPUs, a layer could never be trained again.
                module.support_avx512bf16_for_cpu = False
        return cls(network.eval(), card, backend, dtype)

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @property
    def quantization(self) -> str | None:
        kinds = (getattr(weight, "quant_type", None) for weight in self.network.parameters())
        return next(filter(None, kinds), None)

    @property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    @cached_property
    def trained_layers(self) -> list[Any]:
        layers = self.network.get_decoder().layers
        return [layer for layer in layers if any(w.requires_grad for w in layer.parameters())]

    @property
    def is_stock(self) -> bool:
        """Whether it trains through the network's forward pass rather than through ours."""
        is_unusual = self.network.config.hidden_act != "silu"
        return self.is_compiled or is_unusual or self.backend.NAME == "unsloth"

    def describe(self) -> dict[str, Any]:
        where = {"device": self.device.type, "dtype": str(self.dtype).removeprefix("torch.")}
        return {"backend": self.backend.NAME, "quantization": self.quantization, **where}

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    @if_out_of_memory("too little memory for the adapter; lower train.lora_rank")
    def adapt(self, config: LoopConfig, seed: int) -> None:
        """Decide what trains: every weight, or LoRA adapters and the two embedding matrices."""
        if config.lora_rank:
            lora = {
                "r": config.lora_rank,
                "lora_alpha": config.lora_alpha,
                "use_rslora": True,
                "target_modules": list(_PROJECTIONS),
                "modules_to_save": ["embed_tokens", "lm_head"],
            }
            with _torch_seed(seed, "adapter"):
                adapted = self.backend.add_lora(self.network, lora, config.gradient_checkpointing)
            self.network = adapted.eval()
        elif self.quantization:
            raise InputError("setting train.lora_rank: 4-bit weights train only through LoRA")
        elif config.gradient_checkpointing:
            self.network.gradient_checkpointing_enable({"use_reentrant": False})
        body = self.network.get_decoder()
        for module in (body.embed_tokens, *body.layers[: -config.layers]) if config.layers else ():
            module.requires_grad_(False)
        # Small updates vanish in 16 bits. NVARC accepts that in bfloat16; float16 cannot do it.
        is_lean = self.dtype == torch.bfloat16 and not config.master_weights
        for parameter in self.trainable.values():
            parameter.data = parameter.data.to(self.dtype if is_lean else torch.float32)
        # A float32 embedding would otherwise double every activation after it.
        dtype = self.dtype
        self.network.get_input_embeddings().register_forward_hook(lambda _, __, x: x.to(dtype))
        self.is_compiled = config.compile
        for layer in body.layers if config.compile else ():
            layer.compile(dynamic=True)


def fit_to_format(network: Any, folder: Path, format: Format) -> None:
    from arckit.llm.vocabulary import base_ids, keep_rows

    rows = base_ids(folder, format) if is_base(folder) else list(range(len(format.vocabulary)))
    keep_rows(network, rows, format)


@contextmanager
def _torch_seed(seed: int, purpose: str) -> Iterator[None]:
    """transformers and peft initialise weights from torch's global generator: lend it a seed."""
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(seeded(seed, purpose).integers(2**31))
        yield
