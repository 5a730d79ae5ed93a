"""Finding a model's folder and reading what it holds, without torch.

A folder has Hugging Face's files, and our card `arckit.json` with the format and the training
data. The folder of a peft adapter holds little else, and names its base model.
"""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arckit.config import FormatConfig
from arckit.format import VOCABULARY, Format
from arckit.llm.architectures import check_config
from arckit.llm.released import released_data, released_format
from arckit.support.adapters import ADAPTER_FILES
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_as, read_json, sampled_hash, write_versioned
from arckit.support.settings import binding

CARD = "arckit.json"
ADAPTER_CONFIG = "adapter_config.json"
BASE = "base"  # `model.save` puts an adapter's base model into this subfolder
STARTER = Path(__file__).with_name("starter")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_KAGGLE_NAME = re.compile(r"(?i)[\w-]+/[\w.-]+/(transformers|pytorch)/[\w.-]+/\d+")
_SMALL_FILES = ["*.json", "tokenizer.model", "merges.txt"]
_NEEDED = ("config.json", "tokenizer*", "model*.safetensors", "adapter_*")
_WHOLE_MODELS = ("model.safetensors*", "model-*-of-*.safetensors", "pytorch_model*.bin")
_PICKLES = ("*model*.bin", "*.pt", "*.pth", "*.ckpt")
_UNWANTED = ["*/*", "consolidated*"]  # Mistral's second copy of the weights, in its own layout


@dataclass(frozen=True)
class Card:
    format: Format
    base: str | None = None  # the pretrained model that this one was cut from
    trained_on: tuple[dict[str, Any], ...] = ()  # one entry for each pre-training

    def save(self, folder: Path) -> None:
        write_versioned(folder / CARD, self, indent=1)


def find_model(model: PathLike, with_weights: bool = True) -> Path:
    """Return the folder of the starter, of a path, or of a name on the Hugging Face Hub."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model: expected a name or a folder, got {model!r}")
    if os.fspath(model) == "starter":
        return STARTER
    path = Path(model).expanduser()
    if os.path.lexists(path) or not isinstance(model, str):
        return _snapshot_in(path)
    if _KAGGLE_NAME.fullmatch(model):
        raise InputError(
            f"{model}: a Kaggle model. Attach it to the kernel, or give the folder that "
            f"`kaggle models instances versions download --untar {model}` fills"
        )
    if not _HUB_NAME.fullmatch(model):
        return path
    # The configuration comes first, so that a model is refused before its gigabytes are fetched.
    described = _download(model, ["config.json", ADAPTER_CONFIG])
    if not (described / ADAPTER_CONFIG).exists():
        _checked_config(described)
    large_files = ["*.safetensors", "*.npy"] if with_weights else []
    return _download(model, _SMALL_FILES + large_files)


def _snapshot_in(folder: Path) -> Path:
    """A model's top folder in the hub's cache stands for its main revision, or its only one."""
    main = folder / "refs" / "main"
    revision = main.read_text("utf-8").strip() if main.is_file() else "*"
    snapshots = [path for path in folder.glob("snapshots/*") if path.is_dir()]
    chosen = [path for path in snapshots if revision in ("*", path.name)]
    is_clear = len(chosen) == 1 and not (folder / "config.json").exists()
    return chosen[0] if is_clear else folder


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download  # slow to import

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=_UNWANTED))
    except Exception as error:  # of the hub, the HTTP library or the disk
        cause = str(error).strip().partition("\n")[0]
        missing = "neither a model folder nor a model that the Hugging Face Hub gave us"
        raise InputError(f"{name}: {missing} ({cause})") from None


def base_of(folder: Path, with_weights: bool = True) -> Path:
    """Return the folder that has the whole network: an adapter's base model, or else this one."""
    path = folder / ADAPTER_CONFIG
    if not path.exists() or _matching(folder, *_WHOLE_MODELS):
        return folder
    _check_downloaded(folder)
    config = read_json(path)
    kind = config.get("peft_type") if isinstance(config, dict) else None
    if kind != "LORA":
        raise InputError(f"{path}: peft_type is {kind}, not LORA; merge it into its base model")
    if (folder / BASE / "config.json").exists():
        return folder / BASE
    try:
        name = config.get("base_model_name_or_path")
        if not name:
            raise InputError("it names no model")
        beside = folder.parent / str(name)  # a relative path is seldom from the working folder
        base = beside if beside.is_dir() else find_model(name, with_weights)
        _checked_config(base)
    except InputError as error:
        advice = "correct that, or put the model into the adapter's subfolder base"
        raise InputError(f"{path}: base_model_name_or_path: {error}; {advice}") from None
    return base


def default_preset(model: PathLike) -> str:
    """Return the name of the preset that suits a language model. No weights are downloaded."""
    card = _card_of(find_model(model, with_weights=False))
    began_with_our_recipe = card.trained_on and "recipe" in card.trained_on[0]
    if began_with_our_recipe and card.base is None:
        return "starter"
    return "nvarc-2025" if card.format.chat else "architects-plus"


