"""`arckit kaggle check`: what Kaggle would reject without a word, or accept to our cost."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from arckit.kaggle.entry import bundle
from arckit.kaggle.entry.notebooks import cell_values
from arckit.kaggle.entry.project import EDITIONS, METADATA, PLACEHOLDER, SLUG, Project
from arckit.presets import PRESETS
from arckit.run.budget import parse_duration
from arckit.run.solvers import describe_solver
from arckit.run.stages import Stage
from arckit.support.errors import InputError, unknown, warn
from arckit.support.settings import as_whole

_MAX_BYTES = 1_000_000
_MAX_HOURS = 12
_T4 = "NvidiaTeslaT4"  # which every edition allows
_REQUIRED = {
    "language": ("python", "the kernel is in Python"),
    "kernel_type": ("notebook", "the kernel is a notebook"),
    "enable_internet": ("false", "Kaggle's default is on, and such a kernel cannot be submitted"),
    "enable_gpu": ("true", "the model needs a GPU"),
}
_SOURCES = {
    "competition": (SLUG, "a competition's slug"),
    "dataset": (rf"{SLUG}/{SLUG}(/\d+)?", "owner/slug"),
    "kernel": (rf"{SLUG}/[\w-]{{5,}}(/\d+)?", "owner/slug"),
    "model": (rf"{SLUG}/{SLUG}/[A-Z]\w*/{SLUG}/\d+", "owner/model/Framework/variation/N"),
}
_KEYS = [
    *("id", "title", "code_file", "is_private", "machine_shape", "enable_tpu", "keywords"),
    *("docker_image", "docker_image_pinning_type", *_REQUIRED),
    *(f"{kind}_sources" for kind in _SOURCES),
]
# What the public checkpoints' names contain, and their presets, with the usual one first.
_FAMILIES = {
    "nemomini|architects": (
        "architects-plus",
        "architects-2024",
        "architects-2024-local",
        "poe-2025",
    ),
    "qwen3_4b_grids": ("nvarc-2025",),
}


def check(project: Project) -> None:
    check_parameters(project)
    if problems := list(_metadata_problems(project)):
        raise InputError(f"{project.folder / METADATA}: {'; '.join(problems)}")
    for key, problem in _local_parameters(project):
        raise InputError(f"{project.place(key)}: {problem}")
    for number, stage in enumerate(project.stages, 1):
        for key, problem in _misfits(project, stage):
            is_staged = project.parameters.get("stages")
            place = (
                f"{project.place('stages')}: stage {number}" if is_staged else project.place(key)
            )
            raise InputError(f"{place}: {problem}")
    _check_imports(project)
    notebook = project.notebook
    if not notebook.exists() or notebook.read_bytes() != bundle.submit_notebook(project).encode():
        raise InputError(f"{notebook}: missing or out of date; run `arckit kaggle build`")
    if (size := notebook.stat().st_size) >= _MAX_BYTES:
        raise InputError(f"{notebook}: {size:,} bytes, but Kaggle takes under {_MAX_BYTES:,}")


def check_parameters(project: Project) -> None:
    given = project.parameters
    with _at(project, "settings" if given.get("preset", "starter") in [*PRESETS] else "preset"):
        describe_solver(project.config)
    with _at(project, "stages"):
        _ = project.stages
    for name, least in (("seed", 0), ("workers", 1), ("limit", 1)):
        with _at(project, name):
            as_whole(name, given.get(name), least)
            if name == "seed" and given.get(name, 0) is None:
                raise InputError("seed: expected a whole number, got null")
    if "time_limit" in given:
        with _at(project, "time_limit"):
            check_time(given["time_limit"])


def check_time(limit: str | float | None) -> None:
    if parse_duration(limit) > _MAX_HOURS * 3600:
        raise InputError(f"time_limit must be set, and at most {_MAX_HOURS}h")
    if not str(limit)[-1].isalpha():
        raise InputError("time_limit needs a unit, as in 11.5h")


@contextmanager
def _at(project: Project, key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{project.place(key)}: {error}") from None


def _check_imports(project: Project) -> None:
    """Of what is neither carried nor installed here. Kaggle's image may still have a package."""
    files = bundle.own_files(project)
    carried = {part for name in files for part in Path(name).with_suffix("").parts}
    for path in (project.script, *files.values()):
        source = path.read_text("utf-8", "replace")
        for name in re.findall(r"(?m)^[ \t]*(?:import|from(?= +[\w.]+ +import)) +(\w+)", source):
            if name in carried or name in sys.modules or find_spec(name):
                continue
            if "sys.path" in source or any(project.folder.glob(f"[!.]*/{name}.py")):
                advice = "put it beside the file that imports it, or import it through its folder"
                raise InputError(f"{path}: the kernel would not carry {name}; {advice}")
            warn([f"{path}: imports {name}, which Kaggle's image or the wheelhouse must have"])
    if any(stage.config.prompting.server for stage in project.stages):
        warn(["the wheelhouse needs openai and your server; name them in notebooks/wheels.py"])


def _local_parameters(project: Project) -> Iterator[tuple[str, str]]:
    given = project.parameters
    if given.get("limit") is not None:
        yield "limit", "remove limit, or the rerun would leave the other tasks unsolved"
    if given.get("skip_faulty"):
        yield "skip_faulty", "remove skip_faulty: a submission that lacks a task is not scored"
    for name, kind in (("competition", "competition"), ("wheels", "kernel")):
        is_unset = name == "wheels" and not given.get(name) and not project.wheels
        if name in given and not is_unset and given[name] not in project.sources(kind):
            yield name, f"remove {name}, which comes from {kind}_sources in {METADATA}"
    if given.get("evaluate"):
        yield (
            "evaluate",
            "remove evaluate; `arckit kaggle push --evaluate` makes a kernel of its own",
        )
    paths = {name: given.get(name) for name in ("tasks", "solutions", "out")}
    paths["settings.hrm.training_tasks"] = given["settings"].get("hrm.training_tasks") or None
    for name, path in paths.items():
        if path is not None and not str(path).startswith("/kaggle/"):
            yield name, f"{name} must be a path under /kaggle/, or be left out"


