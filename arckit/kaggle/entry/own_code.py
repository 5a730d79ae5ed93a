"""The user's own modules travel with the kernel, if a setting names them or code imports them."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from arckit.kaggle.entry.notebooks import describe_syntax_error
from arckit.kaggle.entry.project import Project
from arckit.support.errors import InputError
from arckit.support.imports import imported_files
from arckit.support.libraries import is_library
from arckit.support.plugins import Plugin, as_plugin

_FILE_AND_NAME = re.compile(r"[\w/-]+\.py:\w+")
_FILE_ELSEWHERE = re.compile(r"(^|[\s,'\"\[])(/|~|\.\./|[A-Za-z]:/)[^:,]*\.py:")


def own_modules(project: Project, python: str, included: Iterable[Path]) -> dict[str, Path]:
    """Return the modules that the settings, the cells' `python` and the included files need.

    Each is given by its path in the entry, which is its path in the kernel too.
    """
    root = project.folder.resolve()
    _check_relative(project, root)

    files: set[Path] = set()
    # Jupyter starts in the first folder, and papermill in the second.
    for folder in (root / "notebooks", root):
        try:
            files |= imported_files(python, root / "cell", folder)
        except SyntaxError as error:
            raise InputError(f"{error.filename}: {describe_syntax_error(error)}") from None
    for plugin in _plugins(project, python):
        files |= {Path(file) for file in plugin.files if not is_library(file)}
    for file in sorted(files):
        if not file.is_relative_to(root):
            raise InputError(f"{file}: the kernel imports it, but carries only files within {root}")

    for script in included:
        files |= {file for file in _imports_of(script, root) if file.is_relative_to(root)}
    return dict(sorted((file.relative_to(root).as_posix(), file) for file in files))


def _imports_of(included: Path, root: Path) -> set[Path]:
    """An included file may run as a script, or be imported by a name that is computed."""
    files: set[Path] = set()
    if included.suffix == ".py":
        for folder in (included.parent, root):
            with suppress(SyntaxError, ValueError):  # It may be just data.
                files |= imported_files(included.read_bytes(), included, folder)
    return files


def _check_relative(project: Project, root: Path) -> None:
    for stage in project.stages:
        for value in stage.settings.values():
            if _FILE_ELSEWHERE.search(str(value)):
                cause = f"{value} must be a relative path within {root}"
                raise InputError(f"{project.place('settings')}: {cause}")


def _plugins(project: Project, python: str) -> list[Plugin]:
    """Return the code that the settings name, or a cell does in a string like `file.py:name`."""
    plugins = [plugin for stage in project.stages for plugin in stage.config.plugins]
    for node in ast.walk(ast.parse(python)):
        if isinstance(node, ast.Constant) and _FILE_AND_NAME.fullmatch(str(node.value)):
            with suppress(InputError):  # It may be just text.
                plugins.append(as_plugin(node.value))
    return plugins
