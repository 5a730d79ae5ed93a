"""JSON in with clear errors, and files out atomically."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from arckit.errors import InputError

PathLike = str | os.PathLike[str]


def read_json(path: Path) -> Any:
    def without_duplicates(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(items)) < len(items):
            [(key, _)] = Counter(key for key, _ in items).most_common(1)
            raise InputError(f"{path}: the key {key} appears more than once")
        return mapping

    try:
        data = path.read_bytes()
        if not data.strip():
            raise InputError(f"{path}: the file is empty")
        return json.loads(data, object_pairs_hook=without_duplicates)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{path}: {place}: not valid JSON ({error.msg})") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error})") from None


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Read one of our own files, unless its format is not the one we know."""
    data = read_json(path)
    check_version(path, data.get("format_version") if isinstance(data, dict) else None, version)
    return dict(data)


def check_version(path: Path, found: object, known: int) -> None:
    if found is None:
        raise InputError(f"{path}: no format_version, so arckit did not write this file")
    if found != known:
        raise InputError(f"{path}: format_version is {found}, this arckit reads {known}; upgrade")


def safe_name(text: str) -> str:
    """The user's text as part of a file name. Different texts may give the same name."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. Readers of `path` see the old file or all of the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: object, indent: int | None = None) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(data, indent=indent) + "\n")
