"""A model folder: Hugging Face's files, plus `arckit.json` with the format and the provenance.

Nothing here imports torch, so a run can refuse a folder before it starts any worker.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from arckit.errors import InputError
from arckit.files import read_json, read_versioned, sampled_hash, write_json
from arckit.llm.format import Format
from arckit.llm.released import released_data, released_format
from arckit.settings import describe

CARD = "arckit.json"
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_ROPES = ("default", "linear", "llama3", "yarn")  # those that do not depend on the length
_VERSION = 1


@dataclass(frozen=True)
class Card:
    format: Format
    base: str | None = None  # the pretrained model that this one was cut from
    trained_on: tuple[dict[str, Any], ...] = ()  # one entry for each pre-training

    def save(self, folder: Path) -> None:
        write_json(folder / CARD, {"format_version": _VERSION, **asdict(self)}, indent=1)


def read_card(folder: Path) -> Card:
    """The folder's card, or one made for it, after checking that we can run the model."""
    config = check_config(folder)
    if (folder / CARD).exists():
        try:
            card = TypeAdapter(Card).validate_python(read_versioned(folder / CARD, _VERSION))
        except ValidationError as error:
            raise InputError(f"{folder / CARD}: {describe(error)}") from None
        if (size := config.get("vocab_size")) != (tokens := len(card.format.vocabulary)):
            raise InputError(
                f"{folder / 'config.json'}: vocab_size is {size}, but {CARD} lists {tokens} tokens"
            )
    elif format := released_format(folder):
        card = Card(format, trained_on=({"public": released_data(folder, format)},))
    elif any(folder.glob("tokenizer*")):
        card = Card(Format())
    else:
        raise InputError(f"{folder}: neither {CARD} nor a tokenizer, so its tokens are unknown")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{folder}: no weights (*.safetensors)")
    return card


def is_base(folder: Path) -> bool:
    """An ordinary language model, which knows no ARC format."""
    return not (folder / CARD).exists() and released_format(folder) is None


def is_quantized(folder: Path) -> bool:
    return bool(read_json(folder / "config.json").get("quantization_config"))


def fingerprint(folder: Path) -> str:
    weights = sorted(folder.glob("*.safetensors"))
    return sampled_hash([*folder.glob(CARD), folder / "config.json", *weights])


def check_config(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such model folder")
    if not (path := folder / "config.json").exists():
        raise InputError(f"{folder}: no config.json, so not a model folder")
    config = read_json(path)
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind not in ARCHITECTURES:
        raise InputError(f"{path}: model_type is {kind}; we run {', '.join(ARCHITECTURES)}")
    try:
        setting = _unimplemented(config)
    except (AttributeError, TypeError) as error:
        raise InputError(f"{path}: a setting has the wrong type ({error})") from None
    if setting:
        raise InputError(f"{path}: {setting}, which our decoder does not implement")
    return dict(config)


def _unimplemented(config: dict[str, Any]) -> str | None:
    is_mistral = config["model_type"] == "mistral"
    window = config.get("sliding_window", 4096)  # transformers' default
    slides = is_mistral or config.get("use_sliding_window")
    if slides and window and window < config.get("max_position_embeddings", window + 1):
        return f"sliding_window is {window}"
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (scaling := rope.get("rope_type", rope.get("type", "default"))) not in _ROPES:
        return f"rope_type is {scaling}"
    if (share := (config | rope).get("partial_rotary_factor")) not in (None, 1):
        return f"partial_rotary_factor is {share}"
    if (stored := config.get("quantization_config")) and not stored.get("load_in_4bit"):
        return f"quantization_config is {stored.get('quant_method')} without load_in_4bit"
    return None
