"""`arckit kaggle`. The options of `build` and `push` are saved, so they stay in force."""

import argparse
import re
import shlex
from itertools import count
from pathlib import Path
from typing import Any

from arckit.generators.arc1d import Arc1D
from arckit.kaggle.entry import bundle, client
from arckit.kaggle.entry.checks import check, check_parameters, check_time
from arckit.kaggle.entry.notebooks import DEMO
from arckit.kaggle.entry.project import EDITIONS, PARAMETERS, PLACEHOLDER, Project, user_name
from arckit.kaggle.entry.rehearsal import rehearse
from arckit.kaggle.kernel import TASKS
from arckit.llm.model_files import read_card
from arckit.run.budget import parse_duration
from arckit.run.folder import REPORT
from arckit.run.report import Run
from arckit.run.solvers import SOLVERS
from arckit.support.errors import InputError, RunError, printable
from arckit.support.files import read_versioned, safe_name, write_json
from arckit.support.options import add_set_option
from arckit.support.settings import as_whole, flatten
from arckit.tasks.load import as_tasks, load_tasks

_KINDS = ("submit", "evaluate", "wheels")
_LAST_PUSH = Path("build", "last-push")
_SHORTEST = 30 * 60  # seconds for an evaluation, which must install and load too


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: object, help: str) -> argparse.ArgumentParser:
        (own := commands.add_parser(name, help=help, description=help)).set_defaults(command=action)
        return own

    building = command("build", _build, "write the notebooks that Kaggle accepts")
    command("check", _check, "find what Kaggle would silently get wrong")
    rehearsing = command("rehearse", _rehearse, "run the built notebook here, as Kaggle would")
    pushing = command("push", _push, "build, check and upload")
    asking = command("status", _status, "say how the last pushed kernel is doing")
    fetching = command("fetch", _fetch, "download the last pushed kernel's run folder")
    model = command("model", _model, "write the metadata for uploading a model folder")
    for each in (building, pushing):
        add = each.add_argument
        add("--owner", metavar="NAME", help="your Kaggle user name")
        add("--edition", choices=EDITIONS, help="which competition, with its machine")
        add(
            "--model",
            nargs="+",
            action="extend",
            metavar="SOURCE",
            help="owner/model/Framework/variation/N, or ''",
        )
        add("--stages", metavar="FILE", help="a JSON list of solvers, which is read at each build")
        add("--preset", metavar="NAME")
        add("--time-limit", metavar="DURATION", help="with --evaluate, for that kernel alone")
        add_set_option(each)
        add(
            "--unset",
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY",
            help="take back a --set",
        )
        kind = each.add_mutually_exclusive_group().add_argument
        kind(
            "--evaluate",
            type=int,
            nargs="?",
            const=True,
            metavar="N",
            help="a kernel that scores the first N public evaluation tasks, or all",
        )
    kind("--wheels", action="store_true", help="push the wheelhouse kernel instead")
    add = rehearsing.add_argument
    add("tasks", nargs="?", metavar="TASKS", help="default: a few generated ones, for a minute")
    add("--solutions", metavar="FILE", help="their test outputs, to get a score")
    add("--limit", type=int, metavar="N", help="only the first N tasks")
    add(
        "--model",
        default="",
        metavar="NAME_OR_DIR",
        help="plays the attached model; default: starter",
    )
    add("--time-limit", metavar="DURATION", help="for this rehearsal alone")
    for each in (asking, fetching):
        kind = each.add_mutually_exclusive_group().add_argument
        for name in _KINDS:
            kind(
                f"--{name}",
                dest="kind",
                action="store_const",
                const=name,
                help="this kernel instead",
            )
    fetching.add_argument(
        "--out", type=Path, metavar="DIR", help="default: a new folder under runs/"
    )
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
        project.metadata["model_sources"] = list(filter(None, options.model))
    asked = {
        "preset": options.preset,
        "stages": options.stages,
        "time_limit": None if options.evaluate else options.time_limit,
    }
    project.saved |= (asked := {name: value for name, value in asked.items() if value is not None})
    saved = project.saved.get("settings") or {}
    if (options.settings or options.unset) and isinstance(saved, dict):
        project.saved["settings"] = settings = flatten(saved) | dict(options.settings)
        for key in options.unset:
            if settings.pop(key, ...) is ... and project.saved.pop(key, ...) is ...:
                raise InputError(f"--unset: {PARAMETERS} has no {key}")
    for name, value in (asked | {"model": next(iter(options.model or ()), None)}).items():
        own = project.given[name].value if name in project.given else value
        if value is not None and own != value:
            raise InputError(f"{project.place(name)}: sets {name} to {own!r}, so change it there")
    check_parameters(project)
    evaluation = _evaluation(project, options)
    built = bundle.build(project, evaluation)
    project.save()
    _show(project, evaluation, built)
    return project


