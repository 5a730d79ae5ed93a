"""A trained model becomes a folder that `load_model` opens, and transformers or peft as well.

Merging is exact only in float32. Below that it would round much of a short training away, so the
folder then holds peft's adapter, with the weights beneath it in `base/`.
"""

import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from arckit.llm.description import PAIRS, Fingerprints, trained_pairs
from arckit.llm.model_files import BASE, CARD, Card, base_of, is_base
from arckit.llm.vocabulary import make_tokenizer
from arckit.support.errors import InputError, RunError, one_line
from arckit.support.files import PathLike, files_in, read_as
from arckit.support.manifest import make_folder
from arckit.tasks.task import Task

_WEIGHTS = ("config.json", "generation_config.json", "model*.safetensors*", "adapter_*")


def save_model(
    network: Any, card: Card, source: Path, trained_on: Sequence[Task], out: PathLike
) -> Path:
    """Save a network that was loaded from `source`. An earlier save stays until this is whole."""
    folder = Path(out).expanduser()
    make_folder(folder)
    if any(files_in(folder)) and not _is_earlier_save(folder):
        raise InputError(f"{folder}: holds files that model.save did not write; choose another")

    shown = np.array([pair.fingerprint for task in trained_on for pair in task.train], np.uint64)
    pairs = np.union1d(trained_pairs(source), shown)
    entry = {"finetuned": len({task.id for task in trained_on})}
    card = replace(card, trained_on=(*card.trained_on, entry))
    if is_base(source):
        card = replace(card, base=base_of(source).resolve().name)
    try:
        with TemporaryDirectory(prefix=".", dir=folder) as temporary:
            _write_weights(network, card, Path(temporary), folder)
            describe_model(card, pairs, Path(temporary))
            _replace_model(Path(temporary), folder)
    except (OSError, SafetensorError) as error:
        raise RunError(f"{folder}: the model was not saved ({one_line(error)})") from None
    return folder


def describe_model(card: Card, pairs: Fingerprints, folder: Path) -> None:
    """Write all that a model's folder holds beside the weights."""
    make_tokenizer(card.format).save_pretrained(folder)
    np.save(folder / PAIRS, pairs)
    card.save(folder)  # last, because the card marks the folder as whole


def _is_earlier_save(folder: Path) -> bool:
    history = read_as(Card, folder / CARD).trained_on if (folder / CARD).exists() else ()
    return bool(history) and "finetuned" in history[-1]


def _write_weights(network: Any, card: Card, temporary: Path, folder: Path) -> None:
    if not hasattr(network, "peft_config"):
        network.save_pretrained(temporary)
        return
    adapted = {name: each for name, each in network.named_modules() if hasattr(each, "lora_A")}
    if all(module.weight.dtype == torch.float32 for module in adapted.values()):
        deepcopy(network).merge_and_unload().save_pretrained(temporary)
        return

    base = network.get_base_model()
    base.config.save_pretrained(temporary / BASE)
    save_file(_without_lora(base.state_dict()), temporary / BASE / "model.safetensors")
    card.save(temporary / BASE)
    network.peft_config["default"].base_model_name_or_path = str((folder / BASE).resolve())
    network.save_pretrained(temporary, save_embedding_layers=False)
    (temporary / "README.md").unlink(missing_ok=True)  # peft's blank form


def _without_lora(state: dict[str, Any]) -> dict[str, Any]:
    """Give the frozen weights the names that they had before peft wrapped them."""
    return {
        name.replace(".base_layer", "").replace(".original_module", ""): tensor
        for name, tensor in state.items()
        if ".lora_" not in name and ".modules_to_save." not in name
    }


def _replace_model(new: Path, folder: Path) -> None:
    """Other files in the folder stay as they are."""
    if (folder / BASE / CARD).exists():
        shutil.rmtree(folder / BASE)
    for pattern in _WEIGHTS:
        for path in list(folder.glob(pattern)):
            path.unlink()
    for path in new.iterdir():
        path.replace(folder / path.name)
