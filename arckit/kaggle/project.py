"""A kernel's two files in the project folder: Kaggle's metadata, and the notebook's parameters."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arckit.support.errors import InputError
from arckit.support.files import read_json, write_json

METADATA, PARAMETERS = "kernel-metadata.json", "kernel-parameters.json"
PLACEHOLDER = "YOUR_USERNAME"
SLUG = r"[A-Za-z0-9][\w.-]*"
EDITIONS = {  # the competition, and its machine
    "2024": ("arc-prize-2024", "NvidiaTeslaT4"),
    "2025": ("arc-prize-2025", "NvidiaL4"),
    "2026": ("arc-prize-2026-arc-agi-2", "NvidiaL4"),
}


@dataclass
class Project:
    folder: Path
    metadata: dict[str, Any]
    parameters: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Project":
        if not (folder / METADATA).exists():
            raise InputError(f"{folder / METADATA}: no such file; run this in a clone of arckit")
        return cls(folder, _read_object(folder / METADATA), _read_object(folder / PARAMETERS))

    def save(self) -> None:
        for name, data in ((METADATA, self.metadata), (PARAMETERS, self.parameters)):
            if data != read_json(self.folder / name):
                write_json(self.folder / name, data, indent=2)

    @property
    def owner(self) -> str:
        return str(self.metadata.get("id")).partition("/")[0]

    @property
    def notebook(self) -> Path:
        name = self.metadata.get("code_file")
        # It is overwritten by each build, so it must never be a source.
        if not isinstance(name, str) or not re.fullmatch(rf"build/{SLUG}\.ipynb", name):
            raise InputError(f"{self.folder / METADATA}: code_file must be build/NAME.ipynb")
        return self.folder / name

    @property
    def wheels(self) -> str | None:
        return next((name for name in self.sources("kernel") if "wheel" in name), None)

    def sources(self, kind: str) -> list[str]:
        names = self.metadata.get(f"{kind}_sources", [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{self.folder / METADATA}: {kind}_sources must be a list of names")
        return names

    def set_owner(self, owner: str) -> None:
        if not re.fullmatch(SLUG, owner):
            raise InputError(f"owner: expected a Kaggle user name, got {owner!r}")
        old = (f"{self.owner}/", f"{PLACEHOLDER}/")

        def owned(name: str) -> str:
            return f"{owner}/{name.partition('/')[2]}" if name.startswith(old) else name

        self.metadata["kernel_sources"] = list(map(owned, self.sources("kernel")))
        self.metadata["id"] = owned(str(self.metadata.get("id")))

    def set_edition(self, edition: str) -> None:
        competition, self.metadata["machine_shape"] = EDITIONS[edition]
        self.metadata["competition_sources"] = [competition]


def _read_object(path: Path) -> dict[str, Any]:
    if not isinstance(data := read_json(path), dict):
        raise InputError(f"{path}: expected a JSON object")
    return data
