"""The user's own modules travel with the kernel, if a setting names them or a cell imports them."""

import ast
import re
from contextlib import suppress
from pathlib import Path

from arckit.kaggle.entry.notebooks import describe_syntax_error
from arckit.kaggle.entry.project import Project
from arckit.support.errors import InputError
from arckit.support.imports import imported_files, is_library
from arckit.support.plugins import Plugin, as_plugin

_FILE_AND_NAME = re.compile(r"[\w/-]+\.py:\w+")
_FILE_ELSEWHERE = re.compile(r"(^|[\s,'\"\[])(/|~|\.\./)[^:,]*\.py:")


def own_files(project: Project, python: str) -> dict[str, Path]:
    """Return the files that the settings and the cells' `python` need, by path in the kernel."""
    root = project.folder.resolve()
    _check_relative(project, root)

    import_roots: dict[Path, Path] = {}  # This says from which folder each file is imported.
    # Jupyter starts in the first folder, and papermill in the second.
    for folder in (root / "notebooks", root):
        try:
            import_roots |= dict.fromkeys(imported_files(python, root / "cell", folder), folder)
        except SyntaxError as error:
            raise InputError(f"{error.filename}: {describe_syntax_error(error)}") from None
    for plugin in _plugins(project, python):
        import_roots |= {Path(file): root for file in plugin.files if not is_library(file)}

    files = {}
    for file, folder in import_roots.items():
        if not file.is_relative_to(root):
            raise InputError(f"{file}: the kernel imports it, but carries only files within {root}")
        place = file.relative_to(folder if file.is_relative_to(folder) else root)
        files[place.as_posix()] = file
    return dict(sorted(files.items()))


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
