"""The format of the ARChitects' released checkpoints, recognised from their tokenizer files."""

from pathlib import Path
from typing import Any

from arckit.files import read_json
from arckit.llm.format import BOS, EOS, PAD, Format

_MOST_TOKENS = 128  # they have 77 to 82; an ordinary model has tens of thousands


def released_format(folder: Path) -> Format | None:
    """As plain JSON: loaded through transformers, these tokenizers can lose their newline."""
    if not (folder / "tokenizer.json").exists():
        return None
    try:
        config = read_json(folder / "config.json")
        if config["vocab_size"] > _MOST_TOKENS:
            return None
        return Format(output_marker="+/-=O", vocabulary=_vocabulary(folder, config))
    except (LookupError, TypeError, ValueError):
        return None


def _vocabulary(folder: Path, config: dict[str, Any]) -> tuple[str, ...]:
    tokenizer, names = read_json(folder / "tokenizer.json"), folder / "tokenizer_config.json"
    ids = dict(tokenizer["model"]["vocab"])
    ids |= {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
    tokens = {index: "\n" if token == "Ċ" else token for token, index in ids.items()}
    roles = read_json(names) if names.exists() else {}
    for role, ours in (("pad_token", PAD), ("bos_token", BOS), ("eos_token", EOS)):
        name = roles.get(role)
        theirs = name["content"] if isinstance(name, dict) else name
        tokens[ids.get(theirs, config.get(f"{role}_id"))] = ours
    return tuple(tokens.get(index, f"<unused {index}>") for index in range(config["vocab_size"]))
