"""An entry's folder has two kernel files and a notebook, which together give the parameters.

A parameter can be set in the notebook's parameters cell or in a kernel file. What the user wrote
wins over what we ship, and two different values from the user are refused.
"""

import posixpath
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from arckit.kaggle.entry.notebooks import DEMO, read_parameters
from arckit.kaggle.entry.portable import portable_value, with_slashes
from arckit.kaggle.inputs import DATASET
from arckit.run.stages import Stage, read_stages
from arckit.support.errors import InputError, unknown
from arckit.support.files import read_json, write_json
from arckit.support.settings import Settings, flatten


class Edition(NamedTuple):
    competition: str
    machine: str


class Given(NamedTuple):
    value: Any
    place: str


METADATA = "kernel-metadata.json"
PARAMETERS = "kernel-parameters.json"
PLACEHOLDER = "YOUR_USERNAME"
SLUG = r"[A-Za-z0-9][\w.-]*"
T4 = "NvidiaTeslaT4"
EDITIONS = {
    "2024": Edition("arc-prize-2024", T4),
    "2025": Edition("arc-prize-2025", "NvidiaL4"),
    "2026": Edition("arc-prize-2026-arc-agi-2", "NvidiaL4"),
}
# We ship these values for Kaggle, where those in the cell suit only the demo.
SHIPPED: dict[str, Any] = {
    "model": "dfranzen/wb55l_nemomini_fulleval/Transformers/default/1",
    "workers": None,
    "time_limit": "11h30m",
    "seed": 0,
}
# An entry may also pin the presets of the demo's model and of the shipped one.
_UNTOUCHED_IN_CELL = [*DEMO.items(), ("preset", "starter")]
_UNTOUCHED_IN_FILES = [*SHIPPED.items(), ("preset", "architects-plus")]
# A public checkpoint is known by a part of its name. The first of its presets is its default.
_PUBLIC_MODELS = {
    "nemomini|architects": [
        "architects-plus",
        "architects-2024",
        "architects-2024-local",
        "poe-2025",
    ],
    "qwen3_4b_grids": ["nvarc-2025"],
}
_MAX_SLUG_LENGTH = 50
_INCLUDE = "include"  # This key of the parameters file is for the build, not for the notebook.


