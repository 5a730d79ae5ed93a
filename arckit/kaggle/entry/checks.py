"""`arckit kaggle check`: what Kaggle would reject without a word, or accept to our cost."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import decode_source, find_spec
from pathlib import Path
from typing import NamedTuple

from arckit.kaggle.entry.bundle import Bundle, solving_bundle
from arckit.kaggle.entry.metadata import metadata_problems
from arckit.kaggle.entry.notebooks import read_parameters
from arckit.kaggle.entry.project import METADATA, Project, presets_for
from arckit.presets import PRESETS, configure
from arckit.run.clock import parse_duration
from arckit.run.solvers import describe_solver
from arckit.run.stages import Stage
from arckit.support.errors import InputError, warn
from arckit.support.settings import as_whole

_MAX_HOURS = 12
_MAX_LORA_RANK_ON_T4 = 128  # for NVARC's model, unless it is quantized


class Mistake(NamedTuple):
    parameter: str  # The message says where this one was given.
    cause: str


def check(project: Project) -> None:
    """Raise an error at the first reason not to push."""
    check_parameters(project)
    problems = metadata_problems(project)
    if problems:
        raise InputError(f"{project.folder / METADATA}: {'; '.join(problems)}")

    for mistake in _local_parameters(project):
        raise InputError(f"{project.place(mistake.parameter)}: {mistake.cause}")
    for number, stage in enumerate(project.stages, 1):
        for mistake in _stage_mistakes(project, stage):
            if project.has_stages:
                raise InputError(f"{project.place('stages')}: stage {number}: {mistake.cause}")
            raise InputError(f"{project.place(mistake.parameter)}: {mistake.cause}")

    bundle = solving_bundle(project)
    _check_imports(project, bundle)
    _check_built(project.notebook, bundle)


def check_parameters(project: Project) -> None:
    """Refuse the parameters that no run would take, on Kaggle or here."""
    given = project.parameters
    preset = given.get("preset")
    is_known_preset = preset in [None, *PRESETS]
    with _naming_place(project, "settings" if is_known_preset else "preset"):
        describe_solver(configure(project.preset, given["settings"]))
    with _naming_place(project, "stages"):
        _ = project.stages
    for name, minimum in {"seed": 0, "workers": 0, "limit": 1}.items():
        with _naming_place(project, name):
            as_whole(name, given.get(name), minimum)
    if given.get("seed", 0) is None:
        raise InputError(f"{project.place('seed')}: seed: expected a whole number, got null")
    if "time_limit" in given:
        with _naming_place(project, "time_limit"):
            check_time_limit(given["time_limit"])


def check_time_limit(limit: str | float | None) -> None:
    if parse_duration(limit) > _MAX_HOURS * 3600:
        raise InputError(f"time_limit must be set, and at most {_MAX_HOURS}h")
    if not str(limit)[-1].isalpha():
        raise InputError("time_limit needs a unit, as in 11.5h")


@contextmanager
def _naming_place(project: Project, parameter: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{project.place(parameter)}: {error}") from None


def _local_parameters(project: Project) -> Iterator[Mistake]:
    """Find the parameters that suit only a run on the user's machine."""
    given = project.parameters
    if given.get("limit") is not None:
        yield Mistake("limit", "remove limit, or the rerun would leave the other tasks unsolved")
    if given.get("skip_faulty"):
        cause = "remove skip_faulty: a submission that lacks a task is not scored"
        yield Mistake("skip_faulty", cause)
    if given.get("workers") == 0:
        cause = "workers must not be 0, or the kernel could not restart a worker that fails"
        yield Mistake("workers", cause)

    if "competition" in given and given["competition"] not in project.sources("competition"):
        cause = f"remove competition, which comes from competition_sources in {METADATA}"
        yield Mistake("competition", cause)
    uses_wheels = given.get("wheels") or project.wheels
    if "wheels" in given and uses_wheels and given["wheels"] not in project.sources("kernel"):
        yield Mistake("wheels", f"remove wheels, which comes from kernel_sources in {METADATA}")
    if given.get("evaluate"):
        cause = "remove evaluate; `arckit kaggle push --evaluate` makes a kernel of its own"
        yield Mistake("evaluate", cause)

    paths = {name: given.get(name) for name in ("tasks", "solutions", "out")}
    training_tasks = given["settings"].get("hrm.training_tasks")
    if training_tasks and not any(map(Path(training_tasks).is_relative_to, project.includes)):
        paths["settings.hrm.training_tasks"] = training_tasks
    for name, path in paths.items():
        if path is not None and not str(path).startswith("/kaggle/"):
            yield Mistake(name, f"{name} must be a path under /kaggle/, or be left out")


