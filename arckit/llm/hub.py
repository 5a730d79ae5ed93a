"""From a model's name to its folder: the starter, a path, or a name on the Hugging Face Hub."""

import os
import re
from pathlib import Path

from arckit.errors import InputError
from arckit.files import PathLike
from arckit.llm.folder import check_config

STARTER = Path(__file__).with_name("starter")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_KAGGLE_NAME = re.compile(r"(?i)[\w-]+/[\w.-]+/(transformers|pytorch)/[\w.-]+/\d+")
_WANTED = ["*.json", "*.safetensors", "*.npy", "tokenizer.model", "merges.txt"]


def find_model(model: PathLike) -> Path:
    name, path = os.fspath(model), Path(model).expanduser()
    if name == "starter":
        return STARTER
    if path.parent.exists() or not isinstance(model, str):  # then it is a mistyped folder at worst
        return path
    if _KAGGLE_NAME.fullmatch(name):
        raise InputError(
            f"{name}: a Kaggle model. Attach it to the kernel, or give the folder that "
            f"`kaggle models instances versions download --untar {name}` fills"
        )
    return _download(name) if _HUB_NAME.fullmatch(name) else path


def _download(name: str) -> Path:
    # The configuration first, so that a model is refused before its gigabytes are fetched.
    check_config(_snapshot(name, ["config.json"]))
    return _snapshot(name, _WANTED)


def _snapshot(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download  # slow to import

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except Exception as error:  # of the hub, the HTTP library or the disk
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name}: no such model folder, and the Hugging Face Hub did not give it ({cause})"
        ) from None
