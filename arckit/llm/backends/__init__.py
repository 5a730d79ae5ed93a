"""A backend is a module with `load` and `add_lora`. Search uses our own decoder with either."""

import sys
from importlib import import_module
from types import ModuleType

import torch

from arckit.config import LoopConfig, ModelConfig
from arckit.format import Format
from arckit.support.errors import InputError
from arckit.support.libraries import is_installed


def choose_backend(config: ModelConfig, format: Format, train: LoopConfig) -> ModuleType:
    """Import the backend. Do so before transformers is imported, as unsloth must come first."""
    # We never use torchao, and the old one in Kaggle's image makes peft before 0.22 raise.
    sys.modules.setdefault("torchao", None)  # type: ignore[arg-type]
    obstacle = _against_unsloth(format, train)
    if config.backend == "unsloth" and obstacle:
        raise InputError(f"setting model.backend: unsloth {obstacle}")
    suits = torch.cuda.is_available() and config.dtype != "float32" and not obstacle
    wanted = config.backend == "unsloth" or (config.backend == "auto" and suits)
    return import_module(f"{__name__}.{'unsloth' if wanted else 'plain'}")


def _against_unsloth(format: Format, train: LoopConfig) -> str | None:
    if not is_installed("unsloth"):
        return "is not installed; it comes with `pip install '.[unsloth]'`"
    if not format.is_sequential:
        return "does not train with this model's grid-aligned positions"
    return None if train.lora_rank else "trains only through LoRA, and train.lora_rank is 0"
