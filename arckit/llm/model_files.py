"""Finding a model's folder and reading what it holds, without torch.

A folder has Hugging Face's files, and our card `arckit.json` with the format and the training
data. The public ARC checkpoints have no card, so we recognise their formats from their files.
The folder of a peft adapter holds little else, and names its base model.
"""

import os
import re
import string
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arckit.config import FormatConfig
from arckit.format import BOS, EOS, PAD, VOCABULARY, Format
from arckit.support.adapters import ADAPTER_FILES
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_as, read_json, sampled_hash, write_versioned
from arckit.support.settings import binding

CARD = "arckit.json"
ADAPTER_CONFIG = "adapter_config.json"
BASE = "base"  # `model.save` puts an adapter's base model into this subfolder
STARTER = Path(__file__).with_name("starter")
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
SPECIAL_TOKENS = {"pad_token": PAD, "bos_token": BOS, "eos_token": EOS}
NVARC = Format(
    pre_prompt="", vocabulary=(*string.digits, "\n", "user", "assistant", PAD, BOS, EOS), chat=True
)
_ROPES = ("default", "linear", "llama3", "yarn")  # those that do not depend on the length
_MOST_TOKENS = 128  # ARC checkpoints have up to 82, and an ordinary model has tens of thousands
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
    for file in _matching(folder, *_PICKLES):
        advice = "if you trust it, open the folder with transformers or peft, and save it again"
        return InputError(f"{file}: pickled weights, which arckit never opens; {advice}")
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
    format = _released_format(folder)
    if format:
        return Card(format, trained_on=({"public": _released_data(folder, format)},))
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
    return not has_card and _released_format(base) is None


def is_quantized(folder: Path) -> bool:
    return bool(read_json(base_of(folder) / "config.json").get("quantization_config"))


def fingerprint(folder: Path) -> str:
    base = base_of(folder)
    adapter = sorted(folder.glob(ADAPTER_FILES)) if base != folder else []
    return sampled_hash([*folder.glob(CARD), base / "config.json", *_weight_files(base), *adapter])


def identity_of(folder: Path) -> str:
    """A run resumes only with the same."""
    return f"weights with hash {fingerprint(folder)}"


def _weight_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.safetensors") if not path.match(ADAPTER_FILES))


def check_weights(folder: Path, loading_info: dict[str, Any]) -> None:
    """Refuse missing weights, which transformers would fill with random numbers."""
    misfits = [*loading_info["missing_keys"], *loading_info["unexpected_keys"]]
    misfits += [name for name, *_ in loading_info["mismatched_keys"]]
    if misfits:
        raise InputError(f"{folder}: the weights do not fit config.json, first at {min(misfits)}")


def _checked_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such model folder")
    _check_downloaded(folder)
    path = folder / "config.json"
    if not path.exists():
        raise InputError(f"{folder}: no config.json, so not a model folder{_models_below(folder)}")
    config = read_json(path)
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind not in ARCHITECTURES:
        raise InputError(f"{path}: model_type is {kind}; we run {', '.join(ARCHITECTURES)}")
    try:
        setting = _unimplemented_setting(config)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path}: a setting has the wrong type ({error})") from None
    if setting:
        raise InputError(f"{path}: {setting}, which our decoder does not implement")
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


def _unimplemented_setting(config: dict[str, Any]) -> str | None:
    window = config.get("sliding_window", 4096)  # transformers' default
    slides = config["model_type"] == "mistral" or config.get("use_sliding_window")
    if slides and window and window < config.get("max_position_embeddings", window + 1):
        return f"sliding_window is {window}"
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    scaling = rope.get("rope_type", rope.get("type", "default"))
    if scaling not in _ROPES:
        return f"rope_type is {scaling}"
    share = (config | rope).get("partial_rotary_factor")
    if share not in (None, 1):
        return f"partial_rotary_factor is {share}"
    quantization = config.get("quantization_config")
    if quantization and not quantization.get("load_in_4bit"):
        return f"quantization_config is {quantization.get('quant_method')} without load_in_4bit"
    return None


def _released_format(folder: Path) -> Format | None:
    """Read the tokenizer as plain JSON, because through transformers it can lose its newline."""
    try:
        config = read_json(folder / "config.json")
        if config["vocab_size"] > _MOST_TOKENS:
            return None
        tokenizer = read_json(folder / "tokenizer.json")
        added = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
        ids = dict(tokenizer["model"]["vocab"]) | added
        if config["vocab_size"] == len(NVARC.vocabulary):
            return NVARC if all(ids[digit] == int(digit) for digit in string.digits) else None
        return Format(output_marker="+/-=O", vocabulary=_vocabulary(ids, folder, config))
    except (LookupError, TypeError, ValueError):
        return None


def _released_data(folder: Path, format: Format) -> list[str]:
    """Name the public sets that it has seen. Unless its name rules one out, we assume the most."""
    if format.chat:
        return ["arc-agi-2:training"]
    if "architects-rearc" in str(folder.absolute()).lower():
        return ["arc-agi-1:training"]
    return ["arc-agi-1:training", "arc-agi-1:evaluation"]


def _vocabulary(ids: dict[Any, Any], folder: Path, config: dict[str, Any]) -> tuple[str, ...]:
    tokens = {index: "\n" if token == "Ċ" else token for token, index in ids.items()}
    path = folder / "tokenizer_config.json"
    roles = read_json(path) if path.exists() else {}
    for role, ours in SPECIAL_TOKENS.items():
        name = roles.get(role)
        theirs = name["content"] if isinstance(name, dict) else name
        tokens[ids.get(theirs, config.get(f"{role}_id"))] = ours
    return tuple(tokens.get(index, f"<unused {index}>") for index in range(config["vocab_size"]))
