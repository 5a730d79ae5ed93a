"""An entry's folder: its two kernel files, and the parameters in force.

A parameter can be set in the notebook's parameters cell or in a kernel file. What the user wrote
wins over what we ship, and two different values from the user are refused.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from arckit.config import Config
from arckit.kaggle.entry.notebooks import DEMO, cell_values
from arckit.presets import configure
from arckit.run.stages import Stage, read_stages
from arckit.support.errors import InputError, unknown
from arckit.support.files import read_json, write_json
from arckit.support.settings import flatten

METADATA, PARAMETERS = "kernel-metadata.json", "kernel-parameters.json"
PLACEHOLDER = "YOUR_USERNAME"
SLUG = r"[A-Za-z0-9][\w.-]*"
EDITIONS = {  # the competition, and its machine
    "2024": ("arc-prize-2024", "NvidiaTeslaT4"),
    "2025": ("arc-prize-2025", "NvidiaL4"),
    "2026": ("arc-prize-2026-arc-agi-2", "NvidiaL4"),
}
# What we ship for Kaggle, where the cell's values suit only the demo.
SHIPPED: dict[str, Any] = {"preset": "architects-plus", "time_limit": "11h30m", "seed": 0}
SHIPPED |= {"model": "dfranzen/wb55l_nemomini_fulleval/Transformers/default/1", "workers": None}


class Given(NamedTuple):
    value: Any
    place: str


@dataclass
class Project:
    folder: Path
    metadata: dict[str, Any]
    saved: dict[str, Any]  # the parameters file

    @classmethod
    def read(cls, folder: Path) -> "Project":
        if not (folder / METADATA).exists():
            raise InputError(f"{folder / METADATA}: no such file; `arckit init .` writes it")
        return cls(folder, _read_object(folder / METADATA), _read_object(folder / PARAMETERS))

    def save(self) -> None:
        for name, data in ((METADATA, self.metadata), (PARAMETERS, self.saved)):
            if data != read_json(self.folder / name):
                write_json(self.folder / name, data, indent=2)

    @cached_property
    def given(self) -> dict[str, Given]:
        """The parameters in force, with each setting by its own dotted key after `settings.`."""
        written = cell_values(self.script)
        if foreign := [k for k, x in self.saved.items() if k not in written and x != _usual(k)]:
            raise InputError(
                f"{self.folder / PARAMETERS}: {unknown('parameter', foreign[0], DEMO | written)}"
            )
        attached = {
            "competition": next(iter(self.sources("competition")), None),
            "model": next(iter(self.sources("model")), ""),
            "wheels": self.wheels,
        }
        given = {"workers": Given(None, "the default on Kaggle")}
        given |= {key: Given(x, METADATA) for key, x in attached.items()}
        given |= _dotted(self.saved, PARAMETERS)
        given = {key: x for key, x in given.items() if key.partition(".")[0] in written}
        for key, own in _dotted(written, str(self.script)).items():
            other = given.setdefault(key, own)
            if key in DEMO and own.value == DEMO[key]:
                continue
            is_ours = key in SHIPPED and other.value == SHIPPED[key]
            if not is_ours and str(other.value).lower() != str(own.value).lower():
                both = f"{key} is {own.value!r} here, but {other.value!r} in {other.place}"
                raise InputError(f"{own.place}: {both}; keep one of them")
            given[key] = own
        return given

    @property
    def parameters(self) -> dict[str, Any]:
        values = {key: x.value for key, x in self.given.items()}
        keys = [key for key in values if key.startswith("settings.")]
        settings = {key.removeprefix("settings."): values.pop(key) for key in keys}
        if isinstance(file := values.get("stages"), str):  # no file travels with the notebook
            read_stages(self.folder / file)
            values["stages"] = read_json(self.folder / file)
        return values | {"settings": settings}

    def place(self, key: str) -> str:
        """Where this parameter was given. Settings may come from both places."""
        places = (x.place for name, x in self.given.items() if key in (name, name.split(".")[0]))
        return " or ".join(dict.fromkeys(places)) or PARAMETERS

    @property
    def config(self) -> Config:
        given = self.parameters
        return configure(str(given.get("preset", "starter")), given["settings"])

    @property
    def stages(self) -> list[Stage]:
        """A kernel with one solver has one stage."""
        given = self.parameters
        usual = (
            str(given.get("preset", "starter")),
            str(given.get("model") or ""),
            given["settings"],
        )
        return read_stages([{}] if given.get("stages") is None else given["stages"], *usual)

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
    def script(self) -> Path:
        """The source of the built notebook."""
        if not (path := self.folder / "notebooks" / f"{self.notebook.stem}.py").exists():
            raise InputError(
                f"{self.folder / METADATA}: code_file is built from {path}, which is missing"
            )
        return path

    @property
    def wheels(self) -> str | None:
        """`push --wheels` overwrites this kernel, so it must be certain which one is ours."""
        named = [name for name in self.sources("kernel") if "wheel" in name.partition("/")[2]]
        ours = [name for name in named if "/arckit-" in name] or named
        if len(ours) > 1:
            cause = f"{' or '.join(ours)} could be the wheelhouse; call it arckit-wheels"
            raise InputError(f"{self.folder / METADATA}: {cause}")
        return next(iter(ours), None)

    def sources(self, kind: str) -> list[str]:
        names = self.metadata.get(f"{kind}_sources", [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{self.folder / METADATA}: {kind}_sources must be a list of names")
        return names

    def set_owner(self, owner: str) -> None:
        owner, old = user_name(owner), (f"{self.owner}/", f"{PLACEHOLDER}/")

        def owned(name: str) -> str:
            return f"{owner}/{name.partition('/')[2]}" if name.startswith(old) else name

        self.metadata["kernel_sources"] = list(map(owned, self.sources("kernel")))
        self.metadata["id"] = owned(str(self.metadata.get("id")))

    def set_edition(self, edition: str) -> None:
        competition, self.metadata["machine_shape"] = EDITIONS[edition]
        self.metadata["competition_sources"] = [competition]


def user_name(name: str) -> str:
    if name == PLACEHOLDER or not re.fullmatch(r"[a-z0-9]+([_-][a-z0-9]+)*", name.lower()):
        raise InputError(f"owner: give --owner YOUR_KAGGLE_NAME, not {name!r}")
    return name.lower()  # the client rejects capitals


def _read_object(path: Path) -> dict[str, Any]:
    if not isinstance(data := read_json(path), dict):
        raise InputError(f"{path}: expected a JSON object")
    return data


def _usual(key: str) -> object:
    return (DEMO | SHIPPED).get(key, ...)


def _dotted(parameters: dict[str, Any], place: str) -> dict[str, Given]:
    if not isinstance(settings := parameters.get("settings") or {}, dict):
        raise InputError(f"{place}: settings must be a dictionary of dotted keys")
    values = parameters | flatten(settings, "settings.")
    return {key: Given(x, place) for key, x in values.items() if key != "settings" and x is not ...}
