"""Find and read the files of tasks in a folder or a zip archive, which is never unpacked."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from typing import IO, Any

from arckit.support.errors import InputError
from arckit.support.files import parse_json

MAX_DOCUMENT = 2**28  # bytes of one JSON file, or characters of one line of JSON Lines
MAX_ARCHIVE = 2**33  # bytes of JSON, unpacked
_JSON_LINES = (".jsonl", ".ndjson")
ROW_SUFFIXES = (*_JSON_LINES, ".parquet")
_PARQUET = b"PAR1"
_PACKED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_MAGIC = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zX": ".xz", b"PK": ".zip"}
_TABLES = {".csv": "CSV", ".tsv": "CSV", ".arrow": "Arrow"}
_RUN_FILES = ("run.json", "report.json", "candidates", "checkpoints", "nodes", "stages")
_DAMAGED = (EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass
class File:
    name: PurePosixPath  # within its folder or archive, without a suffix such as .gz
    place: str  # for messages
    size: int
    open: Callable[[], IO[bytes]]
    solutions: "File | None" = None

    def has_rows(self) -> bool:
        """Look inside, as exports write JSON Lines as .json, and indented JSON as .jsonl."""
        if self._is_parquet():
            return True
        lines = (line for _, line in self._lines())
        try:
            first = next(lines, "")
            second = next(lines, "")
            if self.name.suffix.lower() in _JSON_LINES:
                return first not in ("", "[", "{")
            return second.startswith("{") and isinstance(parse_json(first, self.place), dict)
        except InputError:
            return False

    def read(self) -> Any:
        with self._opened() as stream:
            text = b"" if self.size > MAX_DOCUMENT else stream.read(self.size + 1)
            if len(text) > self.size:  # it is compressed, or a run has just replaced it
                text += stream.read(MAX_DOCUMENT)
        if max(self.size, len(text)) > MAX_DOCUMENT:
            raise _too_large(self.place, MAX_DOCUMENT, "use JSON Lines or several files")
        if text.startswith(_PARQUET):
            raise InputError(f"{self.place}: this file is Parquet, which only tasks may be")
        return parse_json(text, self.place)

    def rows(self) -> Iterator[tuple[str, Any]]:
        """Yield each row after its place. A line comes as text, which may be faulty."""
        if not self._is_parquet():
            for number, line in self._lines():
                yield f"{self.place}: line {number}", line
            return
        read_rows = optional_reader("arckit.tasks.parquet:read_rows", self.place)
        with self._opened() as stream:
            for number, row in enumerate(read_rows(stream, self.place), 1):
                yield f"{self.place}: row {number}", row

    def _is_parquet(self) -> bool:
        with self._opened() as stream:
            return stream.read(len(_PARQUET)) == _PARQUET

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not blank, with their numbers."""
        with self._opened() as stream:
            encoding = json.detect_encoding(stream.read(4))
            stream.seek(0)
            text = io.TextIOWrapper(stream, encoding, "replace")  # a stray byte spoils one line
            read_line = partial(text.readline, MAX_DOCUMENT)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) == MAX_DOCUMENT:
                    raise _too_large(f"{self.place}: line {number}", MAX_DOCUMENT, "divide it")
                if not line.isspace():
                    yield number, line.rstrip()

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self.open() as stream:
                yield stream
        except InputError:
            raise
        except (OSError, *_DAMAGED) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{self.place}: cannot be read ({cause})") from None


def optional_reader(name: str, place: str) -> Any:
    """Import a reader that a Kaggle kernel carries only if its notebook imports it."""
    try:
        return resolve_name(name)
    except ImportError:
        advice = f"add `import {name.partition(':')[0]}` to the notebook, and build it again"
        raise InputError(f"{place}: this kernel lacks the file's reader; {advice}") from None


def on_disk(path: Path, name: PurePosixPath | None = None, kind: str = "") -> File:
    size = path.stat().st_size if path.exists() else 0
    opener = _PACKED.get(kind or path.suffix.lower(), open)
    name = _unpacked(name or PurePosixPath(path.name))
    return File(name, str(path), size, partial(opener, path, "rb"))


