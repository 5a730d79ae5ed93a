"""JSON is read with clear errors, files are replaced atomically, and ours carry a version."""

import hashlib
import json
import logging
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import ValidationError
from safetensors import safe_open

from arckit.support.errors import InputError, NewerFormat
from arckit.support.seeds import stable_hash
from arckit.support.settings import adapter_of, describe

PathLike = str | os.PathLike[str]
T = TypeVar("T")

_SAMPLE = 2**14  # bytes
_SLOW_TO_HASH = 2**26  # bytes
_DEVICE = re.compile(r"(?i)con|prn|aux|nul|com\d|lpt\d")  # on Windows, whatever the suffix
_READER_PAUSES = (0.01, 0.1, 0.4, 1.5)  # seconds
_NOT_JSON = {
    r"\s*+$": "the file is empty",
    r"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    r"\s*+<": "a web page (HTML), not JSON; download the raw file",
}


def read_json(path: Path) -> Any:
    try:
        return parse_json(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def parse_json(text: str | bytes, place: str, is_line: bool = False) -> Any:
    def without_duplicates(items: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(items)
        if len(mapping) < len(items):
            [(key, _)] = Counter(key for key, _ in items).most_common(1)
            is_task = isinstance(mapping[key], dict) and "train" in mapping[key]
            kind = "task" if is_task else "the key"
            raise InputError(f"{place}: {kind} {key} appears more than once")
        return mapping

    try:
        return json.loads(text, object_pairs_hook=without_duplicates)
    except json.JSONDecodeError as error:
        for opening, cause in _NOT_JSON.items():
            if re.match(opening, error.doc):
                raise InputError(f"{place}: {cause}") from None
        where = ("" if is_line else f": line {error.lineno}") + f", column {error.colno}"
        cause = "it is cut off" if error.pos >= len(error.doc.rstrip()) else error.msg
        raise InputError(f"{place}{where}: not valid JSON ({cause})") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not valid JSON ({error})") from None


def sampled_hash(paths: Iterable[Path]) -> str:
    """Tell models apart without reading gigabytes, by samples from all over their files."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // 256, _SAMPLE)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:16]


def content_hash(path: Path) -> str:
    """Hash a file, or all the files in a folder with their names."""
    if path.is_dir():
        hashes = {file.relative_to(path).as_posix(): content_hash(file) for file in files_in(path)}
        return stable_hash(hashes)
    status = path.stat()
    if status.st_size < _SLOW_TO_HASH:
        return _file_hash(path)
    # Weights take long to read, so their hash is remembered for as long as the file is untouched.
    state = stable_hash(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    memo = cache_folder() / "file-hashes" / f"{state}.json"
    with suppress(InputError):  # it is not there, or damaged
        return str(read_json(memo))
    digest = _file_hash(path)
    with suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        write_json(memo, digest)
    return digest


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder in order, apart from hidden ones, caches and runs."""
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if is_incidental(path.name) or (path / "run.json").exists():
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from files_in(path)


def is_incidental(name: str) -> bool:
    """Editors, file managers and Python leave such files anywhere."""
    return name.startswith(".") or name in ("__pycache__", "Thumbs.db", "desktop.ini")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "arckit")
    return Path(os.environ.get("ARCKIT_CACHE") or default).expanduser()


def safe_name(text: str) -> str:
    """Make the user's text part of a file name. Different texts may give the same name."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]
    is_unix = hasattr(os, "fork")
    return f"{name}_" if _DEVICE.fullmatch(name) and not is_unix else name


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. Readers of `path` see the old file or all of the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.touch()
        mode = partial.stat().st_mode  # by the umask; safetensors would leave it at 0600
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # some file systems have no modes
            partial.chmod(mode)
        _replace(partial, path)
    finally:
        discard(partial)


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while a reader, such as a virus scanner, has either file open."""
    for pause in _READER_PAUSES:
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(pause)
    new.replace(old)


def discard(path: Path) -> None:
    """Delete a file if that is possible. One that is left behind does no harm."""
    with suppress(OSError):
        path.unlink()


def write_json(path: Path, data: object, indent: int | None = None) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(data, indent=indent) + "\n", "utf-8", newline="\n")


def write_versioned(path: Path, data: Any, indent: int | None = None, version: int = 1) -> None:
    """Write a dictionary or a dataclass. A format that changes passes its new `version`."""
    fields = adapter_of(type(data)).dump_python(data, mode="json")
    write_json(path, {"format_version": version, **fields}, indent)


def try_to_write(path: Path, data: Any) -> None:
    """Call `write_versioned` where a full disk is no reason to stop the work."""
    try:
        write_versioned(path, data)
    except OSError as error:
        logging.getLogger(__name__).warning("%s: not saved (%s)", path, error.strerror)


def read_versioned(path: Path, version: int = 1) -> dict[str, Any]:
    return check_version(path, read_json(path), version)


def read_as(kind: type[T], path: Path, version: int = 1) -> T:
    """Read what `write_versioned` wrote of a dataclass."""
    try:
        return cast(T, adapter_of(kind).validate_python(read_versioned(path, version)))
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}") from None


def read_notes(path: Path) -> dict[str, Any]:
    """Read the JSON in the header of one of our checkpoints, which takes no torch."""
    with safe_open(path, "np") as file:
        return check_version(path, json.loads((file.metadata() or {}).get("arckit", "{}")), 1)


def notes_header(**notes: Any) -> dict[str, str]:
    return {"arckit": json.dumps({"format_version": 1, **notes})}


def check_version(path: Path, data: Any, known: int) -> dict[str, Any]:
    found = data.get("format_version") if isinstance(data, dict) else None
    if found is None:
        raise InputError(f"{path}: no format_version, so arckit did not write this file")
    if found != known:
        raise NewerFormat(f"{path}: format_version is {found}, this arckit reads {known}; upgrade")
    return dict(data)
