"""`--include` names files and folders that travel with the kernel.

A folder brings only what its owner can be taken to mean. Whatever it leaves behind travels only if
it is named too, and Kaggle's token never does.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from arckit.kaggle.entry.project import METADATA, PARAMETERS, Project
from arckit.run.folder import MANIFEST, SUBMISSION
from arckit.support.errors import InputError
from arckit.support.files import is_incidental

_TOKEN = "kaggle.json"
# A folder is known by one of these files in it.
_MARKED_FOLDERS = {MANIFEST: "a run's folder", "pyvenv.cfg": "a virtual environment"}


@dataclass
class Included:
    files: dict[str, Path] = field(default_factory=dict)  # by path in the entry and the kernel
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason for each


def find_included(project: Project) -> Included:
    root = project.folder.resolve()
    included = Included()
    for name in project.includes:
        path = root / name
        if not path.exists():
            raise _refusal(project, name, "no such file or folder")
        cause = _never_travels(path, root)
        if cause:
            raise _refusal(project, name, cause)

        files = {}
        for found, reason in _walk(path, path, root):
            place = found.relative_to(root).as_posix()
            if reason:
                included.left_out[place] = reason
            else:
                files[place] = found
        if not files:
            raise _refusal(project, name, "holds no file that travels")
        included.files |= files

    for place in included.files:
        included.left_out.pop(place, None)
    return included


def _refusal(project: Project, name: str, cause: str) -> InputError:
    """A path that an earlier build saved would fail every build, so say how to take it back."""
    is_saved = name in Project.read(project.folder).includes
    advice = f"; `--unset {name}` takes it back" if is_saved else ""
    return InputError(f"include {name}: {cause}{advice}")


def _walk(path: Path, named: Path, root: Path) -> Iterator[tuple[Path, str | None]]:
    """Yield each file at or below `path`, and whatever is left out there with the reason."""
    if not path.is_dir():
        yield path, None if path.is_file() else "it is not a plain file"
        return
    for child in sorted(path.iterdir()):
        reason = _link_fault(child, named, root) or _needs_naming(child, root)
        if reason:
            yield child, reason
        else:
            yield from _walk(child, named, root)


def _never_travels(path: Path, root: Path) -> str | None:
    if _TOKEN in (path.name.lower(), _target(path).name.lower()):
        return "it holds your Kaggle token"
    if path in (root / "build", root / METADATA, root / PARAMETERS):
        return "building writes it"
    if path == root / SUBMISSION:
        return "the kernel writes a file of that name"
    return None


def _needs_naming(path: Path, root: Path) -> str | None:
    """Say why a folder leaves this behind, if it does."""
    if is_incidental(path.name):
        return "it is hidden or a cache"
    if path == root / "runs":
        return "it holds runs"
    if path.suffix in (".py", ".ipynb") and path.with_suffix(".ipynb").exists():
        return "it is a notebook"
    for marker, kind in _MARKED_FOLDERS.items():
        if (path / marker).exists():
            return f"it is {kind}"
    return _never_travels(path, root)


def _link_fault(path: Path, named: Path, root: Path) -> str | None:
    """A link may lead only to something that the named folder brings anyway."""
    target = _target(path)
    is_link = target != _target(path.parent) / path.name
    if not is_link:
        return None
    if not target.is_relative_to(_target(named)):
        return "it is a link that leads outside"
    if any(_target(folder).is_relative_to(target) for folder in _between(named, path.parent)):
        return "it is a link that leads in a circle"
    steps = _between(_target(named), target)[:-1]
    if any(_needs_naming(step, root) for step in steps):
        return "it is a link to something that is left out"
    return None


def _between(folder: Path, path: Path) -> list[Path]:
    """List the path and the folders around it, up to `folder`."""
    return [step for step in (path, *path.parents) if step.is_relative_to(folder)]


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `Path.resolve` raises an error on a loop of links.
