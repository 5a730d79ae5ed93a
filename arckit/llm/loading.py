"""Loading a network through transformers, safely for a T4."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from arckit.errors import InputError, is_out_of_memory
from arckit.files import PathLike

_ATTENTION = "arckit"


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compute_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    # is_bf16_supported() counts emulation, so it is true on a T4.
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def load_network(source: PathLike, nf4: bool = False) -> Any:
    """A checkpoint that is stored in 4 bits stays so, whatever `nf4` says."""
    device = best_device()
    dtype = compute_dtype(device)
    transformers.AttentionInterface.register(_ATTENTION, _attend)
    transformers.AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
    options: dict[str, Any] = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    with loading(source):
        stored = hasattr(transformers.AutoConfig.from_pretrained(source), "quantization_config")
        if (nf4 or stored) and not find_spec("bitsandbytes"):
            raise ImportError("4-bit weights need the package bitsandbytes")
        if nf4 and not stored:
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
            )
        loader: Any = transformers.AutoModelForCausalLM
        network, problems = loader.from_pretrained(
            source, dtype=dtype, device_map={"": device}, attn_implementation=_ATTENTION, **options
        )
    # transformers fills such gaps with random numbers and carries on.
    misfits = [*problems["missing_keys"], *problems["unexpected_keys"]]
    if misfits := misfits + [name for name, *_ in problems["mismatched_keys"]]:
        raise InputError(f"{source}: the weights do not fit config.json, first at {min(misfits)}")
    for module in network.modules():
        if hasattr(module, "compute_dtype"):  # a 4-bit checkpoint may ask a T4 for bfloat16
            module.compute_dtype = dtype
            # Repacked for inference on some CPUs, a layer could never be trained again.
            module.support_avx512bf16_for_cpu = False
    return network


@contextmanager
def loading(source: PathLike) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers has no common type for a bad folder
        if is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())
        raise InputError(f"{source}: cannot load the model ({cause})") from error


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any
) -> Any:
    """Repeats the keys itself: with `enable_gqa`, a T4 builds the full score matrix."""
    key, value = (repeat_kv(x, module.num_key_value_groups) for x in (key, value))
    ungrouped: Any = SimpleNamespace(is_causal=True)
    return sdpa_attention_forward(ungrouped, query, key, value, attention_mask, **options)
