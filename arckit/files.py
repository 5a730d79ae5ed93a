"""JSON in with clear errors, and files out atomically."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from arckit.errors import InputError, NewerFormat

PathLike = str | os.PathLike[str]

MAX_NESTING = 32
_SAMPLE = 2**14  # bytes
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_NOT_JSON = {
    r"\s*+$": "the file is empty",
    r"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    r"\s*+<": "a web page (HTML), not JSON; download the raw file",
}


def read_json(path: Path) -> Any:
    try:
        return parse_json(decode(path.read_bytes(), str(path)), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def decode(data: bytes, place: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise InputError(f"{place}: not valid JSON (neither UTF-8 nor UTF-16 text)") from None


def parse_json(text: str, place: str, is_line: bool = False) -> Any:
    def without_duplicates(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(items)) < len(items):
            [(key, _)] = Counter(key for key, _ in items).most_common(1)
            kind = (
                "task" if isinstance(mapping[key], dict) and "train" in mapping[key] else "the key"
            )
            raise InputError(f"{place}: {kind} {key} appears more than once")
        return mapping

    for opening, cause in _NOT_JSON.items():
        if re.match(opening, text):
            raise InputError(f"{place}: {cause}")
    if _nesting(text) > MAX_NESTING:
        raise InputError(f"{place}: nested more than {MAX_NESTING} levels deep")
    try:
        return json.loads(text, object_pairs_hook=without_duplicates)
    except json.JSONDecodeError as error:
        where = (
            f", column {error.colno}" if is_line else f": line {error.lineno}, column {error.colno}"
        )
        cause = "it is cut off" if error.pos >= len(text.rstrip()) else error.msg
        raise InputError(f"{place}{where}: not valid JSON ({cause})") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{place}: not valid JSON ({error})") from None


def _nesting(text: str) -> int:
    outside_strings = re.sub(r'"(?:[^"\\]++|\\.)*+"?', "", text).encode(errors="replace")
    steps = outside_strings.translate(_STEPS, _NOT_BRACKETS)
    return int(np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0))


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Read one of our own files, unless its format is not the one we know."""
    data = read_json(path)
    check_version(path, data.get("format_version") if isinstance(data, dict) else None, version)
    return dict(data)


def check_version(path: Path, found: object, known: int) -> None:
    if found is None:
        raise InputError(f"{path}: no format_version, so arckit did not write this file")
    if found != known:
        raise NewerFormat(f"{path}: format_version is {found}, this arckit reads {known}; upgrade")


def sampled_hash(paths: Iterable[Path]) -> str:
    """Tells models apart without reading gigabytes: samples from all over the files."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // 256, _SAMPLE)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:16]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "arckit")
    return Path(os.environ.get("ARCKIT_CACHE") or default).expanduser()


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
