"""Chat messages are a task if the user's are input grids, and the assistant's their outputs."""

import json
import re
from itertools import cycle
from typing import Any

_SIDES = {"user": "input", "human": "input", "assistant": "output", "gpt": "output"}
_DIGITS = re.compile(r"\d[\d,\s]*", re.ASCII)
_NESTED_LIST = re.compile(r"\[[\d,\s\[\]]*\]", re.ASCII)


def read_pairs(messages: list[Any]) -> list[dict[str, Any]] | None:
    """Return None unless the two take turns, and each says a grid and nothing else."""
    if not all(isinstance(message, dict) for message in messages):
        return None
    turns = [message for message in messages if _role(message) != "system"]
    pairs: list[dict[str, Any]] = []
    for message, side in zip(turns, cycle(["input", "output"])):
        grid = _read_grid(_text(message))
        if grid is None or _SIDES.get(_role(message)) != side:
            return None
        if side == "input":
            pairs.append({})
        pairs[-1][side] = grid
    return pairs


def _role(message: dict[str, Any]) -> str:
    return str(message.get("role", message.get("from"))).strip().lower()


def _text(message: dict[str, Any]) -> str:
    match message.get("content", message.get("value")):
        case str(text) | [{"text": str(text)}]:
            return text.strip()
    return ""


def _read_grid(text: str) -> Any:
    """A grid is a line of digits for each row, with or without separators, or a list in JSON."""
    if _DIGITS.fullmatch(text):
        has_separators = re.search(r"\d[, \t]+\d", text)
        cell = r"\d+" if has_separators else r"\d"
        return [re.findall(cell, line) for line in text.splitlines()]
    try:
        return json.loads(text) if _NESTED_LIST.fullmatch(text) else None
    except ValueError:
        return None
