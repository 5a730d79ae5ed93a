"""The JSON files under a path, be it a file, a folder or a zip archive, which is read in place."""

import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from arckit.support.errors import InputError
from arckit.support.files import parse_json

MAX_DOCUMENT = 2**28  # bytes of one JSON file, or characters of one line of JSON Lines
MAX_ARCHIVE = 2**33  # bytes of JSON, unpacked
_LINES = (".jsonl", ".ndjson")
_OTHER_FORMATS = {b"\x1f\x8b": "gzip; unpack it", b"PAR1": "Parquet; export it as JSON Lines"}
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
        if self.size > MAX_DOCUMENT:
            raise _too_large(self.place, MAX_DOCUMENT, "use JSON Lines or several files")
        with self._opened() as stream:
            return parse_json(stream.read(self.size), self.place)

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
                found = [on_disk(path / name, name) for name in sorted(_walk(path))], True
            elif _is_archive(path):
                found = _members(path, stack.enter_context(zipfile.ZipFile(path))), True
            else:
                found = [on_disk(path, Path(path.name))], False
        except OSError as error:
            raise InputError(f"{error.filename or path}: {_cause(error)}") from None
        except _BAD_ARCHIVE as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{path}: the zip archive is incomplete or damaged") from None
        yield found


def on_disk(path: Path, name: Path) -> File:
    size = path.stat().st_size if path.exists() else 0
    return File(PurePosixPath(name.as_posix()), str(path), size, lambda: path.open("rb"))


def _walk(top: Path) -> Iterator[Path]:
    """Follows links, but enters no folder twice."""
    seen = set()
    for folder, below, files in os.walk(top, followlinks=True):
        seen.add(os.path.realpath(folder))
        fresh = (name for name in below if os.path.realpath(Path(folder, name)) not in seen)
        below[:] = sorted(name for name in fresh if not name.startswith("."))
        within = Path(folder).relative_to(top)
        yield from (within / name for name in files if _is_json(PurePosixPath(within, name)))


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4)
    for sign, advice in _OTHER_FORMATS.items():
        if start.startswith(sign):
            raise InputError(f"{path}: this file is {advice}")
    return start.startswith(b"PK")


def _members(path: Path, archive: zipfile.ZipFile) -> list[File]:
    files = [
        File(name, f"{path}/{name}", member.file_size, partial(archive.open, member))
        for member in archive.infolist()
        if _is_json(name := PurePosixPath(member.filename.replace("\\", "/")))
        and not member.is_dir()
    ]
    if sum(file.size for file in files) > MAX_ARCHIVE:
        raise _too_large(str(path), MAX_ARCHIVE, "unpack the part that you need")
    return sorted(files, key=lambda file: file.name)


def _is_json(name: PurePosixPath) -> bool:
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in name.parts if part != "..")
    return name.suffix.lower() in (".json", *_LINES) and not hidden


def _too_large(place: str, limit: int, advice: str) -> InputError:
    return InputError(f"{place}: too large, over the limit of {limit >> 20} MiB unpacked; {advice}")


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