def read_card(folder: Path) -> Card:
    """Return the folder's card, or one made for it, after checking that we can run the model."""
    card = _card_of(folder)
    base = base_of(folder)
    if not _weight_files(base):
        raise _without_weights(base, "model.safetensors")
    if base != folder and not (folder / "adapter_model.safetensors").exists():
        raise _without_weights(folder, "adapter_model.safetensors")
    return card


def _without_weights(folder: Path, expected: str) -> InputError:
    pickles = _matching(folder, *_PICKLES)
    if pickles:
        advice = "if you trust it, open the folder with transformers or peft, and save it again"
        return InputError(f"{pickles[0]}: pickled weights, which arckit never opens; {advice}")
    return InputError(f"{folder}: no weights ({expected})")


def _matching(folder: Path, *patterns: str) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def _card_of(folder: Path) -> Card:
    base = base_of(folder, with_weights=False)
    size = _checked_config(base).get("vocab_size")
    if not (folder / CARD).exists():
        folder = base
    if (folder / CARD).exists():
        card = read_as(Card, folder / CARD)
        if size != len(card.format.vocabulary):
            cause = f"vocab_size is {size}, but {CARD} lists {len(card.format.vocabulary)} tokens"
            raise InputError(f"{base / 'config.json'}: {cause}")
        return card
    format = released_format(folder)
    if format:
        return Card(format, trained_on=({"public": released_data(folder, format)},))
    if any(folder.glob("tokenizer*")):
        return Card(Format())
    raise InputError(f"{folder}: neither {CARD} nor a tokenizer, so its tokens are unknown")


def card_with(folder: Path, format: Format) -> Card:
    """Give the folder's card another format. Only an ordinary model takes another vocabulary."""
    card = read_card(folder)
    if format.vocabulary != card.format.vocabulary and not is_base(folder):
        raise InputError(f"setting format.vocabulary: {folder} has its own, which cannot change")
    return replace(card, format=format)


def chosen_format(format: Format, config: FormatConfig) -> Format:
    """Return the model's own `format`, as the settings change it."""
    if config.own:
        own = config.own.load()
        if not isinstance(own, Format):
            raise InputError(f"setting format: {config.own} is not an arckit.Format")
        format = replace(own, vocabulary=format.vocabulary) if own.vocabulary == VOCABULARY else own
    changes = {key: value for key, value in binding(config).items() if key != "own"}
    try:
        return replace(format, **changes)
    except InputError as error:
        raise InputError(f"setting format: {error}") from None


def is_base(folder: Path) -> bool:
    """Tell whether this is an ordinary language model, which knows no ARC format."""
    base = base_of(folder)
    has_card = (folder / CARD).exists() or (base / CARD).exists()
    return not has_card and released_format(base) is None


def is_quantized(folder: Path) -> bool:
    return bool(read_json(base_of(folder) / "config.json").get("quantization_config"))


def fingerprint(folder: Path) -> str:
    base = base_of(folder)
    adapter = sorted(folder.glob(ADAPTER_FILES)) if base != folder else []
    return sampled_hash([*folder.glob(CARD), base / "config.json", *_weight_files(base), *adapter])


def identity_of(folder: Path) -> str:
    """Return the text by which a run recognises its weights."""
    return f"weights with hash {fingerprint(folder)}"


def _weight_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.safetensors") if not path.match(ADAPTER_FILES))


def _checked_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such model folder")
    _check_downloaded(folder)
    path = folder / "config.json"
    if not path.exists():
        raise InputError(f"{folder}: no config.json, so not a model folder{_models_below(folder)}")
    config = read_json(path)
    check_config(config, path)
    return dict(config)


def _check_downloaded(folder: Path) -> None:
    for link in (*folder.glob("*.json"), *folder.glob("*.safetensors")):
        if not link.exists():
            raise InputError(f"{link}: a link to {link.readlink()}, which is missing")
    for file in _matching(folder, *_NEEDED):
        is_small = file.is_file() and file.stat().st_size < 1024
        if is_small and file.read_bytes().startswith(b"version https://git-lfs"):
            raise InputError(f"{file}: a Git LFS pointer, not the file; run `git lfs pull`")


def _models_below(folder: Path) -> str:
    """Point to a model inside, such as a trainer's last checkpoint-N."""
    patterns = ("*/config.json", f"*/{ADAPTER_CONFIG}", "snapshots/*/config.json")
    inside = {str(file.parent) for pattern in patterns for file in folder.glob(pattern)}
    if not inside:
        return ""
    last = max(inside, key=lambda name: (len(name), name))
    return (
        f"; give one of the {len(inside)} in it, such as {last}"
        if inside - {last}
        else f"; give {last}"
    )
