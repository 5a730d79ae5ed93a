"""This file tells libraries from the user's own files, and keeps them first on the path."""

import sys
import sysconfig
from importlib.util import find_spec
from os import sep
from os.path import normcase
from pathlib import Path

_LIBRARY_ROOTS = (
    normcase(f"{sysconfig.get_path('stdlib')}{sep}"),
    normcase(f"{Path(__file__).parents[1]}{sep}"),
)
_LIBRARY_FOLDERS = (f"{sep}site-packages{sep}", f"{sep}dist-packages{sep}")
_added_roots: set[str] = set()  # that `add_root` has put on `sys.path`


def is_installed(package: str) -> bool:
    """A mere folder of that name can be imported too, but has no origin."""
    return bool(getattr(find_spec(package), "origin", None))


def is_library(file: object) -> bool:
    """Say whether a path belongs to Python, to arckit or to an installed package."""
    path = normcase(f"{file}{sep}")
    return path.startswith(_LIBRARY_ROOTS) or any(name in path for name in _LIBRARY_FOLDERS)


def usual_path() -> list[str]:
    """Return `sys.path` without the folders of the code that has been loaded by name."""
    return [folder for folder in sys.path if folder not in _added_roots]


def add_root(root: Path) -> None:
    """Let code import from its folder: after the libraries, but before earlier code's folders."""
    if str(root) not in usual_path():
        earlier = [folder for folder in sys.path if folder in _added_roots - {str(root)}]
        sys.path[:] = [*usual_path(), str(root), *earlier]
        _added_roots.add(str(root))