def _stage_mistakes(project: Project, stage: Stage) -> Iterator[Mistake]:
    """Find where a stage's settings do not fit its model, the card or the wheelhouse."""
    config = stage.config
    solver = describe_solver(config)

    is_attached = stage.model in project.sources("model") or stage.model.startswith("/kaggle/")
    wants_model = solver.needs_model or stage.model not in ("", "starter")
    if wants_model and not is_attached:
        cause = f"model must be a path under /kaggle/, or one of model_sources in {METADATA}"
        yield Mistake("model", cause)
    if config.prompting.endpoint and not config.prompting.server:
        cause = "the kernel is offline, so prompting.endpoint needs prompting.server"
        yield Mistake("settings", cause)
    if project.is_on_t4 and solver.reads("model.dtype") and config.model.dtype == "bfloat16":
        yield Mistake("settings", "a T4 has no bfloat16; remove model.dtype")

    finetunes_language_model = solver.needs_model and solver.reads("model.nf4")
    if finetunes_language_model:
        yield from _preset_mistakes(project, stage)
        yield from _wheelhouse_mistakes(project, stage)


def _preset_mistakes(project: Project, stage: Stage) -> Iterator[Mistake]:
    train = stage.config.train
    fitting = presets_for(stage.model)
    if fitting and stage.preset not in fitting:
        cause = f"preset {stage.preset} is not for the model {stage.model}; use {fitting[0]}"
        yield Mistake("preset", cause)
    if not train.enabled:
        return
    if fitting and not train.gradient_checkpointing:
        cause = f"{stage.model} does not fit the card without train.gradient_checkpointing"
        yield Mistake("settings", cause)

    is_large = train.lora_rank > _MAX_LORA_RANK_ON_T4 and not stage.config.model.nf4
    if project.is_on_t4 and stage.preset == "nvarc-2025" and is_large:
        advice = "--set model.nf4=true train.optimizer=adamw8bit, or an --edition with L4s"
        yield Mistake("preset", f"preset {stage.preset} does not fit a T4; give {advice}")


def _wheelhouse_mistakes(project: Project, stage: Stage) -> Iterator[Mistake]:
    model = stage.config.model
    train = stage.config.train
    needs_bitsandbytes = model.nf4 or (train.enabled and train.optimizer == "adamw8bit")
    needs_unsloth = model.backend == "unsloth"

    if not project.wheels and (needs_bitsandbytes or needs_unsloth):
        package = "bitsandbytes" if needs_bitsandbytes else "unsloth"
        cause = f"Kaggle's image lacks {package}, and kernel_sources names no wheels kernel"
        yield Mistake("wheels", cause)
    if project.wheels and needs_unsloth:
        script = project.wheels_script
        wheels = read_parameters(script)
        if not wheels.get("unsloth", True) and "unsloth" not in str(wheels.get("requirements")):
            cause = f"model.backend is unsloth, but {script} leaves it out of the wheelhouse"
            yield Mistake("settings", cause)


def _check_imports(project: Project, bundle: Bundle) -> None:
    """Look at the imports that are neither carried nor installed here.

    A module of the user's would be missing in the kernel. Kaggle's image may have any other.
    """
    carried = {part.partition(".")[0] for name in bundle.own_files for part in name.split("/")}
    sources = {project.script: bundle.python}
    sources |= {path: decode_source(path.read_bytes()) for path in bundle.modules.values()}
    for path, source in sources.items():
        for name in _imported_packages(source):
            if name in carried or name in sys.modules or find_spec(name):
                continue
            if "sys.path" in source or any(project.folder.glob(f"[!.]*/{name}.py")):
                advice = "give it to --include, or put it beside the file that imports it"
                raise InputError(f"{path}: the kernel would not carry {name}; {advice}")
            warn([f"{path}: imports {name}, which Kaggle's image or the wheelhouse must have"])
    if any(stage.config.prompting.server for stage in project.stages):
        warn(["the wheelhouse needs openai and your server; name them in notebooks/wheels.py"])


def _imported_packages(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _check_built(notebook: Path, bundle: Bundle) -> None:
    expected = bundle.text().encode()
    if not notebook.exists() or notebook.read_bytes() != expected:
        raise InputError(f"{notebook}: missing or out of date; run `arckit kaggle build`")
