"""The JSON files under a path, be it a file, a folder or a zip archive, which is read in place."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from arckit.support.errors import InputError, warn
from arckit.support.files import parse_json

MAX_DOCUMENT = 2**28  # bytes of one JSON file, or characters of one line of JSON Lines
MAX_ARCHIVE = 2**33  # bytes of JSON, unpacked
_LINES = (".jsonl", ".ndjson")
_PACKED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SIGNS = {b"\x1f\x8b": ".gz", b"BZh": ".bz2", b"\xfd7zX": ".xz", b"PAR1": ".parquet", b"PK": ".zip"}
_TABLES = {".parquet": "Parquet", ".csv": "CSV", ".tsv": "CSV", ".arrow": "Arrow"}
_OF_A_RUN = ("run.json", "report.json", "candidates", "checkpoints", "nodes", "stages")
_UNREADABLE = (OSError, EOFError, RuntimeError, ValueError)
_BAD_ARCHIVE = (*_UNREADABLE, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class File:
    name: PurePosixPath  # within its folder or archive
    place: str
    size: int
    open: Callable[[], IO[bytes]]

    def has_lines(self) -> bool:
        """Exports write JSON Lines under the name .json, and indented JSON under .jsonl."""
        with suppress(InputError):
            lines = self.lines()
            (_, first), (_, second) = next(lines, (0, "")), next(lines, (0, ""))
            if self.name.suffix.lower() in _LINES:
                return first not in ("", "[", "{")
            return second.startswith("{") and isinstance(parse_json(first, self.place), dict)
        return False

    def read(self) -> Any:
        with self._opened() as stream:
            text = b"" if self.size > MAX_DOCUMENT else stream.read(self.size + 1)
            if len(text) > self.size:  # it is compressed, or a run has just replaced it
                text += stream.read(MAX_DOCUMENT)
        if max(self.size, len(text)) > MAX_DOCUMENT:
            raise _too_large(self.place, MAX_DOCUMENT, "use JSON Lines or several files")
        return parse_json(text, self.place)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers."""
        with self._opened() as stream:
            encoding = json.detect_encoding(stream.read(4))
            stream.seek(0)
            text = io.TextIOWrapper(stream, encoding, "replace")  # a stray byte spoils one line
            for number, line in enumerate(iter(partial(text.readline, MAX_DOCUMENT), ""), 1):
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
        except _BAD_ARCHIVE as error:
            raise InputError(f"{self.place}: cannot be read ({_cause(error)})") from None


@contextmanager
def files_in(path: Path) -> Iterator[tuple[list[File], bool]]:
    """Yields the files, and whether `path` is a collection of them."""
    with ExitStack() as stack:
        try:
            if path.is_dir():
                names = _json_among(path, sorted(_walk(path)))
                found = [on_disk(path / name, name) for name in names], True
            elif (kind := _kind(path)) in _TABLES:
                raise _a_table(path, kind)
            elif kind == ".zip":
                found = _members(path, stack.enter_context(zipfile.ZipFile(path))), True
            else:
                found = [on_disk(path, Path(path.name), kind)], False
        except OSError as error:
            raise InputError(f"{error.filename or path}: {_cause(error)}") from None
        except _BAD_ARCHIVE as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{path}: the zip archive is incomplete or damaged") from None
        yield found


def on_disk(path: Path, name: Path, kind: str = "") -> File:
    size = path.stat().st_size if path.exists() else 0
    opener = partial(_PACKED.get(kind or path.suffix.lower(), open), path, "rb")
    return File(_unpacked(name), str(path), size, opener)


def _walk(top: Path) -> Iterator[Path]:
    """Follows links, but enters no folder twice, and passes over what our own runs wrote."""
    seen = set()
    for folder, below, files in os.walk(top, followlinks=True):
        seen.add(os.path.realpath(folder))
        within = Path(folder).relative_to(top)
        is_a_run = "submission.json" in files and not {"run.json", "report.json"}.isdisjoint(files)
        ours = {*below, *files} if is_a_run and within.parts else _OF_A_RUN if is_a_run else ()
        fresh = (name for name in below if os.path.realpath(Path(folder, name)) not in seen)
        below[:] = sorted(name for name in fresh if not name.startswith(".") and name not in ours)
        yield from (within / name for name in files if name not in ours)


def _kind(path: Path) -> str:
    """By its first bytes, as a download may have any name. A table of text has only its suffix."""
    with path.open("rb") as file:
        start = file.read(64)
    is_table = path.suffix.lower() in _TABLES and not re.match(rb"[^\w\"]*[\[{]", start)
    named = path.suffix.lower() if is_table else ".json"
    if ".tar" in path.suffixes or path.suffix == ".tgz":
        raise InputError(f"{path}: this file is a tar archive; unpack it")
    return next((kind for sign, kind in _SIGNS.items() if start.startswith(sign)), named)


def _members(path: Path, archive: zipfile.ZipFile) -> list[File]:
    members = {Path(m.filename.replace("\\", "/")): m for m in archive.infolist() if not m.is_dir()}

    def member(name: Path) -> File:
        own, unpack = members[name], _PACKED.get(name.suffix.lower(), lambda stream: stream)
        return File(
            _unpacked(name), f"{path}/{name}", own.file_size, lambda: unpack(archive.open(own))
        )

    files = list(map(member, _json_among(path, sorted(members))))
    if sum(file.size for file in files) > MAX_ARCHIVE:
        raise _too_large(str(path), MAX_ARCHIVE, "unpack the part that you need")
    return files


def _json_among(top: Path, names: list[Path]) -> list[Path]:
    """Tables are refused by name, unless there is more JSON beside them than their metadata."""

    def is_hidden(name: Path) -> bool:
        return any(
            part.startswith(".") or part == "__MACOSX" for part in name.parts if part != ".."
        )

    shown = [name for name in names if not is_hidden(name)]
    found = [name for name in shown if _unpacked(name).suffix.lower() in (".json", *_LINES)]
    tables = [name for name in shown if name.suffix.lower() in _TABLES]
    if tables and all(re.search("info|meta|state|dataset_dict", name.stem) for name in found):
        raise _a_table(top / tables[0], tables[0].suffix.lower())
    warn(str(_a_table(top / x, ".parquet")) for x in tables[:1] if x.suffix == ".parquet")
    return found


def _unpacked(name: Path) -> PurePosixPath:
    return PurePosixPath(name.with_suffix("") if name.suffix.lower() in _PACKED else name)


def _a_table(path: Path, kind: str) -> InputError:
    return InputError(f"{path}: this file is {_TABLES[kind]}; export it as JSON Lines")


def _too_large(place: str, limit: int, advice: str) -> InputError:
    return InputError(f"{place}: too large, over the limit of {limit >> 20} MiB unpacked; {advice}")


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
