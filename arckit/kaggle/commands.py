"""`arckit kaggle`: building, checking and pushing with Kaggle's own client.

Options are saved to the project's two kernel files, so they stay in force.
"""

import argparse
import re
import shlex
from pathlib import Path

from arckit.kaggle.bundle import WHEELS, build
from arckit.kaggle.preflight import check, check_parameters
from arckit.kaggle.project import EDITIONS, PLACEHOLDER, SLUG, Project
from arckit.llm.model_files import read_card
from arckit.run.solvers import SOLVERS
from arckit.support.errors import InputError, RunError
from arckit.support.files import write_json
from arckit.support.settings import add_set_option, flatten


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


def push_kernel(project: Project) -> str:
    """Returns what to do next."""
    url, version = _upload(project.folder)
    submit = [
        *("kaggle", "competitions", "submit", project.sources("competition")[0]),
        *("-k", project.metadata["id"], "-v", str(version), "-f", "submission.json"),
        *("-m", f"arckit {project.parameters.get('preset', 'starter')}"),
    ]
    return f"Pushed {url}\nOnce its commit run has succeeded:\n{shlex.join(submit)}"


def push_wheels(project: Project) -> str:
    if not project.wheels:
        raise InputError("kernel-metadata.json: kernel_sources names no wheels kernel")
    url, _ = _upload(project.folder / WHEELS)
    return f"Pushed {url}\nOnce it has run:\narckit kaggle push"


def describe_model(folder: Path, owner: str, slug: str, license: str) -> str:
    """Write the two files that `kaggle models` needs. Returns the commands to run."""
    fitting = [s.framework for s in SOLVERS.values() if (folder / s.marker).exists()]
    if (framework := min(fitting, default="Transformers")) == "Transformers":
        read_card(folder)
    if owner == PLACEHOLDER or not re.fullmatch(SLUG, owner):
        raise InputError("owner: give --owner YOUR_KAGGLE_NAME")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", slug):
        raise InputError(f"slug: expected lower-case letters, digits and hyphens, got {slug!r}")
    model = {
        "ownerSlug": owner,
        "slug": slug,
        "title": slug,
        "isPrivate": True,
        "description": "A model for ARC tasks, to be run with arckit.",
    }
    instance = {
        "ownerSlug": owner,
        "modelSlug": slug,
        "instanceSlug": "default",
        "framework": framework[0].lower() + framework[1:],
        "licenseName": license,
    }
    try:
        write_json(folder / "model-metadata.json", model, indent=2)
        write_json(folder / "model-instance-metadata.json", instance, indent=2)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    path = shlex.quote(str(folder.resolve()))
    return (
        f"kaggle models create -p {path}\n"
        f"kaggle models instances create -p {path}\n"
        f"arckit kaggle push --model {owner}/{slug}/{framework}/default/1"
    )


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
