"""Each function here carries out one command. Slow modules are imported only where needed."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import arckit
from arckit.config import Config
from arckit.kaggle.entry import pairs, template
from arckit.pictures import as_text
from arckit.presets import PRESETS, configure
from arckit.run.folder import SUBMISSION, tasks_of
from arckit.run.machine import Node
from arckit.run.report import describe_unseen, report_beside, scores, warnings_beside
from arckit.run.solvers import describe_solver
from arckit.submission import Submission, check_scorable, read_submission
from arckit.support.errors import InputError
from arckit.support.settings import adapter_of, as_whole, flatten
from arckit.tasks.load import load_tasks
from arckit.tasks.task import Task, TaskSet

_PNG = b"\x89PNG"


def solve(options: Namespace) -> None:
    arguments = _arguments(options)
    ids = arguments.pop("task")
    if ids:
        tasks = load_tasks(options.tasks, options.solutions, skip_faulty=options.skip_faulty)
        arguments["tasks"] = [_find(tasks, name, options) for name in dict.fromkeys(ids)]
        arguments["solutions"] = None
    print(arckit.solve(**arguments))


def rerank(options: Namespace) -> None:
    from arckit import lab

    run = lab.open_run(options.run, _tasks(options))
    print(lab.rerank(run, options.rule, options.out, dict(options.settings)))


def pretrain(options: Namespace) -> None:
    from arckit.llm import pretraining

    pretraining.pretrain(**_arguments(options))
    _announce_model(Path(options.out, "model"))


def hrm(options: Namespace) -> None:
    if options.stage == "finetune" and options.solutions:
        raise InputError("--solutions: finetune trains on demonstrations alone; leave it out")
    from arckit.hrm import curriculum

    trained = getattr(curriculum, options.stage)(
        options.out,
        _tasks(options),
        model=options.model,
        preset=options.preset,
        settings=dict(options.settings),
        seed=options.seed,
    )
    _announce_model(trained.folder)


def score(options: Namespace) -> None:
    path, tasks = _submitted(options)
    faults: list[str] = []
    submission = read_submission(path, tasks, faults)
    if faults and not options.lenient:
        try:
            read_submission(path, tasks)
        except InputError as error:
            raise InputError(f"{error}; --lenient counts that as wrong") from None
    if not any(task.has_answers for task in tasks):
        cause = "no test outputs; the submission is valid, but its score needs --solutions"
        raise InputError(f"{options.tasks}: {cause}")
    for task in tasks:
        check_scorable(task)

    figures = scores(tasks, submission, report_beside(path).get("seen", []))
    unseen = describe_unseen(figures)
    if unseen:
        print(f"Unseen: {unseen}")
    solved = f"{round(figures['score'] * len(tasks), 2):g} of {len(tasks)} tasks"
    first = f"first attempts alone: {figures['score_first_attempt']:.2%}"
    print(f"Score: {figures['score']:.2%} ({solved}); {first}")
    if faults:
        print(f"Counted as wrong: {_count_invalid(submission)}")
        print(f"First of {len(faults)} faults: {faults[0]}")
    for warning in warnings_beside(path):
        print(f"Warning: {warning}")


def show(options: Namespace) -> None:
    if options.html is None:
        _show_task(options)
    else:
        _write_page(options)


def _write_page(options: Namespace) -> None:
    from arckit import lab

    page = lab.write_page(_tasks(options), options.html, options.submission, task=options.task)
    print(f"Wrote {page}")


def _show_task(options: Namespace) -> None:
    path: Path | None = None
    if options.submission:
        path, tasks = _submitted(options)
    else:
        tasks = _tasks(options)
    task = tasks[0] if options.task is None else _find(tasks, options.task, options)
    attempts = read_submission(path, tasks)[task.id] if path else ()
    if options.png:
        from arckit import plots

        try:
            _refuse_other_file(Path(options.png))
            plots.task(task, attempts).savefig(options.png, format="png")
        except OSError as error:
            raise InputError(f"{options.png}: {error.strerror}") from None
        print(f"Wrote {options.png}")
    else:
        has_color = sys.stdout.isatty() and "NO_COLOR" not in os.environ
        print(as_text(task, attempts, color=has_color))
    if options.task is None and len(tasks) > 1:
        print(f"This is the first of {len(tasks)} tasks; --task ID picks another.")


def settings(options: Namespace) -> None:
    config = configure(options.preset)
    solver = describe_solver(config)
    print(f"Presets: {', '.join(PRESETS)}\n\nThe settings of {options.preset}:")
    for key, value in flatten(adapter_of(Config).dump_python(config, mode="json")).items():
        if solver.reads(key):
            print(f"{key}={','.join(value) if isinstance(value, list) else value}")


def init(options: Namespace) -> None:
    written = template.init(options.folder)
    print(f"Wrote {len(written)} files into {Path(options.folder).resolve()}")


def sync(options: Namespace) -> None:
    pairs.sync(keep=options.keep)


def _arguments(options: Namespace) -> dict[str, Any]:
    """A command's options have the names of its function's arguments."""
    given = {name: value for name, value in vars(options).items() if name != "command"}
    return given | {"settings": dict(options.settings)}


def _tasks(options: Namespace) -> TaskSet:
    limit = as_whole("limit", options.limit)
    tasks = load_tasks(options.tasks, options.solutions, skip_faulty=options.skip_faulty)
    if tasks.faults:
        print(f"Left out {len(tasks.faults)} faulty, the first at {tasks.faults[0]}")
    return tasks[:limit]


def _find(tasks: TaskSet, name: str, options: Namespace) -> Task:
    try:
        return tasks.find(name)
    except InputError as error:
        raise InputError(f"{options.tasks}: {error}") from None


def _submitted(options: Namespace) -> tuple[Path, TaskSet]:
    """Return the submission's file and its tasks. A run folder knows which it was given."""
    path = Path(options.submission).expanduser()
    tasks = _tasks(options)
    if path.is_dir():
        return path / SUBMISSION, tasks_of(path, tasks) or tasks
    return path, tasks


def _count_invalid(submission: Submission) -> str:
    given = [tests for tests in submission.values() if any(tests)]
    entries = [attempts for tests in given for attempts in tests]
    valid = [grid for attempts in entries for grid in attempts if grid.size]
    missing = len(submission) - len(given)
    return f"{2 * len(entries) - len(valid)} invalid attempts, {missing} missing tasks"


def _refuse_other_file(path: Path) -> None:
    """Only a picture that matplotlib drew may be drawn anew."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            head = file.read(256)
        if not (head.startswith(_PNG) and b"Matplotlib" in head):
            raise InputError(f"{path}: would overwrite a file that arckit did not draw")


def _announce_model(folder: Path) -> None:
    if Node.current().rank == 0:
        print(f"Model: {folder}")
