"""`arckit kaggle`. The options of `build` and `push` are saved, so they stay in force."""

import argparse
import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from pathlib import Path

from arckit.generators.arc1d import Arc1D
from arckit.kaggle.entry import client
from arckit.kaggle.entry.bundle import build, solving_bundle
from arckit.kaggle.entry.checks import check, check_parameters, check_time_limit
from arckit.kaggle.entry.evaluation import Evaluation, plan_evaluation
from arckit.kaggle.entry.included import find_included
from arckit.kaggle.entry.notebooks import DEMO
from arckit.kaggle.entry.portable import portable_value
from arckit.kaggle.entry.project import EDITIONS, PLACEHOLDER, Project, user_name
from arckit.kaggle.entry.rehearsal import read_mounts, rehearse
from arckit.kaggle.entry.upload import prepare_upload
from arckit.kaggle.kernel import TASKS
from arckit.run.clock import parse_duration
from arckit.run.folder import REPORT
from arckit.run.report import Run
from arckit.support.errors import InputError, RunError, printable
from arckit.support.files import read_versioned, safe_name
from arckit.support.options import add_set_option
from arckit.support.settings import as_whole
from arckit.tasks.load import as_tasks, load_tasks

_KERNEL_KINDS = ("submit", "evaluate", "wheels")
_LAST_PUSH = Path("build", "last-push")


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, action: Callable[[argparse.Namespace], object], help: str
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=help, description=help)
        command.set_defaults(command=action)
        return command

    _add_build_options(add("build", _build, "write the notebooks that Kaggle accepts"))
    add("check", _check, "find what Kaggle would silently get wrong")
    _add_rehearse_options(
        add("rehearse", _rehearse, "run the built notebook here, as Kaggle would")
    )
    _add_build_options(add("push", _push, "build, check and upload"), can_push_wheels=True)
    _add_kernel_choice(add("status", _status, "say how the last pushed kernel is doing"))
    fetch = add("fetch", _fetch, "download the last pushed kernel's run folder")
    _add_kernel_choice(fetch)
    fetch.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    _add_model_options(add("model", _model, "write the metadata for uploading a model folder"))


def _add_build_options(parser: argparse.ArgumentParser, can_push_wheels: bool = False) -> None:
    add = parser.add_argument
    add_list = partial(add, nargs="+", action="extend")
    add("--owner", metavar="NAME", help="your Kaggle user name")
    add("--edition", choices=EDITIONS, help="which competition, with its machine")
    add_list("--model", metavar="SOURCE", help="owner/model/Framework/variation/N, or ''")
    add_list("--dataset", metavar="OWNER/SLUG", help="attach these Kaggle datasets too")
    add_list("--include", metavar="PATH", help="carry these files, folders or programs too")
    add("--stages", metavar="FILE", help="a JSON list of solvers, which is read at each build")
    add("--preset", metavar="NAME", help="default: the one that suits the attached model")
    add("--time-limit", metavar="DURATION", help="with --evaluate, for that kernel alone")
    add_set_option(parser)
    add_list("--unset", metavar="KEY", help="take back a setting, an option, a path or a dataset")
    add("--tasks", help="with --evaluate: tasks on this machine, or OWNER/SLUG/FILE in a dataset")
    add("--solutions", metavar="FILE", help="the test outputs of --tasks, if those lack them")

    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument(
        "--evaluate",
        type=int,
        nargs="?",
        const=True,
        metavar="N",
        help="a kernel that scores the first N public evaluation tasks or --tasks, or all",
    )
    if can_push_wheels:
        kinds.add_argument(
            "--wheels", action="store_true", help="push the wheelhouse kernel instead"
        )


def _add_rehearse_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", nargs="?", metavar="TASKS", help="default: a few generated ones, for a minute")
    add("--solutions", metavar="FILE", help="their test outputs, to get a score")
    add("--limit", type=int, metavar="N", help="only the first N tasks")
    add("--model", metavar="NAME_OR_DIR", help="plays the attached model; default: starter")
    add("--time-limit", metavar="DURATION", help="for this rehearsal alone")
    mount_help = "a folder that plays an attached dataset"
    add("--mount", nargs="+", action="extend", metavar="OWNER/SLUG=DIR", help=mount_help)


