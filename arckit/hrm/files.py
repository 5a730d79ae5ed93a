"""Finding a model's file and reading its label, without torch."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from arckit.errors import InputError
from arckit.files import PathLike, check_version
from arckit.neural.notes import VERSION, from_metadata

MODEL = "hrm.safetensors"
_OFFICIAL = "checkpoint"  # as the file is named in the authors' releases


def find_weights(model: PathLike) -> Path | None:
    """None stands for random weights, which is all that the HRM has by way of a starter."""
    if model in ("starter", ""):
        return None
    path = Path(model).expanduser()
    for file in (path, path / MODEL, path / _OFFICIAL):
        if file.is_file():
            return file.resolve()
    raise InputError(f"{path}: not an HRM checkpoint, nor a folder with {MODEL} or {_OFFICIAL}")


def read_label(path: Path) -> dict[str, Any] | None:
    """Only our own checkpoints have one."""
    try:
        with safe_open(path, "np") as file:
            notes = from_metadata(file.metadata())
    except (SafetensorError, OSError):
        return None
    if "hrm" not in notes:
        return None
    check_version(path, notes.get("format_version"), VERSION)
    return dict(notes["hrm"])


def trained_pairs(path: Path | None) -> set[int]:
    if not path or not read_label(path):
        return set()
    with safe_open(path, "np") as file:
        return set(file.get_tensor("weights/pairs").view(np.uint64).tolist())
