"""transformers, peft and bitsandbytes, made safe for a T4."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from arckit.format import Format
from arckit.llm.model_files import check_weights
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


def add_lora(network: Any, lora: dict[str, Any], checkpointing: bool) -> Any:
    import peft  # slow to import, and only training needs it

    if checkpointing:
        network.gradient_checkpointing_enable({"use_reentrant": False})
    return peft.get_peft_model(network, peft.LoraConfig(**lora))


def attention() -> str:
    """Register `_attend` with transformers, and return its name there."""
    transformers.AttentionInterface.register("arckit", _attend)
    transformers.AttentionMaskInterface.register("arckit", sdpa_mask)
    return "arckit"


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """Repeat the keys here, because with `enable_gqa`, a T4 builds the full score matrix."""
    key = repeat_kv(key, module.num_key_value_groups)
    value = repeat_kv(value, module.num_key_value_groups)
    ungrouped: Any = SimpleNamespace(is_causal=True)
    return sdpa_attention_forward(ungrouped, query, key, value, mask, **options)
