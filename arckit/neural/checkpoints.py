"""Keep a training's state in one safetensors file, replaced atomically. Nothing is pickled."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from arckit.support.disk import room_for
from arckit.support.errors import InputError
from arckit.support.files import notes_header, read_notes, replacing
from arckit.support.seeds import stable_hash
from arckit.tasks.task import Task

Weights = Mapping[str, torch.Tensor]
Optimizers = Sequence[torch.optim.Optimizer]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, torch.Tensor]
    notes: dict[str, Any]
    states: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)  # by optimizer

    def restore(self, weights: Weights, optimizers: Optimizers = ()) -> "Checkpoint":
        restore(weights, self.weights)
        for number, optimizer in enumerate(optimizers):
            state = self.states.get(f"optimizer{number}", {})
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        return self


def checkpoint_path(folder: Path, kind: str, tasks: Sequence[Task]) -> Path:
    digest = stable_hash([task.id for task in tasks])
    return folder / f"{kind}-{digest[:16]}.safetensors"


def checkpoint_in(folder: Path | None, kind: str, tasks: Sequence[Task]) -> Path | None:
    """Return the path of a run's checkpoint for these tasks. A damaged one is deleted."""
    if not folder:
        return None
    path = checkpoint_path(folder, kind, tasks)
    if path.exists():
        try:
            read_notes(path)
        except SafetensorError as error:
            _log.warning("%s: damaged (%s); training anew", path, error)
            path.unlink()
    return path


def save_checkpoint(path: Path, weights: Weights, optimizers: Optimizers, **notes: Any) -> bool:
    """Return whether it was saved, as a full disk is no reason to stop training."""
    tensors = {f"weights/{name}": weight.detach() for name, weight in weights.items()}
    numbers = {}
    for number, optimizer in enumerate(optimizers):
        # We take the base class's form, because bitsandbytes' own is nested.
        for index, state in torch.optim.Optimizer.state_dict(optimizer)["state"].items():
            for key, value in state.items():
                name = f"optimizer{number}/{index}/{key}"
                if isinstance(value, torch.Tensor):
                    tensors[name] = value.to("cpu", copy=True)  # some are shared
                else:
                    numbers[name] = value
    try:
        with replacing(path) as partial:
            save_file(tensors, partial, notes_header(numbers=numbers, **notes))
    except (OSError, SafetensorError) as error:
        _log.warning("%s: checkpoint not saved (%s)", path, error)
        return False
    return True


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path}: damaged ({error}); delete it to train anew") from None
    checkpoint = Checkpoint({}, read_notes(path))
    numbers = checkpoint.notes.get("numbers", {})
    for name, value in (tensors | numbers).items():
        owner, _, rest = name.partition("/")
        if owner == "weights":
            checkpoint.weights[rest] = value
        else:
            index, key = rest.split("/")
            states = checkpoint.states.setdefault(owner, {})
            states.setdefault(int(index), {})[key] = value
    return checkpoint


def snapshot(weights: Weights) -> Weights:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


@torch.no_grad()
def restore(weights: Weights, saved: Weights) -> None:
    for name, weight in weights.items():
        weight.copy_(saved[name])


def has_room(path: Path, size: int) -> bool:
    """Say whether the disk can spare room for a file that the run can do without."""
    return room_for(size, path.parent) > 0
