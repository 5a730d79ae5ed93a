"""A peft adapter's folder is put onto the network of its base model.

Merging into 4 or 16 bits would round much of the adapter away. There its LoRA matrices become the
starting point of our own adapter, which test-time training then goes on with.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from arckit.llm.linear import Lora
from arckit.support.errors import InputError


def apply_adapter(network: Any, folder: Path, keeps_lora: bool) -> tuple[Any, dict[str, Lora]]:
    """Merge the adapter. With `keeps_lora`, return instead what merging would round, by module."""
    import peft
    from peft.tuners.lora import LoraLayer

    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    adapted: Any = peft.PeftModel(network, config)
    loading = adapted.load_adapter(str(folder), "default")
    odd = [*loading.missing_keys, *loading.unexpected_keys]
    if odd:
        raise InputError(f"{folder}: the adapter does not fit its base model, first at {odd[0]}")

    # Tied matrices are untied, as an update of one must not reach the other.
    head = network.get_output_embeddings()
    head = getattr(head, "base_layer", head)
    network.config.tie_word_embeddings = False
    if isinstance(head, torch.nn.Linear):
        head.weight = torch.nn.Parameter(head.weight.detach().clone())

    kept = {}
    for name, module in list(network.named_modules()):
        if not isinstance(module, LoraLayer):
            continue
        layer: Any = module
        is_plain = name.endswith("_proj") and not (layer.lora_variant or config.lora_bias)
        if keeps_lora and is_plain and layer.weight.dtype != torch.float32:
            up = layer.lora_B["default"].weight * layer.scaling["default"]
            kept[name] = Lora(layer.lora_A["default"].weight.detach(), up.detach())
            network.set_submodule(name, layer.base_layer)
        elif not layer.weight.is_floating_point():
            cause = "only a plain LoRA goes onto 4-bit weights, and train.lora_rank must not be 0"
            raise InputError(f"{folder}: {cause}; or merge it into the 16-bit model")
    network = adapted.merge_and_unload()
    for weight in network.parameters():  # peft has frozen them
        weight.requires_grad_(weight.is_floating_point())
    return network, kept


@torch.no_grad()
def start_from(network: Any, loaded: Mapping[str, Lora]) -> None:
    """Write these matrices into the first ranks of a new adapter, whose `up` is still zero."""
    for name, (down, up) in loaded.items():
        module = network.get_base_model().get_submodule(name)
        rank = len(down)
        module.lora_A["default"].weight[:rank] = down
        module.lora_B["default"].weight[:, :rank] = up / module.scaling["default"]
