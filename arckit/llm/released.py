"""The public ARC checkpoints have no card, so we recognise their formats from their files."""

import string
from pathlib import Path
from typing import Any

from arckit.format import BOS, EOS, PAD, Format
from arckit.support.files import read_json

SPECIAL_TOKENS = {"pad_token": PAD, "bos_token": BOS, "eos_token": EOS}
NVARC = Format(
    pre_prompt="", vocabulary=(*string.digits, "\n", "user", "assistant", PAD, BOS, EOS), chat=True
)
_MOST_TOKENS = 128  # ARC checkpoints have up to 82, and an ordinary model has tens of thousands


def released_format(folder: Path) -> Format | None:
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


def released_data(folder: Path, format: Format) -> list[str]:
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
