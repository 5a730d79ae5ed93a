"""`arckit kaggle`. Options are saved to the project's two kernel files, so they stay in force."""

import argparse
from pathlib import Path

from arckit.kaggle.bundle import build
from arckit.kaggle.preflight import check, check_parameters
from arckit.kaggle.project import EDITIONS, PLACEHOLDER, Project
from arckit.kaggle.upload import describe_model, push_kernel, push_wheels
from arckit.settings import add_set_option, flatten


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    building = commands.add_parser("build", help="write the notebooks that Kaggle accepts")
    checking = commands.add_parser("check", help="find what Kaggle would silently get wrong")
    pushing = commands.add_parser("push", help="build, check and upload")
    model = commands.add_parser("model", help="write the metadata for uploading a model folder")
    for command, action in (
        (building, _build),
        (checking, _check),
        (pushing, _push),
        (model, _model),
    ):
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
    for path in build(project):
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
    print(push_wheels(project) if options.wheels else push_kernel(project))


def _model(options: argparse.Namespace) -> None:
    owner = options.owner or Project.read(Path()).owner
    print(describe_model(options.folder, owner, options.slug, options.license))
