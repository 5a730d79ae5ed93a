"""The `arckit` command."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

import arckit
from arckit.config import Config
from arckit.kaggle.entry.commands import add_commands
from arckit.kaggle.entry.pairs import sync
from arckit.kaggle.entry.template import init
from arckit.pictures import as_text
from arckit.presets import PRESETS, configure
from arckit.run.folder import SUBMISSION, tasks_of
from arckit.run.report import warnings_beside
from arckit.run.solve import solve
from arckit.run.solvers import describe_solver
from arckit.run.worker import Node
from arckit.submission import read_submission, score_task
from arckit.support.errors import InputError, RunError
from arckit.support.options import add_set_option
from arckit.support.settings import adapter_of, as_whole, flatten
from arckit.tasks.load import load_tasks
from arckit.tasks.task import Task, TaskSet


def main(argv: Sequence[str] | None = None) -> int:
    for kind in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(kind) != signal.SIG_IGN:  # as nohup has it
            signal.signal(kind, signal.default_int_handler)
    try:
        options = _parser().parse_args(_one_setting_each(sys.argv[1:] if argv is None else argv))
        options.command(options)
    except (InputError, RunError) as error:
        _complain(str(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _complain("interrupted; the same command resumes")
        return 130
    except BrokenPipeError:  # as in `arckit show | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _complain(message: str) -> None:
    with suppress(OSError):  # after a hang-up there is no terminal
        print(f"arckit: {message}", file=sys.stderr)


def _one_setting_each(words: Sequence[str]) -> list[str]:
    """argparse would take the TASKS of `--set a=b TASKS` for another setting."""
    result = list[str]()
    for word in words:
        is_setting = re.match(r"\s*[\w.]+\s*=", word) and not os.path.lexists(word)
        if is_setting and result and result[-1].partition("=")[0] == "--set":
            result[len(result) - (result[-1] == "--set") :] = [f"--set={word}"]
        else:
            result.append(word)
    return result


def _solve(options: argparse.Namespace) -> None:
    arguments = _arguments(options)
    if ids := arguments.pop("task"):
        tasks = load_tasks(options.tasks, options.solutions, skip_faulty=options.skip_faulty)
        chosen = [_find(tasks, name, options) for name in dict.fromkeys(ids)]
        arguments |= {"tasks": chosen, "solutions": None}
    print(solve(**arguments))


def _find(tasks: TaskSet, name: str, options: argparse.Namespace) -> Task:
    try:
        return tasks.find(name)
    except InputError as error:
        raise InputError(f"{options.tasks}: {error}") from None


def _settings(options: argparse.Namespace) -> None:
    print(f"Presets: {', '.join(PRESETS)}\n\nThe settings of {options.preset}:")
    solver = describe_solver(config := configure(options.preset))
    for key, value in flatten(adapter_of(Config).dump_python(config, mode="json")).items():
        if solver.reads(key):
            print(f"{key}={','.join(value) if isinstance(value, list) else value}")


def _rerank(options: argparse.Namespace) -> None:
    from arckit import lab  # matplotlib is slow to import

    run = lab.open_run(options.run, _tasks(options))
    print(lab.rerank(run, options.rule, options.out))


def _pretrain(options: argparse.Namespace) -> None:
    from arckit.llm.pretraining import pretrain  # torch is slow to import

    pretrain(**_arguments(options))
    _show_model(Path(options.out, "model"))


def _arguments(options: argparse.Namespace) -> dict[str, Any]:
    """A command's options have the names of its function's arguments."""
    given = {name: value for name, value in vars(options).items() if name != "command"}
    return given | {"settings": dict(options.settings)}


def _hrm_stage(options: argparse.Namespace) -> None:
    if options.stage == "finetune" and options.solutions:
        raise InputError("--solutions: finetune trains on demonstrations alone; leave it out")
    from arckit.hrm import curriculum

    job = {name: _arguments(options)[name] for name in ("model", "preset", "settings", "seed")}
    _show_model(getattr(curriculum, options.stage)(options.out, _tasks(options), **job).folder)


def _init(options: argparse.Namespace) -> None:
    print(f"Wrote {len(init(options.folder))} files into {Path(options.folder).resolve()}")


def _show_model(folder: Path) -> None:
    if Node.current().rank == 0:
        print(f"Model: {folder}")


def _submitted(options: argparse.Namespace) -> tuple[Path, TaskSet]:
    """The submission's file and its tasks. A run folder knows which of them it was given."""
    path, tasks = Path(options.submission).expanduser(), _tasks(options)
    return (path / SUBMISSION, tasks_of(path, tasks) or tasks) if path.is_dir() else (path, tasks)


def _score(options: argparse.Namespace) -> None:
    path, tasks = _submitted(options)
    submission = read_submission(path, tasks, faults := list[str]())
    if faults and not options.lenient:
        try:
            read_submission(path, tasks)
        except InputError as error:
            raise InputError(f"{error}; --lenient counts that as wrong") from None
    if not any(task.has_answers for task in tasks):
        cause = "no test outputs; the submission is valid, but its score needs --solutions"
        raise InputError(f"{options.tasks}: {cause}")
    both, first = (fmean(score_task(submission[t.id], t, n) for t in tasks) for n in (2, 1))
    solved = f"{round(both * len(tasks), 2):g} of {len(tasks)} tasks"
    print(f"Score: {both:.2%} ({solved}); first attempts alone: {first:.2%}")
    if faults:
        given = [tests for tests in submission.values() if any(tests)]
        invalid = sum(2 - sum(grid.size > 0 for grid in each) for tests in given for each in tests)
        missing = len(tasks) - len(given)
        print(f"Counted as wrong: {invalid} invalid attempts, {missing} missing tasks")
        print(f"First of {len(faults)} faults: {faults[0]}")
    for warning in warnings_beside(path):
        print(f"Warning: {warning}")


