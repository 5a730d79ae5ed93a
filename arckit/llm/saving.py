"""A trained model becomes a folder that `load_model` opens, and transformers or peft as well.

Merging is exact only in float32. Below that it would round much of a short training away, so the
folder then holds peft's adapter, with the weights beneath it in `base/`.
"""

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


def save_model(
    network: Any, card: Card, source: Path, trained_on: Sequence[Task], out: PathLike
) -> Path:
    """Save a network that was loaded from `source`. An earlier save stays until this is whole."""
    folder = Path(out).expanduser()
    make_folder(folder)
    earlier = _files_of_earlier_save(folder)
    if _names_in(folder) and not earlier:
        raise InputError(f"{folder}: holds files that model.save did not write; choose another")

    shown = np.array([pair.fingerprint for task in trained_on for pair in task.train], np.uint64)
    pairs = np.union1d(trained_pairs(source), shown)
    if is_base(source):
        card = replace(card, base=base_of(source).resolve().name)
    try:
        with TemporaryDirectory(prefix=".", dir=folder) as temporary:
            _write_weights(network, card, Path(temporary), folder)
            tasks = len({task.id for task in trained_on})
            entry = {"finetuned": tasks, "files": _names_in(Path(temporary))}
            card = replace(card, trained_on=(*card.trained_on, entry))
            describe_model(card, pairs, Path(temporary))
            _replace_model(Path(temporary), folder, earlier)
    except (OSError, SafetensorError) as error:
        raise RunError(f"{folder}: the model was not saved ({one_line(error)})") from None
    return folder


def describe_model(card: Card, pairs: Fingerprints, folder: Path) -> None:
    """Write all that a model's folder holds beside the weights."""
    make_tokenizer(card.format).save_pretrained(folder)
    np.save(folder / PAIRS, pairs)
    card.save(folder)  # last, because the card marks the folder as whole


def _files_of_earlier_save(folder: Path) -> list[str]:
    history = read_as(Card, folder / CARD).trained_on if (folder / CARD).exists() else ()
    return list(history[-1].get("files", ())) if history else []


def _write_weights(network: Any, card: Card, temporary: Path, folder: Path) -> None:
    if not hasattr(network, "peft_config"):
        network.save_pretrained(temporary)
        return
    adapted = [module for module in network.modules() if hasattr(module, "lora_A")]
    if all(module.weight.dtype == torch.float32 for module in adapted):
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


def _replace_model(new: Path, folder: Path, earlier: Sequence[str]) -> None:
    """Of what is in the folder, only the `earlier` save's files go."""
    names = _names_in(new)
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (new / name).replace(folder / name)
    for name in set(earlier).intersection(_names_in(folder)).difference(names):
        (folder / name).unlink()


def _names_in(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in files_in(folder)]