def _evaluation(project: Project, options: argparse.Namespace) -> dict[str, Any]:
    """By default, each of N tasks gets the time that a hidden one would."""
    if options.evaluate is None:
        return {}
    limit = options.time_limit
    if options.evaluate is not True:
        as_whole("evaluate", options.evaluate)
        hidden = 100 if project.parameters.get("competition") == EDITIONS["2024"][0] else 240
        whole = parse_duration(project.parameters.get("time_limit"))
        limit = limit or f"{min(max(whole * options.evaluate / hidden, _SHORTEST), whole):.0f}s"
    check_time(limit := limit or project.parameters.get("time_limit"))
    return {"evaluate": options.evaluate, "time_limit": limit}


def _show(project: Project, evaluation: dict[str, Any], built: list[Path]) -> None:
    lines = ["In force:"]
    for key, (value, place) in project.given.items():
        if place != str(project.script) or value != DEMO.get(key, ...):
            lines.append(f"  {key.removeprefix('settings.')} = {value!r}, from {place}")
    lines += [f"  {key} = {x!r}, in the evaluation kernel alone" for key, x in evaluation.items()]
    for number, stage in enumerate(project.stages if "stages" in project.saved else (), 1):
        lines.append(f"  stage {number}: {stage.config.solver}, {stage.preset}, {stage.model!r}")
    lines += [f"Carried {name}" for name in bundle.own_files(project)]
    lines += [f"Built {path} ({path.stat().st_size:,} bytes)" for path in built]
    if project.owner == PLACEHOLDER:
        lines.append("Before pushing, give --owner YOUR_KAGGLE_NAME.")
    print(*map(printable, lines), sep="\n")


def _check(options: argparse.Namespace) -> None:
    check(Project.read(Path()))
    print("Ready to push.")


def _rehearse(options: argparse.Namespace) -> None:
    as_whole("limit", options.limit)
    check_parameters(project := Project.read(Path()))
    tasks = as_tasks(options.tasks or Arc1D(max_width=12).tasks(8), options.solutions)
    parse_duration(limit := options.time_limit or (None if options.tasks else "1m"))
    bundle.build(project)
    rehearse(project, tasks[: options.limit], options.model, {"time_limit": limit} if limit else {})


def _push(options: argparse.Namespace) -> None:
    check(project := _build(options))
    kind = "wheels" if options.wheels else "evaluate" if options.evaluate else "submit"
    name = bundle.kernel_id(project, kind)
    url, version = client.push(
        project.folder if kind == "submit" else project.folder / "build" / kind
    )
    _LAST_PUSH.write_text(kind)
    submit = ["kaggle", "competitions", "submit", project.sources("competition")[0]]
    submit += ["-k", name, "-v", str(version), "-f", "submission.json"]
    submit += ["-m", f"arckit {project.parameters.get('preset', 'starter')}"]
    then = {
        "wheels": "arckit kaggle push",
        "evaluate": "arckit kaggle fetch",
        "submit": shlex.join(submit),
    }
    print(f"Pushed {url}\nOnce `arckit kaggle status` says that it is complete:\n{then[kind]}")


def _chosen(options: argparse.Namespace) -> str:
    last = _LAST_PUSH.read_text() if _LAST_PUSH.exists() else "submit"
    user_name((project := Project.read(Path())).owner)
    return bundle.kernel_id(project, options.kind or last)


def _status(options: argparse.Namespace) -> None:
    state, failure = client.status(kernel := _chosen(options))
    if failure:
        raise RunError(f"{kernel}: {state} ({failure}); `arckit kaggle fetch` gets its log")
    print(f"{kernel}: {state}")


def _fetch(options: argparse.Namespace) -> None:
    kernel = _chosen(options)
    folders = (Path("runs", f"{safe_name(kernel.partition('/')[2])}-{n}") for n in count(1))
    out = options.out or next(folder for folder in folders if not any(folder.glob("*")))
    if failure := client.fetch(kernel, out):
        raise RunError(f"{kernel} failed ({failure}); its output and log are in {out}")
    print(f"Fetched {out}")
    if (out / REPORT).exists() and (out / TASKS).exists():
        print(Run(out, load_tasks(out / TASKS), {}, read_versioned(out / REPORT)))


def _model(options: argparse.Namespace) -> None:
    """Write the two files that `kaggle models` needs, and print the commands to run."""
    folder, slug = options.folder, options.slug
    owner = user_name(options.owner or Project.read(Path()).owner)
    fitting = [s.framework for s in SOLVERS.values() if (folder / s.marker).exists()]
    if (framework := min(fitting, default="Transformers")) == "Transformers":
        read_card(folder)
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", slug):
        raise InputError(f"slug: expected lower-case words with single hyphens, got {slug!r}")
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