@dataclass
class Project:
    folder: Path
    metadata: dict[str, Any]
    saved: dict[str, Any]  # the content of the parameters file

    @classmethod
    def read(cls, folder: Path) -> "Project":
        if not (folder / METADATA).exists():
            raise InputError(f"{folder / METADATA}: no such file; `arckit init .` writes it")
        return cls(folder, _read_object(folder / METADATA), _read_object(folder / PARAMETERS))

    def save(self) -> None:
        for name, content in {METADATA: self.metadata, PARAMETERS: self.saved}.items():
            if content != read_json(self.folder / name):
                write_json(self.folder / name, content, indent=2)

    @cached_property
    def given(self) -> dict[str, Given]:
        """Return the parameters in force. Each setting has a key of its own, after `settings.`."""
        in_cell = portable_value(read_parameters(self.script), self.folder)
        given = self._given_in_files(in_cell)
        for key, own in _by_dotted_key(in_cell, str(self.script)).items():
            if key not in given:
                given[key] = own
            elif (key, own.value) not in _UNTOUCHED_IN_CELL:
                _check_agreement(key, own, given[key])
                given[key] = own
        return given

    def _given_in_files(self, in_cell: dict[str, Any]) -> dict[str, Given]:
        """Return what the kernel files say of the parameters that the notebook has."""
        for key, value in self.saved.items():
            is_untouched = (key, value) in [*_UNTOUCHED_IN_FILES, *DEMO.items()]
            if key not in in_cell and key != _INCLUDE and not is_untouched:
                cause = unknown("parameter", key, DEMO | in_cell)
                raise InputError(f"{self.folder / PARAMETERS}: {cause}")
        given = {
            "workers": Given(None, "the default on Kaggle"),
            "competition": Given(next(iter(self.sources("competition")), None), METADATA),
            "model": Given(next(iter(self.sources("model")), ""), METADATA),
            "wheels": Given(self.wheels, METADATA),
        }
        given |= _by_dotted_key(portable_value(self.saved, self.folder), PARAMETERS)
        return {key: value for key, value in given.items() if key.partition(".")[0] in in_cell}

    @property
    def parameters(self) -> dict[str, Any]:
        """Return the values that the built notebook gets."""
        parameters: dict[str, Any] = {"settings": {}}
        for key, (value, _) in self.given.items():
            if key.startswith("settings."):
                parameters["settings"][key.removeprefix("settings.")] = value
            else:
                parameters[key] = value
        if isinstance(parameters.get("stages"), str):  # No file travels with the notebook.
            file = self.folder / with_slashes(parameters["stages"])
            parameters["stages"] = self._stages_in(file)
        return parameters

    def _stages_in(self, file: Path) -> Any:
        """Return the file's stages in portable form. An error in them names the file."""
        entries = portable_value(read_json(file), self.folder)
        try:
            read_stages(entries if isinstance(entries, list) else file)
        except InputError as error:
            raise InputError(re.sub("^stages:", lambda _: f"{file}:", str(error))) from None
        return entries

    @property
    def includes(self) -> list[str]:
        """Return the paths within the entry that were named to travel with the kernel."""
        paths = self.saved.get(_INCLUDE, [])
        if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
            raise InputError(f"{self.folder / PARAMETERS}: {_INCLUDE} must be a list of paths")
        normalized = [self._normalized(path) for path in paths]
        for path in normalized:
            if PureWindowsPath(path).anchor or path.split("/")[0] == "..":
                advice = "move it there, or attach it with --dataset"
                raise InputError(f"include {path}: is not within the entry's folder; {advice}")
        return normalized

    def _normalized(self, text: str) -> str:
        """Return the path from the entry's folder, in the one form in which it is saved."""
        path = Path(posixpath.normpath(with_slashes(text)))
        root = self.folder.resolve()
        if path.is_relative_to(root):
            path = path.relative_to(root)
        return path.as_posix()

    def place(self, parameter: str) -> str:
        """Say where this parameter was given. Settings may come from both places."""
        places = [
            given.place
            for key, given in self.given.items()
            if parameter in (key, key.partition(".")[0])
        ]
        return " or ".join(dict.fromkeys(places)) or PARAMETERS

    @property
    def model(self) -> str:
        return str(self.parameters.get("model") or "")

    @property
    def preset(self) -> str | None:
        """Return the given preset, or else the model's as far as its name tells."""
        given = self.parameters.get("preset")
        return _preset_by_name(self.model) if given is None else str(given)

    @property
    def has_stages(self) -> bool:
        return bool(self.parameters.get("stages"))

    @cached_property
    def given_stages(self) -> list[Stage]:
        """Return the stages as the kernel reads them. A kernel with one solver has one stage."""
        parameters = self.parameters
        entries = [{}] if parameters.get("stages") is None else parameters["stages"]
        return read_stages(entries, parameters.get("preset"), self.model, parameters["settings"])

    @cached_property
    def stages(self) -> list[Stage]:
        """Return the stages, where a public checkpoint's name stands in for its files."""
        return [
            replace(stage, preset=stage.preset or _preset_by_name(stage.model))
            for stage in self.given_stages
        ]

    @property
    def owner(self) -> str:
        return self.kernel_id().partition("/")[0]

    @property
    def is_on_t4(self) -> bool:
        return self.metadata.get("machine_shape") == T4

    @property
    def build_folder(self) -> Path:
        return self.folder / "build"

    @property
    def notebook(self) -> Path:
        """Return the path of the built notebook, which must never be that of a source."""
        name = self.metadata.get("code_file")
        if not isinstance(name, str) or not re.fullmatch(rf"build/{SLUG}\.ipynb", name):
            raise InputError(f"{self.folder / METADATA}: code_file must be build/NAME.ipynb")
        return self.folder / name

    @property
    def script(self) -> Path:
        """Return the path of the built notebook's source."""
        path = self.folder / "notebooks" / f"{self.notebook.stem}.py"
        if not path.exists():
            cause = f"code_file is built from {path}, which is missing"
            raise InputError(f"{self.folder / METADATA}: {cause}")
        return path

    @property
    def wheels_script(self) -> Path:
        return self.folder / "notebooks" / "wheels.py"

    @property
    def wheels(self) -> str | None:
        """Name the wheels kernel. `push --wheels` overwrites it, so there must be no doubt."""
        named = [name for name in self.sources("kernel") if "wheel" in name.partition("/")[2]]
        ours = [name for name in named if "/arckit-" in name] or named
        if len(ours) > 1:
            cause = f"{' or '.join(ours)} could be the wheelhouse; call it arckit-wheels"
            raise InputError(f"{self.folder / METADATA}: {cause}")
        return ours[0] if ours else None

    def kernel_id(self, kind: str = "submit") -> str:
        """Return `owner/slug` of the kernel `submit`, `evaluate` or `wheels`."""
        if kind == "wheels":
            if not self.wheels:
                raise InputError(f"{METADATA}: kernel_sources names no wheels kernel")
            return "/".join(self.wheels.split("/")[:2])  # A source may end in a version.
        submit = str(self.metadata.get("id"))
        if kind == "submit":
            return submit
        owner, _, slug = submit.partition("/")
        ending = f"-{kind}"
        shortened = slug[: _MAX_SLUG_LENGTH - len(ending)].rstrip("-")
        return f"{owner}/{shortened}{ending}"

    def sources(self, kind: str) -> list[str]:
        names = self.metadata.get(f"{kind}_sources", [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{self.folder / METADATA}: {kind}_sources must be a list of names")
        return names

    def has_dataset(self, name: str) -> bool:
        return dataset_id(name) in map(dataset_id, self.sources("dataset"))

    def set_owner(self, owner: str) -> None:
        """Rename the kernel, and those of its kernel sources that had the same owner."""
        new_owner = user_name(owner)
        old_prefixes = (f"{self.owner}/", f"{PLACEHOLDER}/")

        def renamed(kernel: str) -> str:
            if not kernel.startswith(old_prefixes):
                return kernel
            return f"{new_owner}/{kernel.partition('/')[2]}"

        self.metadata["kernel_sources"] = [renamed(kernel) for kernel in self.sources("kernel")]
        self.metadata["id"] = renamed(self.kernel_id())

    def set_edition(self, name: str) -> None:
        self.metadata["machine_shape"] = EDITIONS[name].machine
        self.metadata["competition_sources"] = [EDITIONS[name].competition]

    def change_settings(self, changes: Settings) -> None:
        settings = _settings_in(self.saved, PARAMETERS) | dict(changes)
        self.saved["settings"] = portable_value(settings, self.folder)

    def include(self, path: str) -> None:
        """Add a path to those that travel. An empty one takes them all back."""
        if path:
            self.saved[_INCLUDE] = sorted({*self.includes, self._normalized(path)})
        else:
            self.saved.pop(_INCLUDE, None)

    def attach_dataset(self, name: str) -> None:
        """Add a dataset, in place of any other version of it. An empty name takes all back."""
        if not name:
            self.metadata["dataset_sources"] = []
        elif re.fullmatch(DATASET, name):
            self.metadata["dataset_sources"] = [*self._datasets_except(name), name]
        else:
            raise InputError(f"--dataset: expected OWNER/SLUG, got {name!r}")

    def _datasets_except(self, name: str) -> list[str]:
        return [other for other in self.sources("dataset") if dataset_id(other) != dataset_id(name)]

    def unset(self, key: str) -> None:
        """Take back a setting, a parameter, an included path or a dataset."""
        settings = _settings_in(self.saved, PARAMETERS)
        as_path = self._normalized(key)
        if key in settings:
            del settings[key]
            self.saved["settings"] = settings
        elif key in self.saved:
            del self.saved[key]
        elif as_path in self.includes:
            self.saved[_INCLUDE] = [path for path in self.includes if path != as_path]
        elif self.has_dataset(key):
            self.metadata["dataset_sources"] = self._datasets_except(key)
        elif key == "dataset":
            self.attach_dataset("")
        else:
            raise InputError(f"--unset: {PARAMETERS} has no {key}")


def dataset_id(name: str) -> str:
    """Return `owner/slug` as Kaggle mounts it, in lower case and without a version."""
    return "/".join(name.lower().split("/")[:2])


def presets_for(model: str) -> list[str]:
    """Return the presets that suit a public checkpoint, or none for a name that we do not know."""
    for pattern, presets in _PUBLIC_MODELS.items():
        if re.search(pattern, model, re.IGNORECASE):
            return presets
    return []


def user_name(name: str) -> str:
    """Check a Kaggle user name, and return it in the lower case that the client needs."""
    if name == PLACEHOLDER or not re.fullmatch(r"[a-z0-9]+([_-][a-z0-9]+)*", name.lower()):
        raise InputError(f"owner: give --owner YOUR_KAGGLE_NAME, not {name!r}")
    return name.lower()


def _preset_by_name(model: str) -> str | None:
    return next(iter(presets_for(model)), None)


def _check_agreement(key: str, in_cell: Given, in_file: Given) -> None:
    """Refuse two different values from the user. A value that `--set` saved is text."""
    is_same = str(in_cell.value).lower() == str(in_file.value).lower()
    if not is_same and (key, in_file.value) not in _UNTOUCHED_IN_FILES:
        both = f"{key} is {in_cell.value!r} here, but {in_file.value!r} in {in_file.place}"
        raise InputError(f"{in_cell.place}: {both}; keep one of them")


def _by_dotted_key(parameters: dict[str, Any], place: str) -> dict[str, Given]:
    """Give each setting a key of its own, and leave out the parameters that the cell computes."""
    values = {key: value for key, value in parameters.items() if key != "settings"}
    values |= flatten(_settings_in(parameters, place), "settings.")
    return {key: Given(value, place) for key, value in values.items() if value is not ...}


def _settings_in(parameters: dict[str, Any], place: str) -> dict[str, Any]:
    settings = parameters.get("settings") or {}
    if not isinstance(settings, dict):
        raise InputError(f"{place}: settings must be a dictionary of dotted keys")
    return flatten(settings)


def _read_object(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object")
    return content
