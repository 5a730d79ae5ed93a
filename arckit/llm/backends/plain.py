"""transformers, peft and bitsandbytes, made safe for a T4."""

from pathlib import Path
from typing import Any

import torch
import transformers

from arckit.config import LoopConfig
from arckit.format import Format
from arckit.llm.architectures import check_weights
from arckit.neural.attention import attention
from arckit.neural.devices import best_device
from arckit.support.adapters import without_adapter

NAME = "transformers"


def load(folder: Path, format: Format, nf4: bool, dtype: torch.dtype, limit: int) -> Any:
    """Load a network. One that is stored in 4 bits stays so, whatever `nf4` says."""
    return load_on(best_device(), folder, nf4, dtype)


def load_on(device: torch.device, folder: Path, nf4: bool, dtype: torch.dtype) -> Any:
    options: dict[str, Any] = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    if nf4:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        )
    loader: Any = transformers.AutoModelForCausalLM
    options |= {"device_map": {"": device}, "attn_implementation": attention()}
    with without_adapter(folder) as source:
        network, loading_info = loader.from_pretrained(source, dtype=dtype, **options)
    check_weights(folder, loading_info)
    return network


def add_lora(network: Any, lora: dict[str, Any], config: LoopConfig) -> Any:
    import peft  # slow to import, and only training needs it

    if config.gradient_checkpointing:
        network.gradient_checkpointing_enable({"use_reentrant": False})
    return peft.get_peft_model(network, peft.LoraConfig(**lora))
