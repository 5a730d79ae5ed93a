"""A run logs which files the user's code really reads, and resumes only if they are unchanged."""

import fnmatch
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from arckit.support.files import check_version, content_hash, is_incidental

READS = "reads.jsonl"
Kind = Literal["read", "listed", "written", "model"]


class Entry(NamedTuple):
    kind: Kind
    path: Path
    content: Any  # what `content_of` or `listing_of` gave


@dataclass(frozen=True)
class ReadLog:
    """Paths are stored relative to the two roots where they can be, so a project may move."""

    file: Path
    working_root: Path
    code_root: Path  # the folder of the user's named file
    ignored: tuple[Path, ...] = ()

    def first_change(self) -> str | None:
        """Name a file or folder that is no longer as the run read it."""
        written = self._written()
        for kind, path, content in self._entries(self.file):
            if path in written:
                continue
            if kind == "read" and content_of(path) != content:
                return self._shown(path)
            if kind == "listed":
                present = listing_of(path, content["pattern"])["names"]
                for name in sorted(set(content["names"]) ^ set(present)):
                    if path / name not in written and not self._is_run(path / name):
                        return self._shown(path / name)
        return None

    def models(self) -> list[Path]:
        """Return the folders that the user's code has given to `load_model`."""
        return list({entry.path for entry in self._entries(self.file) if entry.kind == "model"})

    def is_ignored(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.ignored))

    def line(self, kind: Kind, given: Path, content: object = None) -> str:
        path = absolute(given)
        root = self.code_root if given.is_absolute() else self.working_root
        if path.is_relative_to(root):
            root_name = "code" if given.is_absolute() else "working"
            place = {"root": root_name, "path": path.relative_to(root).as_posix()}
        else:
            place = {"root": "working", "path": str(path)}
        return json.dumps({"format_version": 1, "kind": kind, **place, "content": content})

    def _written(self) -> set[Path]:
        """Return what the user's code has written, in any stage of the run."""
        above = self.file.parents[1]
        files = above.glob(f"*/{READS}") if above.name == "stages" else [self.file]
        entries = (entry for file in files for entry in self._entries(file))
        return {entry.path for entry in entries if entry.kind == "written"}

    def _is_run(self, path: Path) -> bool:
        is_other_run = (path / "run.json").exists() or any(path.glob("*/run.json"))
        return is_other_run or self.file.is_relative_to(path) or self.is_ignored(path)

    def _entries(self, file: Path) -> list[Entry]:
        entries = []
        for line in lines_of(file):
            with suppress(json.JSONDecodeError):  # a full disk has cut it off
                entry = check_version(file, json.loads(line), 1)
                root = self.code_root if entry["root"] == "code" else self.working_root
                entries.append(Entry(entry["kind"], root / entry["path"], entry["content"]))
        return entries

    def _shown(self, path: Path) -> str:
        is_near = path.is_relative_to(self.working_root)
        return str(path.relative_to(self.working_root) if is_near else path)


def lines_of(file: Path) -> list[str]:
    return file.read_text("utf-8").splitlines() if file.is_file() else []


def absolute(path: Path) -> Path:
    """Leave links as they are, because pointing one elsewhere is a change."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def content_of(path: Path) -> str | None:
    return content_hash(path) if path.is_file() and os.access(path, os.R_OK) else None


def listing_of(folder: Path, pattern: str = "*") -> dict[str, Any]:
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    matching = [name for name in fnmatch.filter(names, pattern) if not is_incidental(name)]
    return {"pattern": pattern, "names": sorted(matching)}
