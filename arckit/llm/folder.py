"""A model folder: Hugging Face's files, plus `arckit.json` with the format and the provenance.

Nothing here imports torch, so a run can refuse a folder before it starts any worker.
"""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from arckit.errors import InputError
from arckit.files import PathLike, read_json, read_versioned, write_json
from arckit.llm.format import Format
from arckit.llm.released import released_format
from arckit.settings import describe

STARTER = Path(__file__).with_name("starter")
CARD = "arckit.json"
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_VERSION = 1
_SAMPLE = 2**14  # bytes


@dataclass(frozen=True)
class Card:
    format: Format
    base: str | None = None  # the pretrained model that this one was cut from
    trained_on: tuple[dict[str, Any], ...] = ()  # one entry for each pre-training

    def save(self, folder: Path) -> None:
        write_json(folder / CARD, {"format_version": _VERSION, **asdict(self)}, indent=1)


def find_model(model: PathLike) -> Path:
    return STARTER if model == "starter" else Path(model).expanduser()


def read_card(folder: Path) -> Card:
    """The folder's card, after checking that the other files fit it."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such model folder")
    if (folder / CARD).exists():
        try:
            card = TypeAdapter(Card).validate_python(read_versioned(folder / CARD, _VERSION))
        except ValidationError as error:
            raise InputError(f"{folder / CARD}: {describe(error)}") from None
    elif format := released_format(folder):
        card = Card(format)
    else:
        raise InputError(
            f"{folder}: no {CARD}, so not an arckit model; "
            "notebooks/pretrain makes one from a Hugging Face model"
        )
    _check_config(folder / "config.json", len(card.format.vocabulary))
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{folder}: no weights (*.safetensors)")
    return card


def fingerprint(folder: Path) -> str:
    """Tells models apart without reading gigabytes: samples from all over the weights."""
    digest = hashlib.sha256()
    for path in [*folder.glob(CARD), folder / "config.json", *sorted(folder.glob("*.safetensors"))]:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // 256, _SAMPLE)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:16]


def _check_config(path: Path, tokens: int) -> None:
    config = read_json(path)
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind not in ARCHITECTURES:
        raise InputError(f"{path}: model_type is {kind}; we run {', '.join(ARCHITECTURES)}")
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        raise InputError(f"{path}: sliding_window is set, which our decoder does not implement")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (scaling := rope.get("rope_type", rope.get("type"))) in ("dynamic", "longrope"):
        raise InputError(f"{path}: rope_type is {scaling}, which our decoder does not implement")
    if (size := config.get("vocab_size")) != tokens:
        raise InputError(f"{path}: vocab_size is {size}, but {CARD} lists {tokens} tokens")
