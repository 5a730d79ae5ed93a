"""Training state in one safetensors file, replaced atomically. Nothing is pickled."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from arckit.errors import InputError
from arckit.files import check_version, replacing

_VERSION = 1
Weights = Mapping[str, torch.Tensor]


class DamagedCheckpoint(InputError):
    pass


def save_checkpoint(
    path: Path, weights: Weights, optimizers: Sequence[torch.optim.Optimizer], **notes: Any
) -> None:
    tensors = {f"weights/{name}": weight.detach() for name, weight in weights.items()}
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{number}/{index}/{key}": value for key, value in state.items()}
    metadata = {"arckit": json.dumps({"format_version": _VERSION, **notes})}
    try:
        with replacing(path) as partial:
            save_file(tensors, partial, metadata)
    except (OSError, SafetensorError) as error:  # a full disk is no reason to stop training
        logging.getLogger(__name__).warning("%s: checkpoint not saved (%s)", path, error)


def load_checkpoint(
    path: Path, weights: Weights, optimizers: Sequence[torch.optim.Optimizer]
) -> dict[str, Any]:
    """Restore weights and optimizers in place, and return the notes."""
    try:
        with safe_open(path, "pt") as file:
            notes = json.loads((file.metadata() or {}).get("arckit", "{}"))
            check_version(path, notes.get("format_version"), _VERSION)
            names = file.keys()
            restore(weights, {name: file.get_tensor(f"weights/{name}") for name in weights})
            for number, optimizer in enumerate(optimizers):
                state: dict[int, dict[str, torch.Tensor]] = {}
                for name in names:
                    if name.startswith(f"optimizer{number}/"):
                        _, index, key = name.split("/")
                        state.setdefault(int(index), {})[key] = file.get_tensor(name).clone()
                optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    except SafetensorError as error:
        raise DamagedCheckpoint(f"{path}: damaged ({error}); delete it to train anew") from None
    return dict(notes)


def snapshot(weights: Weights) -> Weights:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


@torch.no_grad()
def restore(weights: Weights, saved: Weights) -> None:
    for name, weight in weights.items():
        weight.copy_(saved[name])
