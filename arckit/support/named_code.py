"""Code that a setting names as `file.py:name` or `module:name` is found and run here."""

import difflib
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from arckit.support.errors import InputError, unknown
from arckit.support.imports import fresh_imports
from arckit.support.libraries import add_root


def find_module(module: str) -> Path | None:
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    stem = module.replace(".", "/")
    for path in (Path(f"{stem}.py"), Path(stem, "__init__.py")):
        if path.is_file():  # the `arckit` command lacks the working directory on its path
            return path.resolve()
    spec = find_spec(module.partition(".")[0]) and find_spec(module)
    return Path(spec.origin) if spec and spec.origin else None


def refuse_typo(name: str, path: Path, source: bytes) -> None:
    defined = compile(source, path, "exec").co_names
    if name.encode() not in source and difflib.get_close_matches(name, defined, cutoff=0.75):
        raise InputError(f"{path}: {unknown('name', name, defined)}")


def load_name(name: str, path: Path, source: bytes, root: Path, package: str) -> Any:
    add_root(root)
    with fresh_imports():
        module = sys.modules.get(f"own_{path.stem}")
        if module is None or module.__file__ != str(path):  # else another setting has run it
            module = _run_module(path, source, package)
    if name not in vars(module):
        raise InputError(f"{path}: {unknown('name', name, vars(module))}")
    return vars(module)[name]


def _run_module(path: Path, source: bytes, package: str) -> ModuleType:
    module = ModuleType(f"own_{path.stem}")
    module.__file__ = str(path)
    module.__package__ = package
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module
