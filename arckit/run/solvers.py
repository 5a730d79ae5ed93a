"""A run's method is its solver with a model and settings. The solver is looked up here."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from arckit.config import Config
from arckit.llm.model_files import default_preset
from arckit.presets import configure, dotted
from arckit.ranking import find_rule
from arckit.solver import Description, FoundModel, Setup
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.plugins import Plugin
from arckit.support.settings import Settings
from arckit.tasks.task import TaskSet

# Each is imported only when it is used.
SOLVERS = {
    "llm": "arckit.llm.description:LanguageModelDescription",
    "prompting": "arckit.prompting.solver:PromptingDescription",
    "programs": "arckit.programs.solver:ProgramsDescription",
    "hrm": "arckit.hrm.description:HrmDescription",
}
_OWN = "arckit.run.own:OwnDescription"
_SUBCLASS = "arckit.run.own:SubclassDescription"


@dataclass(frozen=True)
class Method:
    description: Description
    model: str
    preset: str
    is_preset_given: bool
    settings: dict[str, Any]  # that the user gave, by dotted key
    config: Config

    def find_model(self, tasks: TaskSet) -> FoundModel:
        try:
            return self.description.find_model(self.model, self.config, tasks)
        except InputError:
            for other in built_in_descriptions():
                is_its_model = other.hint and Path(self.model, other.marker).exists()
                if is_its_model and other.name != self.description.name:
                    raise InputError(f"{self.model}: {other.hint}") from None
            raise


def choose_method(model: PathLike, preset: str | None, settings: Settings | None) -> Method:
    """Without a preset, take the one that suits the model."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model: expected a name or a folder, got {model!r}")
    name = os.fspath(model)
    if not isinstance(model, str) and not os.path.lexists(model):
        name = str(Path(model).expanduser().absolute())  # a path is never a name on the hub
    config = configure(preset, settings)
    config.check_own_settings()
    description = describe_solver(config)
    chosen = preset or "starter"
    if preset is None and description.reads("model.nf4") and name:
        with suppress(InputError):  # it is no language model, and `find_model` will judge that
            chosen = default_preset(name)
        config = configure(chosen, settings)
    return Method(description, name, chosen, preset is not None, dotted(settings), config)


def describe_solver(config: Config) -> Description:
    if not isinstance(config.score.rule, Plugin):
        find_rule(config.score.rule)  # this refuses an unknown name, and runs no code
    if not isinstance(config.solver, Plugin) and config.solver not in SOLVERS:
        expected = f"{', '.join(SOLVERS)}, file.py:name or module:name"
        raise InputError(f"setting solver: expected {expected}, got {config.solver!r}")
    own = _SUBCLASS if config.has_language_model_solver else _OWN
    description: Description = resolve_name(SOLVERS.get(config.solver, own))()
    return description


def built_in_descriptions() -> list[Description]:
    descriptions = []
    for name in SOLVERS.values():
        with suppress(ImportError):  # a kernel carries only the solvers that it uses
            descriptions.append(resolve_name(name)())
    return descriptions


def make_solver(setup: Setup) -> Any:
    """Import and build the solver, which only a worker does."""
    return resolve_name(describe_solver(setup.config).solver)(setup)
