"""The built notebook on this machine, in folders that stand in for Kaggle's."""

import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

from arckit.chat.solver import ChatDescription
from arckit.kaggle.entry.extras import import_extra
from arckit.kaggle.entry.project import Project
from arckit.kaggle.kernel import RERUN, ROOT, TEST
from arckit.kaggle.wheels import MARKER
from arckit.llm.model_files import find_model
from arckit.run.folder import REPORT
from arckit.run.solvers import describe_solver
from arckit.run.stages import Stage
from arckit.submission import make_submission, read_submission, score_submission
from arckit.support.errors import InputError, RunError
from arckit.support.files import read_versioned, write_json, write_versioned
from arckit.tasks.task import TaskSet


def rehearse(project: Project, tasks: TaskSet, model: str, changes: dict[str, Any]) -> None:
    """As the commit run, and then as the rerun. `changes` are parameters for this time only."""
    root = (project.folder / "build" / "rehearsal").resolve()
    shutil.rmtree(root, ignore_errors=True)
    chats = any(isinstance(describe_solver(x.config), ChatDescription) for x in project.stages)
    stages = [asdict(x) | {"model": _stand_in(x, model, chats)} for x in project.stages]
    if project.parameters.get("stages"):
        changes = {"stages": stages, **changes}
    elif "model" in project.parameters:
        changes = {"model": stages[0]["model"], **changes}
    _mount(project, tasks, root / "input")
    for name, is_rerun in (("commit run", ""), ("rerun", "1")):
        print(f"\n== The {name} ==", flush=True)
        (working := root / "working").mkdir()
        try:
            with patch.dict(os.environ, {ROOT: str(root), RERUN: is_rerun}):
                _execute(project.notebook.resolve(), working, changes)
        finally:
            working = working.rename(root / name.replace(" ", "-"))
        submission = read_submission(working / "submission.json", tasks)
    report = working / "run" / REPORT  # the rerun never raises, so only this tells how it went
    if not report.exists() or not read_versioned(report)["tasks_answered"]:
        print("Warning: the rerun answered no task.")
    elif tasks.has_answers:
        print(f"The rerun's submission scores {score_submission(submission, tasks):.1%}.")
    print(f"Their working folders are now {root / 'commit-run'} and {root / 'rerun'}")


def _stand_in(stage: Stage, model: str, is_for_chat: bool) -> str:
    """The given model, or else the starter. The HRM has none, and begins from random weights."""
    solver = describe_solver(stage.config)
    if not isinstance(solver, ChatDescription):
        model = "" if is_for_chat else model
    elif not model:
        raise InputError(f"the solver {solver.name} needs a model to rehearse with; give --model")
    is_unattached = not solver.needs_model and stage.model in ("", "starter")
    if is_unattached or (solver.needs_training and not model):
        return ""
    if not (folder := find_model(model or "starter")).exists():
        raise InputError(f"{model}: no such model folder")
    return str(folder.resolve())


def _mount(project: Project, tasks: TaskSet, inputs: Path) -> None:
    data = inputs / "competitions" / str(project.parameters.get("competition"))
    data.mkdir(parents=True)
    write_json(data / TEST, TaskSet(task.without_answers() for task in tasks).to_json())
    make_submission(tasks, {}).save(data / "sample_submission.json")
    if project.wheels:  # it is empty: the packages of this environment play the image's
        (wheels := inputs / "notebooks" / project.wheels).mkdir(parents=True)
        write_versioned(wheels / MARKER, {"wheels": []})


def _execute(notebook: Path, working: Path, parameters: dict[str, Any]) -> None:
    papermill, out = import_extra("papermill"), working / "__notebook__.ipynb"
    options = {
        "stdout_file": sys.stdout,
        "progress_bar": False,
        "request_save_on_cell_execute": False,
    }
    try:
        papermill.execute_notebook(notebook, out, parameters, cwd=working, **options)
    except papermill.PapermillExecutionError as error:
        raise RunError(f"the notebook failed with {error.ename}: {error.evalue}") from None
