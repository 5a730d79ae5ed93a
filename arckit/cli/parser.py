"""These are the options of the `arckit` command. Kaggle's are in `kaggle/entry`."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import arckit
from arckit.cli import commands
from arckit.kaggle.entry.commands import add_commands
from arckit.support.errors import InputError
from arckit.support.options import add_set_option


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(words: Sequence[str]) -> Namespace:
    return make_parser().parse_args(_one_setting_each(words))


def make_parser() -> ArgumentParser:
    parser = _Parser(prog="arckit", description="Solve ARC tasks, here or on Kaggle.")
    parser.add_argument("--version", action="version", version=f"arckit {arckit.__version__}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[Namespace], None], help: str, *aliases: str) -> ArgumentParser:
        own = choices.add_parser(action.__name__, aliases=aliases, help=help, description=help)
        own.set_defaults(command=action)
        return own

    _solve(command(commands.solve, "write a submission; run it again to resume"))
    _score(command(commands.score, "validate a submission and give Kaggle's metric"))
    _show(command(commands.show, "draw a task and its attempts, or write a page of a whole run"))
    _rerank(command(commands.rerank, "rank a run's saved candidates by another rule"))
    _pretrain(command(commands.pretrain, "train a model; run it again to resume"))
    _hrm(command(commands.hrm, "run one stage of the HRM; run it again to resume"))
    _settings(command(commands.settings, "list presets and settings", "presets"))
    _init(command(commands.init, "write the notebooks and the kernel's files"))
    _sync(command(commands.sync, "bring each notebook and its .py file into step"))
    add_commands(choices.add_parser("kaggle", help="build, rehearse, push and fetch the kernel"))
    return parser


def _solve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _add_tasks(parser)
    add("--model", default="starter", metavar="NAME_OR_DIR", help="default: starter")
    add("--preset", metavar="NAME", help="default: the one that suits the model")
    _add_seed_and_settings(parser)
    add("--out", metavar="DIR", help="default: a folder under runs/, named after the job")
    add("--workers", type=int, metavar="N", help="default: by GPUs or cores; 0 is this process")
    add("--time-limit", metavar="DURATION", help="such as 11h30m or 90s; default: none")
    add("--task", action="append", metavar="ID", help="only this task; may be given several times")
    add("--stages", metavar="FILE", help="a JSON list of solvers to run one after another")
    add("--adapters", metavar="RUN", help="take over the training of a run that was trained alike")


def _score(parser: ArgumentParser) -> None:
    parser.add_argument("submission", metavar="SUBMISSION", help="a file, or a run folder")
    _add_tasks(parser)
    parser.add_argument("--lenient", action="store_true", help="count what is invalid as wrong")


def _show(parser: ArgumentParser) -> None:
    _add_tasks(parser)
    parser.add_argument("--task", metavar="ID", help="default: the first")
    parser.add_argument("--submission", metavar="FILE_OR_RUN", help="add its attempts")
    file = parser.add_mutually_exclusive_group()
    file.add_argument("--png", metavar="FILE", help="write a picture instead of printing")
    file.add_argument("--html", metavar="FILE", help="write a page with all tasks and candidates")


def _rerank(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, which is only read")
    _add_tasks(parser)
    parser.add_argument("--rule", required=True, metavar="NAME", help="or file.py:name")
    parser.add_argument("--out", required=True, metavar="DIR", help="gets the new submission")
    add_set_option(parser)


def _pretrain(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("out", metavar="DIR", help="gets the checkpoint, and the model in DIR/model")
    add("--recipe", default="starter-rows", metavar="NAME", help="default: starter-rows")
    _add_seed_and_settings(parser)
    add("--base", metavar="NAME_OR_DIR", help="the model to start from; default: the recipe's")
    add("--tasks", metavar="TASKS", help="train on these instead of the recipe's mix")
    add("--solutions", metavar="FILE", help="their test outputs")


def _hrm(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("stage", choices=["pretrain", "finetune"], help="finetune sees no test output of TASKS")
    add("out", metavar="DIR", help="becomes the model folder")
    _add_tasks(parser)
    add("--model", default="", metavar="PATH", help="to start from; default: random weights")
    add("--preset", default="hrm", metavar="NAME", help="default: hrm")
    _add_seed_and_settings(parser)


def _settings(parser: ArgumentParser) -> None:
    parser.add_argument("preset", nargs="?", default="starter", metavar="PRESET")


def _init(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="files that are already there are kept")


def _sync(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keep",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="where both halves were edited, the one that wins; the other is saved as a copy",
    )


def _add_tasks(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", metavar="TASKS", help="a file, folder, zip or dataset; TASKS:SPLIT picks a split")
    add("--solutions", metavar="FILE", help="Kaggle's file of test outputs")
    add("--limit", type=int, metavar="N", help="only the first N tasks")
    add("--skip-faulty", action="store_true", help="leave out tasks that cannot be read")


def _add_seed_and_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    add_set_option(parser)


def _one_setting_each(words: Sequence[str]) -> list[str]:
    """Give each setting its own `--set=`, or the TASKS of `--set a=b TASKS` would pass for one."""
    result: list[str] = []
    for word in words:
        is_setting = re.match(r"\s*[\w.]+\s*=", word) and not os.path.lexists(word)
        previous = result[-1] if result else ""
        if is_setting and previous == "--set":
            result[-1] = f"--set={word}"
        elif is_setting and previous.startswith("--set="):
            result.append(f"--set={word}")
        else:
            result.append(word)
    return result
