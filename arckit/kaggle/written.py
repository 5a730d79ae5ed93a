"""A folder keeps the hashes of the files that arckit wrote there. No other file is replaced."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from arckit.support.errors import InputError
from arckit.support.files import read_versioned, write_versioned


class WrittenFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / ".written-by-arckit.json"
        self._hashes = read_versioned(self._file)["files"] if self._file.exists() else {}

    def __contains__(self, path: Path) -> bool:
        return self._name(path) in self._hashes

    def is_unchanged(self, path: Path) -> bool:
        return path in self and self._hashes[self._name(path)] == _hash(path)

    def add(self, paths: Iterable[Path]) -> None:
        self._hashes |= {self._name(path): _hash(path) for path in paths}
        write_versioned(self._file, {"files": self._hashes}, indent=1)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()


@contextmanager
def writing_into(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. Its files then move to `folder`, unless one would replace a user's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as temporary:
            yield Path(temporary)
            _move_files(Path(temporary), folder)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None


def _move_files(source: Path, folder: Path) -> None:
    written = WrittenFiles(folder)
    moves = {new: folder / new.relative_to(source) for new in source.rglob("*") if new.is_file()}
    for new, old in moves.items():
        if os.path.lexists(old) and not written.is_unchanged(old) and _hash(old) != _hash(new):
            cause = "was edited since arckit wrote it" if old in written else "is not arckit's"
            raise InputError(f"{old}: {cause}, and would be overwritten; move or delete it")
    for new, old in moves.items():
        old.parent.mkdir(parents=True, exist_ok=True)
        written.add([new.replace(old)])


def _hash(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if not path.is_file():
        return "folder"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