def find_files(path: Path, stack: ExitStack) -> File | list[File]:
    """Return the one file, or those of a folder or archive, which `stack` keeps open."""
    try:
        if path.is_dir():
            return [on_disk(path / name, name) for name in _readable(path, _walk(path))]
        kind = _kind(path)
        if kind in _TABLES:
            raise _table_error(path, kind)
        if kind == ".zip":
            return _members(path, stack.enter_context(zipfile.ZipFile(path)))
        return on_disk(path, kind=kind)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from None
    except _DAMAGED:
        raise InputError(f"{path}: the zip archive is incomplete or damaged") from None


def _walk(top: Path) -> Iterator[PurePosixPath]:
    """Follow links, but enter no folder twice, and pass over what our own runs wrote."""
    seen = set()
    for folder, below, files in os.walk(top, followlinks=True):
        seen.add(os.path.realpath(folder))
        within = PurePosixPath(*Path(folder).relative_to(top).parts)
        skipped = {name for name in below if name.startswith(".")}
        skipped |= {name for name in below if os.path.realpath(Path(folder, name)) in seen}
        if "submission.json" in files and ("run.json" in files or "report.json" in files):
            skipped.update(below + files if within.parts else _RUN_FILES)
        below[:] = sorted(set(below) - skipped)
        yield from (within / name for name in files if name not in skipped)


def _kind(path: Path) -> str:
    """Go by the first bytes, as a download may have any name. CSV has only its suffix."""
    with path.open("rb") as file:
        start = file.read(64)
    if ".tar" in path.suffixes or path.suffix == ".tgz":
        raise InputError(f"{path}: this file is a tar archive; unpack it")
    for magic, kind in _MAGIC.items():
        if start.startswith(magic):
            return kind
    looks_like_json = re.match(rb"[^\w\"]*[\[{]", start)
    suffix = path.suffix.lower()
    return suffix if suffix in _TABLES and not looks_like_json else ".json"


def _members(path: Path, archive: zipfile.ZipFile) -> list[File]:
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    by_name = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in entries}

    def open_member(name: PurePosixPath) -> Any:
        stream = archive.open(by_name[name])
        unpack = _PACKED.get(name.suffix.lower())
        return unpack(stream) if unpack else stream

    files = [
        File(_unpacked(name), f"{path}/{name}", by_name[name].file_size, partial(open_member, name))
        for name in _readable(path, by_name)
    ]
    if sum(file.size for file in files) > MAX_ARCHIVE:
        raise _too_large(str(path), MAX_ARCHIVE, "unpack the part that you need")
    return files


def _readable(top: Path, names: Iterable[PurePosixPath]) -> list[PurePosixPath]:
    """Keep JSON and Parquet. Refuse other tables if only their metadata lies beside them."""
    names = [name for name in sorted(names) if not any(map(_is_hidden, name.parts))]
    found = [name for name in names if _unpacked(name).suffix.lower() in (".json", *ROW_SUFFIXES)]
    tables = [name for name in names if name.suffix.lower() in _TABLES]
    if tables and all(re.search("info|meta|state|dataset_dict", name.stem) for name in found):
        raise _table_error(top / tables[0], tables[0].suffix.lower())
    return found


def _is_hidden(part: str) -> bool:
    return part == "__MACOSX" or (part.startswith(".") and part != "..")


def _unpacked(name: PurePosixPath) -> PurePosixPath:
    return name.with_suffix("") if name.suffix.lower() in _PACKED else name


def _table_error(path: Path, kind: str) -> InputError:
    return InputError(f"{path}: this file is {_TABLES[kind]}; export it as JSON Lines or Parquet")


def _too_large(place: str, limit: int, advice: str) -> InputError:
    return InputError(f"{place}: too large, over the limit of {limit >> 20} MiB unpacked; {advice}")
