"""A run logs which files the user's code really reads, and resumes only if they are unchanged."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from arckit.support.files import check_version, content_hash, is_incidental

READS = "reads.jsonl"
Kind = Literal["read", "listed", "written", "model"]


@dataclass(frozen=True)
class ReadLog:
    """Paths are stored relative to the two roots where they can be, so a project may move."""

    file: Path
    working_root: Path
    code_root: Path  # the folder of the user's named file
    ignored: tuple[Path, ...] = ()

    def first_change(self) -> str | None:
        """Name a file or folder that is no longer as the run read it."""
        entries = self._entries()
        written = {path for kind, path, _ in entries if kind == "written"}
        for kind, path, content in entries:
            if path in written:
                continue
            if kind == "read" and content_of(path) != content:
                return self._shown(path)
            if kind == "listed":
                for name in sorted(set(content) ^ set(names_in(path))):
                    is_ours = path / name in written or self.file.is_relative_to(path / name)
                    if not is_ours:
                        return self._shown(path / name)
        return None

    def models(self) -> list[Path]:
        """Return the folders that the user's code has given to `load_model`."""
        return list(dict.fromkeys(path for kind, path, _ in self._entries() if kind == "model"))

    def line(self, kind: Kind, given: Path, content: object = None) -> str:
        path = absolute(given)
        roots = {"working": self.working_root, "code": self.code_root}
        root = "code" if given.is_absolute() else "working"
        if path.is_relative_to(roots[root]):
            place = {"root": root, "path": path.relative_to(roots[root]).as_posix()}
        else:
            place = {"root": "working", "path": os.fspath(given if root == "working" else path)}
        return json.dumps({"format_version": 1, "kind": kind, **place, "content": content})

    def lines(self) -> list[str]:
        return self.file.read_text().splitlines() if self.file.is_file() else []

    def _entries(self) -> list[tuple[Kind, Path, Any]]:
        entries = []
        for line in self.lines():
            with suppress(json.JSONDecodeError):  # a full disk has cut it off
                entry = check_version(self.file, json.loads(line), 1)
                root = self.code_root if entry["root"] == "code" else self.working_root
                entries.append((entry["kind"], absolute(root / entry["path"]), entry["content"]))
        return entries

    def _shown(self, path: Path) -> str:
        is_near = path.is_relative_to(self.working_root)
        return str(path.relative_to(self.working_root) if is_near else path)


def absolute(path: Path) -> Path:
    """Links stay as they are, as pointing one elsewhere is a change."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def content_of(path: Path) -> str | None:
    return content_hash(path) if path.is_file() and os.access(path, os.R_OK) else None


def names_in(folder: Path) -> list[str]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return sorted(path.name for path in paths if not is_incidental(path.name))
