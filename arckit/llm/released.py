"""The public checkpoints: their formats, recognised from their files, and their training data."""

import string
from pathlib import Path
from typing import Any

from arckit.files import read_json
from arckit.llm.format import BOS, EOS, PAD, Format

_MOST_TOKENS = 128  # they have 77 to 82; an ordinary model has tens of thousands
NVARC = Format(
    pre_prompt="", vocabulary=(*string.digits, "\n", "user", "assistant", PAD, BOS, EOS), chat=True
)


def released_format(folder: Path) -> Format | None:
    """As plain JSON: loaded through transformers, these tokenizers can lose their newline."""
    if not (folder / "tokenizer.json").exists():
        return None
    try:
        config = read_json(folder / "config.json")
        if config["vocab_size"] > _MOST_TOKENS:
            return None
        ids = _ids(folder)
        if config["vocab_size"] == len(NVARC.vocabulary):
            return NVARC if all(ids[digit] == int(digit) for digit in string.digits) else None
        return Format(output_marker="+/-=O", vocabulary=_vocabulary(ids, folder, config))
    except (LookupError, TypeError, ValueError):
        return None


def released_data(folder: Path, format: Format) -> list[str]:
    """The public sets that it has seen. Unless its name rules one out, we assume the most."""
    if format.chat:
        return ["arc-agi-2:training"]
    if "architects-rearc" in str(folder.absolute()).lower():
        return ["arc-agi-1:training"]
    return ["arc-agi-1:training", "arc-agi-1:evaluation"]


def _ids(folder: Path) -> dict[str, int]:
    tokenizer = read_json(folder / "tokenizer.json")
    added = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
    return dict(tokenizer["model"]["vocab"]) | added


def _vocabulary(ids: dict[Any, Any], folder: Path, config: dict[str, Any]) -> tuple[str, ...]:
    names = folder / "tokenizer_config.json"
    tokens = {index: "\n" if token == "Ċ" else token for token, index in ids.items()}
    roles = read_json(names) if names.exists() else {}
    for role, ours in (("pad_token", PAD), ("bos_token", BOS), ("eos_token", EOS)):
        name = roles.get(role)
        theirs = name["content"] if isinstance(name, dict) else name
        tokens[ids.get(theirs, config.get(f"{role}_id"))] = ours
    return tuple(tokens.get(index, f"<unused {index}>") for index in range(config["vocab_size"]))
