"""Training state in one safetensors file, replaced atomically. Nothing is pickled."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from arckit.errors import InputError
from arckit.files import check_version, replacing
from arckit.neural.notes import VERSION, from_metadata, to_metadata
from arckit.seeds import stable_hash
from arckit.tasks.task import Task

Weights = Mapping[str, torch.Tensor]


class DamagedCheckpoint(InputError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, torch.Tensor]
    notes: dict[str, Any]
    states: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)  # by optimizer

    def restore(self, weights: Weights, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        restore(weights, self.weights)
        for number, optimizer in enumerate(optimizers):
            state = self.states.get(f"optimizer{number}", {})
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def checkpoint_in(folder: Path | None, kind: str, tasks: Sequence[Task]) -> Path | None:
    name = f"{kind}-{stable_hash([task.id for task in tasks])[:16]}.safetensors"
    return folder and folder / name


def save_checkpoint(
    path: Path, weights: Weights, optimizers: Sequence[torch.optim.Optimizer], **notes: Any
) -> bool:
    """Returns whether it was saved."""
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
    metadata = to_metadata(numbers=numbers, **notes)
    try:
        with replacing(path) as partial:
            save_file(tensors, partial, metadata)
    except (OSError, SafetensorError) as error:  # a full disk is no reason to stop training
        logging.getLogger(__name__).warning("%s: checkpoint not saved (%s)", path, error)
        return False
    return True


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "pt") as file:
            notes = from_metadata(file.metadata())
            check_version(path, notes.get("format_version"), VERSION)
            saved = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise DamagedCheckpoint(f"{path}: damaged ({error}); delete it to train anew") from None
    checkpoint = Checkpoint({}, notes)
    for name, value in (saved | notes.get("numbers", {})).items():
        owner, _, rest = name.partition("/")
        if owner == "weights":
            checkpoint.weights[rest] = value
        else:
            index, key = rest.split("/")
            checkpoint.states.setdefault(owner, {}).setdefault(int(index), {})[key] = value
    return checkpoint


def load_checkpoint(
    path: Path, weights: Weights, optimizers: Sequence[torch.optim.Optimizer]
) -> dict[str, Any]:
    """Restore weights and optimizers in place, and return the notes."""
    (checkpoint := read_checkpoint(path)).restore(weights, optimizers)
    return checkpoint.notes


def discard(path: Path, error: DamagedCheckpoint) -> None:
    logging.getLogger(__name__).warning("training anew: %s", error)
    path.unlink()


def snapshot(weights: Weights) -> Weights:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


@torch.no_grad()
def restore(weights: Weights, saved: Weights) -> None:
    for name, weight in weights.items():
        weight.copy_(saved[name])
