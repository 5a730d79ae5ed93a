"""The weights of sapientinc/HRM, under our names."""

import re
import zipfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from arckit.errors import InputError

_PREFIX = "model.inner."  # after `_orig_mod.`, if the model was compiled
_NAMES = {
    r"^H_level\.layers": "high",
    r"^L_level\.layers": "low",
    r"self_attn\.o_proj": "out",
    r"(self_attn|mlp)\.(\w+)_proj": r"\2",
    r"^embed_tokens\.embedding_": "tokens.",
    r"^lm_head": "head",
    r"^q_head": "halting",
    r"^puzzle_emb\.weights": "table",
}


def read_official(path: Path) -> dict[str, torch.Tensor]:
    """From a PyTorch file, of which only tensors are unpickled, or from safetensors."""
    try:
        if zipfile.is_zipfile(path):
            saved = torch.load(path, "cpu", weights_only=True, mmap=True)
        else:
            saved = load_file(path)
        weights = {_ours(name): saved[name].detach() for name in saved if _PREFIX in name}
        weights["start"] = torch.stack([weights.pop("H_init"), weights.pop("L_init")])
    except Exception as error:  # of the archive, the unpickler or the contents
        raise InputError(
            f"{path}: not an HRM checkpoint, or damaged, or it holds more than tensors "
            f"({type(error).__name__})"
        ) from None
    return weights


def _ours(name: str) -> str:
    name = name.partition(_PREFIX)[2]
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