def _show(options: argparse.Namespace) -> None:
    path, tasks = _submitted(options) if options.submission else (None, _tasks(options))
    task = tasks[0] if options.task is None else _find(tasks, options.task, options)
    attempts = read_submission(path, tasks)[task.id] if path else ()
    if options.png:
        from arckit import plots  # matplotlib is slow to import

        try:
            plots.task(task, attempts).savefig(options.png, format="png")
        except OSError as error:
            raise InputError(f"{options.png}: {error.strerror}") from None
        print(f"Wrote {options.png}")
    else:
        print(as_text(task, attempts, color=sys.stdout.isatty() and "NO_COLOR" not in os.environ))
    if options.task is None and len(tasks) > 1:
        print(f"This is the first of {len(tasks)} tasks; --task ID picks another.")


def _tasks(options: argparse.Namespace) -> TaskSet:
    as_whole("limit", options.limit)
    tasks = load_tasks(options.tasks, options.solutions, skip_faulty=options.skip_faulty)
    if tasks.faults:
        print(f"Left out {len(tasks.faults)} faulty, the first at {tasks.faults[0]}")
    return tasks[: options.limit]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def _add_tasks(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", metavar="TASKS", help="a file, folder, zip or dataset; TASKS:SPLIT picks a split")
    add("--solutions", metavar="FILE", help="Kaggle's file of test outputs")
    add("--limit", type=int, metavar="N", help="only the first N tasks")
    add("--skip-faulty", action="store_true", help="leave out tasks that cannot be read")


def _add_job(parser: argparse.ArgumentParser, flag: str, default: str) -> None:
    parser.add_argument(flag, default=default, metavar="NAME", help=f"default: {default}")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    add_set_option(parser)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="arckit", description="Solve ARC tasks, here or on Kaggle.")
    parser.add_argument("--version", action="version", version=f"arckit {arckit.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    solve = commands.add_parser("solve", help="write a submission; run it again to resume")
    solve.set_defaults(command=_solve)
    _add_tasks(solve)
    add = solve.add_argument
    add("--model", default="starter", metavar="NAME_OR_DIR", help="default: starter")
    _add_job(solve, "--preset", "starter")
    add("--out", metavar="DIR", help="default: a folder under runs/, named after the job")
    add("--workers", type=int, metavar="N", help="default: one for each GPU, or by run.threads")
    add("--time-limit", metavar="DURATION", help="such as 11h30m or 90s; default: none")
    add("--task", action="append", metavar="ID", help="only this task; may be given several times")
    add("--stages", metavar="FILE", help="a JSON list of solvers to run one after another")
    add("--adapters", metavar="RUN", help="take over the training of a run that was trained alike")

    rerank = commands.add_parser("rerank", help="rank a run's saved candidates by another rule")
    rerank.set_defaults(command=_rerank)
    rerank.add_argument("run", metavar="RUN", help="a run folder, which is only read")
    _add_tasks(rerank)
    rerank.add_argument("--rule", required=True, metavar="NAME", help="or file.py:name")
    rerank.add_argument("--out", required=True, metavar="DIR", help="gets the new submission")

    pretrain = commands.add_parser("pretrain", help="train a model; run it again to resume")
    pretrain.set_defaults(command=_pretrain)
    add = pretrain.add_argument
    add("out", metavar="DIR", help="gets the checkpoint, and the model in DIR/model")
    _add_job(pretrain, "--recipe", "starter-rows")
    add("--base", metavar="NAME_OR_DIR", help="the model to start from; default: the recipe's")
    add("--tasks", metavar="TASKS", help="train on these instead of the recipe's mix")
    add("--solutions", metavar="FILE", help="their test outputs")

    hrm = commands.add_parser("hrm", help="run one stage of the HRM; run it again to resume")
    hrm.set_defaults(command=_hrm_stage)
    add = hrm.add_argument
    add("stage", choices=["pretrain", "finetune"], help="finetune sees no test output of TASKS")
    add("out", metavar="DIR", help="becomes the model folder")
    _add_tasks(hrm)
    add("--model", default="", metavar="PATH", help="to start from; default: random weights")
    _add_job(hrm, "--preset", "hrm")

    score = commands.add_parser("score", help="validate a submission and give Kaggle's metric")
    score.set_defaults(command=_score)
    score.add_argument("submission", metavar="SUBMISSION", help="a file, or a run folder")
    score.add_argument("--lenient", action="store_true", help="count what is invalid as wrong")
    _add_tasks(score)

    show = commands.add_parser("show", help="draw a task, and a submission's attempts at it")
    show.set_defaults(command=_show)
    _add_tasks(show)
    show.add_argument("--task", metavar="ID", help="default: the first")
    show.add_argument("--submission", metavar="FILE_OR_RUN", help="add its attempts")
    show.add_argument("--png", metavar="FILE", help="write a picture instead of printing")

    listing = commands.add_parser("settings", aliases=["presets"], help="list presets and settings")
    listing.set_defaults(command=_settings)
    listing.add_argument("preset", nargs="?", default="starter", metavar="PRESET")

    starting = commands.add_parser("init", help="write the notebooks and the kernel's files")
    starting.set_defaults(command=_init)
    starting.add_argument("folder", metavar="DIR", help="files that are already there are kept")
    pairing = commands.add_parser("sync", help="bring each notebook and its .py file into step")
    pairing.set_defaults(command=lambda options: sync(keep=options.keep))
    pairing.add_argument(
        "--keep",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="where both halves were edited, the one that wins; the other is saved as a copy",
    )

    add_commands(commands.add_parser("kaggle", help="build, rehearse, push and fetch the kernel"))
    return parser
