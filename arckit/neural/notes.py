"""The notes in a checkpoint's header, which can be read without torch."""

import json
from collections.abc import Mapping
from typing import Any

VERSION = 1
_KEY = "arckit"


def to_metadata(**notes: Any) -> dict[str, str]:
    return {_KEY: json.dumps({"format_version": VERSION, **notes})}


def from_metadata(metadata: Mapping[str, str] | None) -> dict[str, Any]:
    return dict(json.loads((metadata or {}).get(_KEY, "{}")))