def _misfits(project: Project, stage: Stage) -> Iterator[tuple[str, str]]:
    """Between the settings and the model, the card or the wheelhouse."""
    config, preset, model = stage.config, stage.preset, stage.model
    reads, is_at_hand = (solver := describe_solver(config)).reads, model in ("", "starter")
    is_attached = model in project.sources("model") or model.startswith("/kaggle/")
    if not is_attached and (solver.needs_model or not is_at_hand):
        yield "model", f"model must be a path under /kaggle/, or one of model_sources in {METADATA}"
    if config.prompting.endpoint and not config.prompting.server:
        yield "settings", "the kernel is offline, so prompting.endpoint needs prompting.server"
    is_t4 = project.metadata.get("machine_shape") == _T4
    if is_t4 and config.model.dtype == "bfloat16" and reads("model.dtype"):
        yield "settings", "a T4 has no bfloat16; remove model.dtype"
    if not (solver.needs_model and reads("model.nf4")):  # the rest is of a model to fine-tune
        return
    trains = config.train.enabled
    for name, presets in _FAMILIES.items():
        if not re.search(name, model, re.IGNORECASE):
            continue
        if preset not in presets:
            yield "preset", f"preset {preset} is not for the model {model}; use {presets[0]}"
        if trains and not config.train.gradient_checkpointing:
            yield "settings", f"{model} does not fit the card without train.gradient_checkpointing"
    if (
        is_t4
        and trains
        and preset == "nvarc-2025"
        and config.train.lora_rank > 128
        and not config.model.nf4
    ):
        advice = "--set model.nf4=true train.optimizer=adamw8bit, or an --edition with L4s"
        yield "preset", f"preset {preset} does not fit a T4; give {advice}"
    needs_4_bits = config.model.nf4 or (trains and config.train.optimizer == "adamw8bit")
    if not project.wheels and (needs_4_bits or config.model.backend == "unsloth"):
        package = "bitsandbytes" if needs_4_bits else "unsloth"
        yield "wheels", f"Kaggle's image lacks {package}, and kernel_sources names no wheels kernel"
    if config.model.backend == "unsloth" and project.wheels:
        wheels = cell_values(script := project.folder / "notebooks" / "wheels.py")
        if not wheels.get("unsloth", True) and "unsloth" not in str(wheels.get("requirements")):
            yield (
                "settings",
                f"model.backend is unsloth, but {script} leaves it out of the wheelhouse",
            )


def _metadata_problems(project: Project) -> Iterator[str]:
    metadata = project.metadata
    for key in metadata:
        if key == "id_no":
            yield "remove id_no, which would overwrite that kernel whatever id says"
        elif key not in _KEYS:
            yield f"{unknown('key', key, _KEYS)} (Kaggle would ignore it)"
    for key, (value, reason) in _REQUIRED.items():
        if str(metadata.get(key)).lower() != value:
            yield f"{key} must be {value}: {reason}"
    if str(metadata.get("is_private", True)).lower() not in ("true", "false"):
        yield "is_private must be true or false"
    if metadata.get("docker_image_pinning_type") not in (None, "original", "latest"):
        yield "docker_image_pinning_type must be original or latest"
    yield from _name_problems(project)
    yield from _source_problems(project)


def _name_problems(project: Project) -> Iterator[str]:
    name, title = str(project.metadata.get("id")), str(project.metadata.get("title", ""))
    owners = [source.partition("/")[0] for source in [name, *project.sources("kernel")]]
    if any(owner == PLACEHOLDER or owner.startswith("INSERT_") for owner in owners):
        yield "the owner is a placeholder: give --owner YOUR_KAGGLE_NAME"
    if not re.fullmatch(rf"{SLUG}/[\w-]{{5,}}", name):
        yield "id must be owner/slug, with a slug of 5 or more characters"
    elif not 5 <= len(title) <= 50:
        yield "title must have 5 to 50 characters"
    elif "-".join(re.findall(r"[a-z0-9]+", title.lower())) != name.partition("/")[2].lower():
        yield "title must spell the slug in id, or Kaggle makes a kernel of another name"


def _source_problems(project: Project) -> Iterator[str]:
    for kind, (pattern, form) in _SOURCES.items():
        for source in project.sources(kind):
            if not re.fullmatch(pattern, source):
                yield f"{kind}_sources has {source}, which is not {form}"
    machines, competitions = dict(EDITIONS.values()), project.sources("competition")
    if len(competitions) != 1 or competitions[0] not in machines:
        yield f"competition_sources must hold one of {', '.join(machines)}"
    elif project.metadata.get("machine_shape") not in (shapes := {_T4, machines[competitions[0]]}):
        yield f"machine_shape must be {' or '.join(sorted(shapes))} for {competitions[0]}"
    if project.place("model") == METADATA and not project.parameters.get("stages"):
        models, solver = project.sources("model"), describe_solver(project.config)
        if solver.framework != "Transformers" and any("/Transformers/" in m for m in models):
            yield "model_sources has a language model; to start from random weights give --model ''"
        elif len(models) != 1 and (models or solver.needs_model):
            yield "model_sources must hold exactly one model"
