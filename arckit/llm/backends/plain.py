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
    """A checkpoint that is stored in 4 bits stays so, whatever `nf4` says."""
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
        network, problems = loader.from_pretrained(source, dtype=dtype, **options)
    check_weights(folder, problems)
    return network


def add_lora(network: Any, lora: dict[str, Any], checkpointing: bool) -> Any:
    import peft  # slow to import, and only training needs it

    if checkpointing:
        network.gradient_checkpointing_enable({"use_reentrant": False})
    return peft.get_peft_model(network, peft.LoraConfig(**lora))


def attention() -> str:
    """The name under which transformers knows `_attend`."""
    transformers.AttentionInterface.register("arckit", _attend)
    transformers.AttentionMaskInterface.register("arckit", sdpa_mask)
    return "arckit"


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """Repeats the keys itself: with `enable_gqa`, a T4 builds the full score matrix."""
    key, value = (repeat_kv(x, module.num_key_value_groups) for x in (key, value))
    ungrouped: Any = SimpleNamespace(is_causal=True)
    return sdpa_attention_forward(ungrouped, query, key, value, mask, **options)