def _add_kernel_choice(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_mutually_exclusive_group()
    for kind in _KERNEL_KINDS:
        kinds.add_argument(
            f"--{kind}", dest="kind", action="store_const", const=kind, help="this kernel instead"
        )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR")
    add("--owner", metavar="NAME", help="default: the kernel's")
    add("--slug", default="arckit-model", help="default: %(default)s")
    add("--license", default="Apache 2.0", help="default: %(default)s")


def _build(options: argparse.Namespace) -> Project:
    """Build with the options, and save them only if that works."""
    project = Project.read(Path())
    _apply_options(project, options)
    check_parameters(project)
    evaluation = _evaluation(project, options)
    notebooks = build(project, evaluation)
    project.save()
    _show_build(project, evaluation, notebooks)
    return project


def _apply_options(project: Project, options: argparse.Namespace) -> None:
    if options.owner:
        project.set_owner(options.owner)
    if options.edition:
        project.set_edition(options.edition)
    if options.model is not None:
        project.metadata["model_sources"] = [name for name in options.model if name]

    parameters = {"preset": options.preset, "stages": portable_value(options.stages, Path())}
    if not options.evaluate:
        parameters["time_limit"] = options.time_limit
    asked = {name: value for name, value in parameters.items() if value is not None}
    project.saved |= asked
    if options.settings:
        project.change_settings(dict(options.settings))
    for path in options.include or []:
        project.include(path)
    for dataset in options.dataset or []:
        project.attach_dataset(dataset)
    for key in options.unset or []:
        project.unset(key)

    if options.model:
        asked["model"] = options.model[0]
    _check_not_overruled(project, asked)


def _check_not_overruled(project: Project, asked: Mapping[str, object]) -> None:
    """The parameters cell may overrule an option, which must not pass unnoticed."""
    for name, value in asked.items():
        in_force = project.given.get(name)
        if in_force and in_force.value != value:
            cause = f"sets {name} to {in_force.value!r}, so change it there"
            raise InputError(f"{project.place(name)}: {cause}")


def _evaluation(project: Project, options: argparse.Namespace) -> Evaluation | None:
    if options.evaluate is None:
        if options.tasks or options.solutions:
            raise InputError("--tasks and --solutions are for the kernel of --evaluate")
        return None
    evaluation = plan_evaluation(
        project, options.evaluate, options.time_limit, options.tasks, options.solutions
    )
    check_time_limit(evaluation.parameters["time_limit"])
    return evaluation


def _show_build(project: Project, evaluation: Evaluation | None, notebooks: list[Path]) -> None:
    lines = ["In force:", *(f"  {line}" for line in _in_force(project, evaluation))]
    lines += [f"Attached {name}" for name in project.sources("dataset")]
    lines += [f"Carried {name}" for name in sorted(solving_bundle(project).own_files)]
    left_out = find_included(project).left_out
    lines += [f"Left out {name}, as {reason}" for name, reason in left_out.items()]
    lines += [f"Built {path} ({path.stat().st_size:,} bytes)" for path in notebooks]
    if project.owner == PLACEHOLDER:
        lines.append("Before pushing, give --owner YOUR_KAGGLE_NAME.")
    print(*map(printable, lines), sep="\n")


def _in_force(project: Project, evaluation: Evaluation | None) -> Iterator[str]:
    for key, (value, place) in project.given.items():
        is_untouched = place == str(project.script) and key in DEMO and value == DEMO[key]
        if not is_untouched:
            yield f"{key.removeprefix('settings.')} = {value!r}, from {place}"
    if evaluation:
        for key, value in evaluation.parameters.items():
            if value is not None:
                yield f"{key} = {value!r}, in the evaluation kernel alone"
    if project.has_stages:
        for number, stage in enumerate(project.stages, 1):
            preset = stage.preset or "the model's preset"
            yield f"stage {number}: {stage.config.solver}, {preset}, {stage.model!r}"
    elif project.parameters.get("preset") is None:
        expected = f", which should give {project.preset!r}" if project.preset else ""
        yield f"the preset follows the model{expected}"


def _check(options: argparse.Namespace) -> None:
    check(Project.read(Path()))
    print("Ready to push.")


def _rehearse(options: argparse.Namespace) -> None:
    as_whole("limit", options.limit)
    project = Project.read(Path())
    check_parameters(project)
    tasks = as_tasks(options.tasks or Arc1D(max_width=12).tasks(8), options.solutions)
    time_limit = options.time_limit or (None if options.tasks else "1m")
    parse_duration(time_limit)
    mounts = read_mounts(project, options.mount or [])

    build(project)
    inputs = [path for path in (options.tasks, options.solutions, options.model) if path]
    rehearse(project, tasks[: options.limit], options.model, time_limit, inputs, mounts)


def _push(options: argparse.Namespace) -> None:
    project = _build(options)
    check(project)
    if options.wheels:
        kind = "wheels"
    elif options.evaluate:
        kind = "evaluate"
    else:
        kind = "submit"

    kernel = project.kernel_id(kind)
    url, version = client.push(project.folder if kind == "submit" else project.build_folder / kind)
    if not _LAST_PUSH.exists() or _last_push():  # Any other content is not ours to replace.
        _LAST_PUSH.write_text(kind, "utf-8")

    next_commands = {
        "wheels": "arckit kaggle push",
        "evaluate": "arckit kaggle fetch",
        "submit": _submit_command(project, kernel, version),
    }
    print(f"Pushed {url}")
    print("Once `arckit kaggle status` says that it is complete:")
    print(next_commands[kind])


def _submit_command(project: Project, kernel: str, version: int) -> str:
    [competition] = project.sources("competition")
    # The message has no space, as shells differ in how they quote one.
    message = f"arckit-{project.preset}" if project.preset else "arckit"
    options = ["-k", kernel, "-v", str(version), "-f", "submission.json", "-m", message]
    return shlex.join(["kaggle", "competitions", "submit", competition, *options])


def _last_push() -> str | None:
    content = _LAST_PUSH.read_bytes() if _LAST_PUSH.is_file() else b""
    return next((kind for kind in _KERNEL_KINDS if content == kind.encode()), None)


def _chosen_kernel(options: argparse.Namespace) -> str:
    project = Project.read(Path())
    user_name(project.owner)  # This refuses the placeholder.
    return project.kernel_id(options.kind or _last_push() or "submit")


def _status(options: argparse.Namespace) -> None:
    kernel = _chosen_kernel(options)
    state, failure = client.status(kernel)
    if failure:
        raise RunError(f"{kernel}: {state} ({failure}); `arckit kaggle fetch` gets what it left")
    print(f"{kernel}: {state}")


def _fetch(options: argparse.Namespace) -> None:
    kernel = _chosen_kernel(options)
    name = safe_name(kernel.partition("/")[2])
    folders = (Path("runs", f"{name}-{number}") for number in count(1))
    out = options.out or next(filter(client.is_empty, folders))

    failure = client.fetch(kernel, out)
    if failure:
        raise RunError(f"{kernel} failed ({failure}); {_what_it_left(kernel, out)}")
    print(f"Fetched {out}")
    if (out / REPORT).exists() and (out / TASKS).exists():
        print(Run(out, load_tasks(out / TASKS), {}, read_versioned(out / REPORT)))


def _what_it_left(kernel: str, out: Path) -> str:
    log = out / "kernel" / f"{kernel.partition('/')[2]}.log"
    if log.exists():
        return f"its log is {log}"
    if any(path.is_file() for path in out.rglob("*")):
        return f"Kaggle has no log of it, but its output is in {out}"
    return f"Kaggle has no log or output of it; see https://www.kaggle.com/code/{kernel}"


def _model(options: argparse.Namespace) -> None:
    owner = user_name(options.owner or Project.read(Path()).owner)
    print(*prepare_upload(options.folder, owner, options.slug, options.license), sep="\n")
