"""Read the checkpoints of the authors' code, sapientinc/HRM."""

import re
import zipfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from arckit.hrm.network import Network
from arckit.support.errors import InputError

_PREFIX = "model.inner."  # after `_orig_mod.`, if the model was compiled
_OUR_NAMES = {
    r"^H_level\.layers": "high",
    r"^L_level\.layers": "low",
    r"self_attn\.o_proj": "out",
    r"(self_attn|mlp)\.(\w+)_proj": r"\2",
    r"^embed_tokens\.embedding_": "tokens.",
    r"^lm_head": "head",
    r"^q_head": "halting",
    r"^puzzle_emb\.weights": "table",
}


def load_official(path: Path, network: Network) -> None:
    """Put an official checkpoint's weights into the network."""
    weights = read_official(path)
    weights.pop("table", None)  # nothing says which task a row belongs to
    own = network.state_dict()
    for name in {**own, **weights}:
        found = list(weights[name].shape) if name in weights else "none"
        wanted = list(own[name].shape) if name in own else "none"
        if found != wanted:
            raise InputError(f"{path}: {name} has shape {found}; hrm.shape asks for {wanted}")
    network.load_state_dict(weights)


def read_official(path: Path) -> dict[str, torch.Tensor]:
    """Return the weights under our names. Of a PyTorch file, only tensors are unpickled."""
    try:
        if zipfile.is_zipfile(path):
            saved = torch.load(path, "cpu", weights_only=True, mmap=True)
        else:
            saved = load_file(path)
        weights = {_our_name(name): saved[name].detach() for name in saved if _PREFIX in name}
        weights["start"] = torch.stack([weights.pop("H_init"), weights.pop("L_init")])
    except Exception as error:  # of the archive, the unpickler or the contents
        cause = "not an HRM checkpoint, or damaged, or it holds more than tensors"
        raise InputError(f"{path}: {cause} ({type(error).__name__})") from None
    return weights


def _our_name(official_name: str) -> str:
    name = official_name.partition(_PREFIX)[2]
    for pattern, replacement in _OUR_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
