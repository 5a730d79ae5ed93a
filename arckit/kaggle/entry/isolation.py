"""A rehearsal runs from the built notebook alone, so that a forgotten file is missed here.

The entry and the installed arckit are taken off the search paths. Python could still reach them by
an absolute path or an editable install, so it is told to refuse their files too.
"""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from arckit.kaggle.entry.library import PACKAGE
from arckit.support.files import cache_folder, write_json
from arckit.support.libraries import is_library

_GUARD = Path(__file__).with_name("sitecustomize.txt")


@contextmanager
def isolated(entry: Path, stand_ins: Sequence[Path]) -> Iterator[None]:
    """Of the entry, the processes that start in this block see only the `stand_ins` for Kaggle."""
    hidden = [entry.resolve(), PACKAGE.resolve()]
    installed = [folder for folder in _folders_in("PYTHONPATH") if is_library(folder)]
    exceptions = [*stand_ins, *installed, *_folders_of_this_machine()]
    visible = [path.resolve() for path in exceptions if _is_strictly_within(path, hidden)]

    def is_visible(folder: Path) -> bool:
        return not _is_within(folder, hidden) or _is_within(folder, visible)

    with tempfile.TemporaryDirectory(prefix="arckit-rehearsal-") as site:
        shutil.copyfile(_GUARD, Path(site, "sitecustomize.py"))
        folders = {"hidden": list(map(str, hidden)), "visible": [site, *map(str, visible)]}
        write_json(Path(site, "folders.json"), folders)
        search_paths = {
            "PYTHONPATH": _joined([Path(site), *installed]),
            "PATH": _joined(filter(is_visible, _folders_in("PATH"))),
        }
        with patch.dict(os.environ, search_paths):
            yield


def _folders_of_this_machine() -> list[Path]:
    """List what Python and its libraries need, which may happen to lie within the entry."""
    python = [sys.prefix, sys.base_prefix, sysconfig.get_path("purelib"), tempfile.gettempdir()]
    return [*map(Path, python), cache_folder(), Path.home(), *Path.home().glob(".*/")]


def _is_within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.resolve().is_relative_to, folders))


def _is_strictly_within(path: Path, folders: Sequence[Path]) -> bool:
    return path.resolve() not in folders and _is_within(path, folders)


def _folders_in(variable: str) -> list[Path]:
    return [Path(name) for name in os.environ.get(variable, "").split(os.pathsep) if name]


def _joined(folders: Iterable[Path]) -> str:
    return os.pathsep.join(map(str, folders))
