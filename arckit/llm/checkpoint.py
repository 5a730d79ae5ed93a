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
    numbers = {}
    for number, optimizer in enumerate(optimizers):
        # The base class's form, because bitsandbytes' own is nested.
        for index, state in torch.optim.Optimizer.state_dict(optimizer)["state"].items():
            for key, value in state.items():
                name = f"optimizer{number}/{index}/{key}"
                if isinstance(value, torch.Tensor):
                    tensors[name] = value.to("cpu", copy=True)  # some are shared
                else:
                    numbers[name] = value
    metadata = {"arckit": json.dumps({"format_version": _VERSION, "numbers": numbers, **notes})}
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
            saved = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise DamagedCheckpoint(f"{path}: damaged ({error}); delete it to train anew") from None
    restore(weights, {name: saved[f"weights/{name}"] for name in weights})
    for number, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Any]] = {}
        for name, value in (saved | notes.get("numbers", {})).items():
            if name.startswith(f"optimizer{number}/"):
                _, index, key = name.split("/")
                state.setdefault(int(index), {})[key] = value
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return dict(notes)


def snapshot(weights: Weights) -> Weights:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


@torch.no_grad()
def restore(weights: Weights, saved: Weights) -> None:
    for name, weight in weights.items():
        weight.copy_(saved[name])
