"""What Kaggle would reject without a word, or accept to our cost."""

import re
from collections.abc import Iterator
from typing import Any

from arckit.answers.solver import Description
from arckit.config import Config
from arckit.kaggle.bundle import submit_notebook
from arckit.kaggle.project import EDITIONS, METADATA, PARAMETERS, PLACEHOLDER, SLUG, Project
from arckit.presets import configure
from arckit.run.budget import parse_duration
from arckit.run.solvers import describe_solver
from arckit.support.errors import InputError
from arckit.support.settings import check_whole, flatten, unknown

_MAX_BYTES = 1_000_000
_MAX_HOURS = 12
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


def check(project: Project) -> None:
    check_parameters(project)
    if problems := list(_metadata_problems(project)):
        raise InputError(f"{project.folder / METADATA}: {'; '.join(problems)}")
    if problems := list(_local_parameters(project.parameters)):
        raise InputError(f"{project.folder / PARAMETERS}: {'; '.join(problems)}")
    notebook = project.notebook
    if not notebook.exists() or notebook.read_bytes() != submit_notebook(project).encode():
        raise InputError(f"{notebook}: missing or out of date; run `arckit kaggle build`")
    if (size := notebook.stat().st_size) >= _MAX_BYTES:
        raise InputError(f"{notebook}: {size:,} bytes, but Kaggle takes under {_MAX_BYTES:,}")


def check_parameters(project: Project) -> None:
    given = project.parameters
    try:
        describe_solver(_config(project))
        check_whole(0, seed=given.get("seed"))
        check_whole(workers=given.get("workers"), limit=given.get("limit"))
        if parse_duration(given.get("time_limit")) > _MAX_HOURS * 3600:
            raise InputError(f"time_limit must be set, and at most {_MAX_HOURS}h")
        if not str(given["time_limit"])[-1].isalpha():
            raise InputError("time_limit needs a unit, as in 11.5h")
    except InputError as error:
        raise InputError(f"{project.folder / PARAMETERS}: {error}") from None


def _local_parameters(given: dict[str, Any]) -> Iterator[str]:
    if given.get("limit") is not None:
        yield "remove limit, or the rerun would leave the other tasks unsolved"
    if given.get("skip_faulty"):
        yield "remove skip_faulty: a submission that lacks a task is not scored"
    training = flatten(given.get("settings") or {}).get("hrm.training_tasks") or None
    paths = {name: given.get(name) for name in ("tasks", "solutions", "model", "out")}
    for name, path in (paths | {"hrm.training_tasks": training}).items():
        if path is not None and not str(path).startswith("/kaggle/"):
            yield f"{name} must be a path under /kaggle/, or be left out"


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
    elif project.metadata.get("machine_shape") not in (
        shapes := sorted({"NvidiaTeslaT4", machines[competitions[0]]})
    ):
        yield f"machine_shape must be {' or '.join(shapes)} for {competitions[0]}"
    if "model" not in project.parameters:
        yield from _model_problems(project.sources("model"), describe_solver(_config(project)))


def _model_problems(models: list[str], solver: Description) -> Iterator[str]:
    if solver.framework != "Transformers" and any("/Transformers/" in m for m in models):
        yield "model_sources has a language model; to start from random weights give --model ''"
    elif len(models) != 1 and (models or solver.needs_model):
        yield "model_sources must hold exactly one model"


def _config(project: Project) -> Config:
    given = project.parameters
    return configure(str(given.get("preset", "starter")), given.get("settings"))
