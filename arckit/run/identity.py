"""A run folder belongs to one job, and this file says whether a command is that same job.

A job is its tasks, model, seed and preset, the settings that the user gave, and the files that the
user's code has read. The other settings keep the values with which the run began.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from arckit.config import Config
from arckit.presets import configure
from arckit.run.folder import MANIFEST, OWN_NAMES, REPORT, has_work
from arckit.run.reads import READS, ReadLog, absolute
from arckit.run.solvers import Method
from arckit.solver import FoundModel
from arckit.support.errors import InputError, OtherJob
from arckit.support.files import cache_folder, read_versioned, safe_name
from arckit.support.manifest import differences
from arckit.support.plugins import as_plugin
from arckit.support.seeds import stable_hash
from arckit.support.settings import OWN, Settings, as_options, fixed_settings, is_set, override
from arckit.tasks.task import TaskSet, identify

_SHAPE_TRAINING = ("tasks", "seed", "nodes", "solver", "model", "format.", "views.", "train.")
_STARTER_OF_0_2 = "weights with hash 2060839673cc12dd"
_NEW_STARTER = "the starter has changed since, and docs/changelog.md says what to do"


class Start(NamedTuple):
    """A run starts or resumes with these."""

    preset: str
    config: Config
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Identity:
    method: Method
    model: FoundModel
    tasks: TaskSet
    seed: int
    nodes: int = 1

    @property
    def folder_key(self) -> dict[str, Any]:
        """The default folder is named after this, which a retuned preset leaves as it is."""
        return self._basics | {"preset": self.method.preset} | given_settings(self.method)

    @property
    def manifest(self) -> dict[str, Any]:
        record = {"preset": self.method.preset, "given": list(given_settings(self.method))}
        return self._basics | record | self.method.description.identity(self.method.config)

    def mismatch(self, folder: Path) -> str | None:
        """Say what the run in this folder has that keeps this job from resuming it."""
        if not (folder / MANIFEST).exists():
            return None
        stored = read_versioned(folder / MANIFEST)
        if stored.get("derived"):
            return "answers that were reranked or merged"
        if "stages" in stored:
            return "stages"
        changed_file = has_work(folder) and self.read_log(folder).first_change()
        if changed_file:
            return f"an earlier version of {changed_file}"
        keys = [*self._basics, *self._settings_to_match(folder, stored), *self._own_keys(stored)]
        return next(iter(self._differences(stored, self.method.config, keys).values()), None)

    def start_in(self, folder: Path) -> Start:
        """Take the stored value of every setting that the user has left to the preset."""
        method = self.method
        if not (folder / MANIFEST).exists():
            return Start(method.preset, method.config)
        stored = read_versioned(folder / MANIFEST)
        is_recorded = "given" in stored
        preset = method.preset
        config = method.config
        if not is_recorded and not method.is_preset_given:
            preset = _stored_preset(folder, stored) or "starter"  # it was every model's default
            config = override(configure(preset), _with_values(method))
        values = fixed_settings(Config()) | stored
        retuned = self._differences(stored, config, self._keys)
        taken = {key: values[key] for key in retuned}
        warnings = () if is_recorded else tuple(self._changes_since_0_2(folder, values))
        return Start(preset, override(config, taken), warnings)

    def check_adapters(self, folder: Path, config: Config) -> None:
        """Refuse the adapters of a run whose training is not the one that this job would do."""
        if not (folder / MANIFEST).exists():
            raise InputError(f"adapters: {folder} has no {MANIFEST}, so it is not a run's folder")
        has_adapters = config.train.enabled and config.train.mode != "sequential"
        if not (has_adapters and self.method.description.reads("train.mode")):
            raise InputError("adapters: only a language model's joint or per_task training has any")
        keys = [key for key in [*self._basics, *self._keys] if key.startswith(_SHAPE_TRAINING)]
        stored = read_versioned(folder / MANIFEST)
        train = config.train
        in_training = (config.solver, config.format.own, train.tasks, train.weights)
        own_code = [code for code in (*in_training, *config.views.extra) if code in config.plugins]
        taken = {f"{OWN}{name}" for code in map(as_plugin, own_code) for name in code.parameters}
        for difference in self._differences(stored, config, [*keys, *sorted(taken)]).values():
            raise InputError(f"adapters: {folder} was trained with {difference}")
        changed_file = own_code and self.read_log(folder).first_change()
        if changed_file:
            cause = f"was trained with an earlier version of {changed_file}"
            raise InputError(f"adapters: {folder} {cause}")

    def read_log(self, folder: Path) -> ReadLog:
        config = self.method.config
        ignored = [cache_folder(), *(folder / name for name in OWN_NAMES)]
        if sys.prefix != sys.base_prefix:
            ignored.append(Path(sys.prefix))
        if self.model.identity != self.model.source and Path(self.model.source).is_absolute():
            ignored.append(Path(self.model.source))  # its hash stands for it, wherever it lies
        roots = [plugin.root for plugin in config.plugins if plugin.root]
        return ReadLog(
            file=absolute(folder) / READS,
            working_root=Path.cwd(),
            code_root=roots[0] if roots else Path.cwd(),
            ignored=tuple(map(absolute, ignored)),
        )

    @cached_property
    def _basics(self) -> dict[str, Any]:
        model = self.model.identity
        return {
            "tasks": identify(self.tasks),
            "model": model,
            "seed": self.seed,
            "nodes": self.nodes,
        }

    @property
    def _keys(self) -> list[str]:
        return list(filter(self.method.description.reads, fixed_settings(Config())))

    def _changes_since_0_2(self, folder: Path, stored: Settings) -> Iterator[str]:
        retuned = self._differences(stored, self.method.config, self._keys)
        if retuned:
            listed = as_options({key: stored[key] for key in retuned})
            yield f"{folder} goes on with the values that it stored: {listed}"
        if stored["model"] == "starter":  # an own solver's model is known only by its name
            yield f"{folder} began with 0.2; in case its solver loads the starter: {_NEW_STARTER}"

    def _own_keys(self, stored: Settings) -> list[str]:
        return [key for key in [*stored, *self.method.settings] if key.startswith(OWN)]

    def _settings_to_match(self, folder: Path, stored: Settings) -> list[str]:
        is_preset_known = "given" in stored or self.method.is_preset_given
        if is_preset_known and _stored_preset(folder, stored) not in (None, self.method.preset):
            return self._keys
        given = {"solver", *given_settings(self.method), *stored.get("given", [])}
        own_code = {key for key in self._keys if "#" in str(stored.get(key))}  # never run from here
        return [key for key in self._keys if key in given | own_code]

    def _differences(self, stored: Settings, config: Config, keys: list[str]) -> dict[str, str]:
        """A setting that the folder does not know counts as having its default."""
        before = fixed_settings(Config()) | dict(stored)
        now = self._basics | fixed_settings(config)
        found = differences(
            {key: before[key] for key in keys if key in before and is_set(key, before[key])},
            {key: now[key] for key in keys if key in now and is_set(key, now[key])},
        )
        if "model" in found and stored["model"] == _STARTER_OF_0_2:
            found["model"] = f"the starter of 0.2 ({_NEW_STARTER})"
        return found


def given_settings(method: Method) -> dict[str, Any]:
    """Return the settings that the user gave, as far as they change what a job means."""
    values = fixed_settings(method.config)
    return {
        key: values[key]
        for key in sorted(method.settings)
        if key in values and method.description.reads(key)
    }


def choose_folder(
    out: Path | None, name: str, folder_key: object, mismatch: Callable[[Path], str | None]
) -> Path:
    """Return `out`, or else the first default folder that is free or holds this very job."""
    if out is not None:
        cause = mismatch(out)
        if cause:
            raise OtherJob(f"{out}: holds a run with {cause}; choose another folder")
        return out
    first = Path("runs", f"{safe_name(name)}-{stable_hash(folder_key)[:8]}")
    folders = (Path(f"{first}-{number}") if number > 1 else first for number in count(1))
    return next(folder for folder in folders if not mismatch(folder))


def _stored_preset(folder: Path, stored: Settings) -> str | None:
    """Where the manifest does not name the preset, the report does, if the run has ended once."""
    if "preset" in stored:
        return str(stored["preset"])
    with suppress(InputError):
        return read_versioned(folder / REPORT).get("preset")
    return None


def _with_values(method: Method) -> dict[str, Any]:
    values = fixed_settings(method.config)
    return {key: values.get(key, given) for key, given in method.settings.items()}
