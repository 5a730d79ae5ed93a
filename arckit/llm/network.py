"""Loading a language model's network, and making it ready to train.

A network is a causal language model of transformers, which peft wraps once it has LoRA adapters.
transformers is imported only after the backend, as unsloth asks.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from arckit.config import LoopConfig, ModelConfig
from arckit.format import Format
from arckit.llm.forward import Forward
from arckit.llm.linear import Lora
from arckit.llm.model_files import base_of, is_quantized
from arckit.llm.peft_folder import apply_adapter, start_from
from arckit.neural.devices import compute_dtype
from arckit.support.errors import InputError, if_out_of_memory, is_out_of_memory, one_line
from arckit.support.libraries import is_installed
from arckit.support.seeds import seeded

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@if_out_of_memory("too little memory to load the model; set model.nf4=true or lower --workers")
def load_network(
    folder: Path, format: Format, backend: ModuleType, config: ModelConfig, train: LoopConfig
) -> tuple[Any, dict[str, Lora]]:
    """Load the weights, and return them with whatever of an adapter's folder is not merged.

    An ordinary model has its vocabulary cut to the format's.
    """
    from arckit.llm.vocabulary import fit_to_format

    dtype = compute_dtype(config)
    base = base_of(folder)
    unmerged: dict[str, Lora] = {}
    is_stored_in_4_bits = is_quantized(folder)
    if (config.nf4 or is_stored_in_4_bits) and not is_installed("bitsandbytes"):
        raise InputError(f"{folder}: 4-bit weights need the package bitsandbytes")
    try:
        quantizes = config.nf4 and not is_stored_in_4_bits
        network = backend.load(base, format, quantizes, dtype, train.max_tokens)
        if base != folder:
            network, unmerged = apply_adapter(network, folder, keeps_lora=train.lora_rank > 0)
        fit_to_format(network, base, format)
    except Exception as error:  # transformers has no common type for a bad folder
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{folder}: cannot load the model ({one_line(error)})") from error
    for module in network.modules():
        if hasattr(module, "compute_dtype"):  # a 4-bit checkpoint may ask a T4 for bfloat16
            module.compute_dtype = module.weight.quant_state.dtype = dtype
            # Repacked for inference on some CPUs, a layer could never be trained again.
            module.support_avx512bf16_for_cpu = False
    return network.eval(), unmerged


@if_out_of_memory("too little memory for the adapter; lower train.lora_rank")
def make_trainable(
    network: Any,
    format: Format,
    backend: ModuleType,
    dtype: torch.dtype,
    config: LoopConfig,
    seed: int,
    unmerged: Mapping[str, Lora] = {},
) -> Forward:
    """Decide what trains: every weight, or LoRA adapters and the two embedding matrices.

    The adapters start from the `unmerged` ones, and have at least their rank.
    """
    if config.lora_rank:
        lora = {
            "r": max([config.lora_rank, *(len(each.down) for each in unmerged.values())]),
            "lora_alpha": config.lora_alpha,
            "use_rslora": True,
            "target_modules": list(_PROJECTIONS),
            "modules_to_save": ["embed_tokens", "lm_head"],
        }
        with torch_seed(seed, "adapter"):
            network = backend.add_lora(network, lora, config).eval()
        start_from(network, unmerged)
    elif quantization(network):
        raise InputError("setting train.lora_rank: 4-bit weights train only through LoRA")
    elif config.gradient_checkpointing:
        network.gradient_checkpointing_enable({"use_reentrant": False})

    body = network.get_decoder()
    if config.layers:
        for module in (body.embed_tokens, *body.layers[: -config.layers]):
            module.requires_grad_(False)
    if config.compile:
        for layer in body.layers:
            layer.compile(dynamic=True)
    is_fused = backend.NAME == "unsloth"
    is_stock = config.compile or is_fused or network.config.hidden_act != "silu"
    forward = Forward(network, format, dtype, is_stock, is_fused)

    # Small updates vanish in 16 bits. NVARC accepts that in bfloat16; float16 cannot do it.
    is_lean = dtype == torch.bfloat16 and not config.master_weights
    for weight in forward.weights.values():
        weight.data = weight.data.to(dtype if is_lean else torch.float32)
    # A float32 embedding would otherwise double every activation after it.
    network.get_input_embeddings().register_forward_hook(lambda _, __, x: x.to(dtype))
    network.get_output_embeddings().register_forward_pre_hook(lambda head, x: x[0].to(head.weight))
    return forward


def quantization(network: Any) -> str | None:
    kinds = (getattr(weight, "quant_type", None) for weight in network.parameters())
    return next(filter(None, kinds), None)


def describe_network(network: Any, backend: ModuleType, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "backend": backend.NAME,
        "quantization": quantization(network),
        "device": network.device.type,
        "dtype": str(dtype).removeprefix("torch."),
    }


@contextmanager
def torch_seed(seed: int, purpose: str) -> Iterator[None]:
    """Seed torch's global generator for a while, as transformers and peft draw weights from it."""
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_available() else []):
        torch.manual_seed(seeded(seed, purpose).integers(2**31))
        yield
