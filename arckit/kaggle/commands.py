"""`arckit kaggle`: building, checking and pushing with Kaggle's own client.

Options are saved to the project's two kernel files, so they stay in force. The check finds what
Kaggle would reject without a word, or accept to our cost.
"""

import argparse
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from arckit.kaggle import bundle
from arckit.kaggle.bundle import EDITIONS, METADATA, PARAMETERS, PLACEHOLDER, SLUG, Project
from arckit.llm.model_files import read_card
from arckit.run.budget import parse_duration
from arckit.run.solvers import SOLVERS, describe_solver
from arckit.support.errors import InputError, RunError
from arckit.support.files import write_json
from arckit.support.settings import add_set_option, check_whole, flatten, unknown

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


def check(project: Project) -> None:
    check_parameters(project)
    if problems := list(_metadata_problems(project)):
        raise InputError(f"{project.folder / METADATA}: {'; '.join(problems)}")
    if problems := list(_local_parameters(project.parameters)):
        raise InputError(f"{project.folder / PARAMETERS}: {'; '.join(problems)}")
    notebook = project.notebook
    if not notebook.exists() or notebook.read_bytes() != bundle.submit_notebook(project).encode():
        raise InputError(f"{notebook}: missing or out of date; run `arckit kaggle build`")
    if (size := notebook.stat().st_size) >= _MAX_BYTES:
        raise InputError(f"{notebook}: {size:,} bytes, but Kaggle takes under {_MAX_BYTES:,}")


def check_parameters(project: Project) -> None:
    given = project.parameters
    try:
        describe_solver(project.config)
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
    elif project.metadata.get("machine_shape") not in (shapes := {_T4, machines[competitions[0]]}):
        yield f"machine_shape must be {' or '.join(sorted(shapes))} for {competitions[0]}"
    if "model" not in project.parameters:
        models, solver = project.sources("model"), describe_solver(project.config)
        if solver.framework != "Transformers" and any("/Transformers/" in m for m in models):
            yield "model_sources has a language model; to start from random weights give --model ''"
        elif len(models) != 1 and (models or solver.needs_model):
            yield "model_sources must hold exactly one model"


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    building = commands.add_parser("build", help="write the notebooks that Kaggle accepts")
    checking = commands.add_parser("check", help="find what Kaggle would silently get wrong")
    pushing = commands.add_parser("push", help="build, check and upload")
    model = commands.add_parser("model", help="write the metadata for uploading a model folder")
    actions = {building: _build, checking: _check, pushing: _push, model: _model}
    for command, action in actions.items():
        command.set_defaults(command=action)
    for command in (building, pushing):
        add = command.add_argument
        add("--owner", metavar="NAME", help="your Kaggle user name")
        add("--edition", choices=EDITIONS, help="which competition, with its machine")
        add("--model", metavar="SOURCE", help="owner/model/Framework/variation/N, or '' for none")
        add("--preset", metavar="NAME")
        add("--time-limit", metavar="DURATION")
        add_set_option(command)
    pushing.add_argument("--wheels", action="store_true", help="push the wheelhouse kernel instead")
    model.add_argument("folder", type=Path, metavar="DIR")
    model.add_argument("--owner", metavar="NAME", help="default: the kernel's")
    model.add_argument("--slug", default="arckit-model", help="default: %(default)s")
    model.add_argument("--license", default="Apache 2.0", help="default: %(default)s")


def _build(options: argparse.Namespace) -> Project:
    project = Project.read(Path())
    if options.owner:
        project.set_owner(options.owner)
    if options.edition:
        project.set_edition(options.edition)
    if options.model is not None:
        project.metadata["model_sources"] = [options.model] if options.model else []
    for name in ("preset", "time_limit"):
        if value := getattr(options, name):
            project.parameters[name] = value
    if options.settings and isinstance(saved := project.parameters.get("settings") or {}, dict):
        project.parameters["settings"] = flatten(saved) | dict(options.settings)
    check_parameters(project)
    for path in bundle.build(project):
        print(f"Built {path} ({path.stat().st_size:,} bytes)")
    project.save()
    if project.owner == PLACEHOLDER:
        print("Before pushing, give --owner YOUR_KAGGLE_NAME.")
    return project


def _check(options: argparse.Namespace) -> None:
    check(Project.read(Path()))
    print("Ready to push.")


def _push(options: argparse.Namespace) -> None:
    check(project := _build(options))
    if options.wheels:
        if not project.wheels:
            raise InputError("kernel-metadata.json: kernel_sources names no wheels kernel")
        url, _ = _upload(project.folder / bundle.WHEELS)
        print(f"Pushed {url}\nOnce it has run:\narckit kaggle push")
        return
    url, version = _upload(project.folder)
    submit = ["kaggle", "competitions", "submit", project.sources("competition")[0]]
    submit += ["-k", project.metadata["id"], "-v", str(version), "-f", "submission.json"]
    submit += ["-m", f"arckit {project.parameters.get('preset', 'starter')}"]
    print(f"Pushed {url}\nOnce its commit run has succeeded:\n{shlex.join(submit)}")


def _model(options: argparse.Namespace) -> None:
    """Write the two files that `kaggle models` needs, and print the commands to run."""
    folder, slug, owner = options.folder, options.slug, options.owner or Project.read(Path()).owner
    fitting = [s.framework for s in SOLVERS.values() if (folder / s.marker).exists()]
    if (framework := min(fitting, default="Transformers")) == "Transformers":
        read_card(folder)
    if owner == PLACEHOLDER or not re.fullmatch(SLUG, owner):
        raise InputError("owner: give --owner YOUR_KAGGLE_NAME")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", slug):
        raise InputError(f"slug: expected lower-case letters, digits and hyphens, got {slug!r}")
    model = {"ownerSlug": owner, "slug": slug, "title": slug, "isPrivate": True}
    model["description"] = "A model for ARC tasks, to be run with arckit."
    instance = {"ownerSlug": owner, "modelSlug": slug, "instanceSlug": "default"}
    instance |= {"framework": framework[0].lower() + framework[1:], "licenseName": options.license}
    try:
        write_json(folder / "model-metadata.json", model, indent=2)
        write_json(folder / "model-instance-metadata.json", instance, indent=2)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    path = shlex.quote(str(folder.resolve()))
    print(f"kaggle models create -p {path}\nkaggle models instances create -p {path}")
    print(f"arckit kaggle push --model {owner}/{slug}/{framework}/default/1")


def _upload(folder: Path) -> tuple[str, int]:
    try:
        import kaggle  # late, because importing it authenticates
    except ImportError:
        raise InputError("pushing needs Kaggle's client: pip install '.[kaggle]'") from None
    if not kaggle.api.config_values.get("username"):
        raise InputError("no Kaggle credentials: run `kaggle auth login`, or set KAGGLE_API_TOKEN")
    try:
        response = kaggle.api.kernels_push(str(folder))
    except (OSError, ValueError) as error:
        raise RunError(f"the push failed: {error}") from None
    # The client exits 0 on all of these, and does not even print a rejected model.
    if response.error:
        raise RunError(f"Kaggle refused the kernel: {response.error}")
    for kind in ("competition", "dataset", "kernel", "model"):
        if rejected := getattr(response, f"invalid_{kind}_sources"):
            advice = "; has `arckit kaggle push --wheels` run?" if kind == "kernel" else ""
            raise RunError(f"Kaggle rejected the {kind} source {', '.join(rejected)}{advice}")
    return response.url, response.version_number
