"""Tables keep a task as JSON text, in columns or as a chat. Here it gets its usual form back.

What has none of these forms stays as it is, for `parse` to judge.
"""

import re
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from arckit.support.errors import InputError
from arckit.support.files import parse_json
from arckit.tasks import parse
from arckit.tasks.archives import optional_reader

_FLAT_COLUMN = re.compile(r"(train|test)[_.](input|output)s?")


def as_plain(data: Any, place: str) -> Any:
    if parse.is_json_text(data):
        return _from_text(data, place)
    if parse.is_chat(data):
        read_pairs = optional_reader("arckit.tasks.conversations:read_pairs", place)
        return read_pairs(data) or data
    if isinstance(data, list) and data and isinstance(data[0], dict | str):
        return [as_plain(item, place) for item in data]
    if not isinstance(data, dict):
        return data
    fields = _flat_parts(data) | {key: as_plain(value, place) for key, value in data.items()}
    return fields | {key: _as_pairs(fields[key]) for key in parse.PART_KEYS if key in fields}


def _from_text(text: str, place: str) -> Any:
    """Decode JSON text only if it holds a task or a chat."""
    decoded = _decoded(text)
    if decoded is text:
        return text
    plain = as_plain(decoded, place)
    return plain if parse.holds_task(plain) or parse.is_chat(plain) else text


def _flat_parts(row: dict[str, Any]) -> dict[str, Any]:
    """Gather columns such as `train_inputs` and `train_outputs` under `train`."""
    parts: dict[str, Any] = {}
    for name, value in row.items():
        column = _FLAT_COLUMN.fullmatch(str(name))
        if column:
            part, side = column.groups()
            parts.setdefault(part, {})[side] = value
    return {key: sides for key, sides in parts.items() if parse.depth(_decoded(sides.get("input")))}


def _as_pairs(part: Any) -> Any:
    """A part is a list of pairs, a single pair, or a list of inputs beside one of outputs."""
    part = _decoded_pair(part)
    if isinstance(part, list):
        return list(map(_decoded_pair, part))
    inputs = part.get("input") if isinstance(part, dict) else None
    if not isinstance(inputs, list):
        return part
    inputs = list(map(_decoded, inputs))
    if parse.depth(inputs) == 2:  # it is a single pair
        return [part]
    outputs = part.get("output") or []
    if not isinstance(outputs, list):
        outputs = [outputs]
    pairs = zip_longest(inputs, map(_decoded, outputs))
    return [{"input": given, "output": wanted} for given, wanted in pairs]


def _decoded_pair(pair: Any) -> Any:
    pair = _decoded(pair)
    if not isinstance(pair, dict):
        return pair
    return pair | {side: _decoded(pair[side]) for side in ("input", "output") if side in pair}


def _decoded(value: Any) -> Any:
    if parse.is_json_text(value):
        with suppress(InputError):
            return parse_json(value, "")
    return value
