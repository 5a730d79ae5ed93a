"""Kaggle ignores or misreads much of `kernel-metadata.json` without a word, so we check it."""

import re
from collections.abc import Iterator

from arckit.kaggle.entry.project import EDITIONS, METADATA, PLACEHOLDER, SLUG, T4, Project
from arckit.run.solvers import describe_solver
from arckit.support.errors import unknown

# Each of these keys must have this value, for this reason.
_REQUIRED = {
    "language": ("python", "the kernel is in Python"),
    "kernel_type": ("notebook", "the kernel is a notebook"),
    "enable_internet": ("false", "Kaggle's default is on, and such a kernel cannot be submitted"),
    "enable_gpu": ("true", "the model needs a GPU"),
}
# Each kind of source has names of this pattern, which a message describes like this.
_SOURCES = {
    "competition": (SLUG, "a competition's slug"),
    "dataset": (rf"{SLUG}/{SLUG}(/\d+)?", "owner/slug"),
    "kernel": (rf"{SLUG}/[\w-]{{5,}}(/\d+)?", "owner/slug"),
    "model": (rf"{SLUG}/{SLUG}/[A-Z]\w*/{SLUG}/\d+", "owner/model/Framework/variation/N"),
}
_KEYS = [
    "id",
    "title",
    "code_file",
    "is_private",
    "machine_shape",
    "enable_tpu",
    "keywords",
    "docker_image",
    "docker_image_pinning_type",
    *_REQUIRED,
    *(f"{kind}_sources" for kind in _SOURCES),
]


def metadata_problems(project: Project) -> list[str]:
    return [
        *_key_problems(project),
        *_name_problems(project),
        *_source_problems(project),
        *_competition_problems(project),
        *_model_problems(project),
    ]


def _key_problems(project: Project) -> Iterator[str]:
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


def _name_problems(project: Project) -> Iterator[str]:
    kernel = project.kernel_id()
    owners = [name.partition("/")[0] for name in [kernel, *project.sources("kernel")]]
    if any(owner == PLACEHOLDER or owner.startswith("INSERT_") for owner in owners):
        yield "the owner is a placeholder: give --owner YOUR_KAGGLE_NAME"

    title = str(project.metadata.get("title", ""))
    slug_of_title = "-".join(re.findall(r"[a-z0-9]+", title.lower()))
    if not re.fullmatch(rf"{SLUG}/[\w-]{{5,}}", kernel):
        yield "id must be owner/slug, with a slug of 5 or more characters"
    elif not 5 <= len(title) <= 50:
        yield "title must have 5 to 50 characters"
    elif slug_of_title != kernel.partition("/")[2].lower():
        yield "title must spell the slug in id, or Kaggle makes a kernel of another name"


def _source_problems(project: Project) -> Iterator[str]:
    for kind, (pattern, form) in _SOURCES.items():
        for source in project.sources(kind):
            if not re.fullmatch(pattern, source):
                yield f"{kind}_sources has {source}, which is not {form}"


def _competition_problems(project: Project) -> Iterator[str]:
    machines = {edition.competition: edition.machine for edition in EDITIONS.values()}
    competitions = project.sources("competition")
    if len(competitions) != 1 or competitions[0] not in machines:
        yield f"competition_sources must hold one of {', '.join(machines)}"
        return
    [competition] = competitions
    allowed = sorted({T4, machines[competition]})  # Every edition allows a T4.
    if project.metadata.get("machine_shape") not in allowed:
        yield f"machine_shape must be {' or '.join(allowed)} for {competition}"


def _model_problems(project: Project) -> Iterator[str]:
    """Check the attached models, unless a parameter or a stage says which of them to use."""
    if project.place("model") != METADATA or project.has_stages:
        return
    models = project.sources("model")
    solver = describe_solver(project.stages[0].config)
    has_language_model = any("/Transformers/" in model for model in models)
    if has_language_model and solver.framework != "Transformers":
        yield "model_sources has a language model; to start from random weights give --model ''"
    elif len(models) > 1 or (solver.needs_model and not models):
        yield "model_sources must hold exactly one model"
