"""The two ways to load a network and give it adapters. Search uses our decoder with either."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import torch

from arckit.config import LoopConfig, ModelConfig
from arckit.llm.format import Format
from arckit.support.errors import InputError


class Backend(Protocol):
    NAME: str

    def load(
        self, folder: Path, format: Format, nf4: bool, dtype: torch.dtype, max_tokens: int
    ) -> Any:
        """A checkpoint that is stored in 4 bits stays so, whatever `nf4` says."""

    def add_lora(self, network: Any, lora: dict[str, Any], checkpointing: bool) -> Any:
        """`lora` holds the arguments of peft's `LoraConfig`."""


def choose_backend(config: ModelConfig, format: Format, train: LoopConfig) -> Backend:
    """Call it before transformers is imported, which unsloth wants to come after it."""
    # We never use torchao, and the old one in Kaggle's image makes peft before 0.22 raise.
    sys.modules.setdefault("torchao", None)  # type: ignore[arg-type]
    obstacle = _against_unsloth(format, train)
    if config.backend == "unsloth" and obstacle:
        raise InputError(f"setting model.backend: unsloth {obstacle}")
    suits = torch.cuda.is_available() and config.dtype != "float32" and not obstacle
    wanted = config.backend == "unsloth" or (config.backend == "auto" and suits)
    backend: Any = import_module(f"{__name__}.{'unsloth' if wanted else 'plain'}")
    return backend  # type: ignore[no-any-return]


def _against_unsloth(format: Format, train: LoopConfig) -> str | None:
    if not find_spec("unsloth"):
        return "is not installed; it comes with `pip install '.[unsloth]'`"
    if not format.is_sequential:
        return "does not train with this model's grid-aligned positions"
    return None if train.lora_rank else "trains only through LoRA, and train.lora_rank is 0"
