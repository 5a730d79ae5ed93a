"""A user lists the stages of a run, which are solvers that work in turn or in the background."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import Field, StrictBool, ValidationError

from arckit.config import Config
from arckit.presets import configure, dotted
from arckit.run.solvers import describe_solver
from arckit.support.errors import InputError, unknown
from arckit.support.files import PathLike, read_json
from arckit.support.plugins import Plugin
from arckit.support.settings import OWN, Settings, adapter_of, describe
from arckit.tasks.task import excerpt

StageSource = PathLike | Sequence[Mapping[str, Any]]
_Share = Annotated[float, Field(gt=0, le=1, strict=True)]


@dataclass(frozen=True)
class Stage:
    preset: str | None  # None is the one that suits the model
    model: str
    settings: dict[str, Any]
    time: _Share | None = None  # of what is left; by default the stages share it equally
    tasks: _Share = 1
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] = 1
    background: StrictBool = False  # it starts with the run, and gets no GPU
    workers: Annotated[int, Field(ge=0, strict=True)] | None = None

    @cached_property
    def config(self) -> Config:
        """Without a preset this uses `starter`, because the model's files are not read."""
        return configure(self.preset, self.settings)

    @property
    def options(self) -> dict[str, Any]:
        return {"preset": self.preset, "model": self.model, "settings": self.settings}


def read_stages(
    source: StageSource,
    preset: str | None = None,
    model: PathLike = "starter",
    settings: Settings | None = None,
) -> list[Stage]:
    """The run's own preset, model and settings are the defaults of its stages."""
    place = "stages"
    entries = cast(Any, source)
    if isinstance(source, str | os.PathLike):
        place = os.fspath(source)
        entries = read_json(Path(source).expanduser())
    if not isinstance(entries, list | tuple) or not entries:
        raise InputError(f"{place}: expected a list of stages, got {excerpt(entries)}")

    usual = Stage(preset, os.fspath(model), dotted(settings))
    usual_solver = usual.config.solver
    stages = []
    for number, entry in enumerate(entries, 1):
        try:
            stages.append(_read_stage(entry, usual))
        except (InputError, ValidationError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{place}: stage {number}: {cause}") from None

    for name in usual.config.my:
        if not any(stage.config.takes(name) for stage in stages):
            raise InputError(f"setting my.{name}: no stage's code has a parameter {name}")

    without_model = [n for n, entry in enumerate(entries) if entry.get("model") is None]
    unsuited = [n for n in without_model if not _suits_model(stages[n], usual_solver)]
    if len(unsuited) < len(stages):  # else the run's model can only be meant for them
        for index in unsuited:
            stages[index] = replace(stages[index], model="starter")
    return stages


def _suits_model(stage: Stage, runs_solver: str) -> bool:
    """Say whether the stage can use the run's model: it has the run's solver, or the user's own."""
    solver = stage.config.solver
    return solver == runs_solver or isinstance(solver, Plugin)


def time_share(stages: Sequence[Stage], index: int) -> float:
    """Return a stage's share of the time that is left when it starts."""
    to_come = sum(not stage.background for stage in stages[index:])
    return stages[index].time or (1 if stages[index].background else 1 / to_come)


def _read_stage(entry: Any, usual: Stage) -> Stage:
    if not isinstance(entry, Mapping):
        raise InputError(f"expected an object, got {excerpt(entry)}")
    known = [field.name for field in fields(Stage)]
    for key in entry:
        if key not in known:
            raise unknown("key", str(key), known)
    given = {k: str(x) if isinstance(x, Path) else x for k, x in entry.items() if x is not None}
    stage: Stage = adapter_of(Stage).validate_python(usual.options | {"settings": {}} | given)
    stage = replace(stage, settings=_all_settings(stage, usual, has_own_preset="preset" in given))
    stage.config.check_own_settings()
    describe_solver(stage.config)  # this refuses an unknown solver or rule
    if stage.background and stage.config.prompting.server:
        raise InputError("background: such a stage gets no GPU, so it starts no prompting.server")
    return stage


def _all_settings(stage: Stage, usual: Stage, has_own_preset: bool) -> dict[str, Any]:
    """Add those of the run's settings that apply to the stage."""
    shared = dict(usual.settings)
    if has_own_preset:  # that has a solver of its own
        shared.pop("solver", None)
    own = dotted(stage.settings)
    config = configure(stage.preset, shared | own)
    for name in usual.config.my:
        if not config.takes(name):
            del shared[f"{OWN}{name}"]
    return shared | own
