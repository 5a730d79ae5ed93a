"""`arckit kaggle rehearse`: the built notebook runs here, in folders that stand in for Kaggle's."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

from arckit.chat.solver import ChatDescription
from arckit.kaggle.entry.extras import import_extra
from arckit.kaggle.entry.isolation import isolated
from arckit.kaggle.entry.project import Project, dataset_id
from arckit.kaggle.inputs import ROOT_VARIABLE
from arckit.kaggle.kernel import RERUN_VARIABLE, SAMPLE_FILE, TEST_FILE
from arckit.kaggle.wheels import WHEEL_LIST
from arckit.kaggle.written import WrittenFiles
from arckit.llm.model_files import STARTER, find_model
from arckit.run.folder import REPORT
from arckit.run.journal import GAVE_UP, Incident
from arckit.run.solvers import describe_solver
from arckit.run.stages import Stage
from arckit.submission import make_submission, read_submission, score_submission
from arckit.support.errors import InputError, RunError, printable
from arckit.support.files import read_versioned, write_json, write_versioned
from arckit.support.manifest import make_folder
from arckit.tasks.task import TaskSet

# A rehearsal needs these subfolders to itself. It leaves alone whatever lies beside them.
_SUBFOLDERS = ("input", "working", "commit-run", "rerun")


def read_mounts(project: Project, options: Sequence[str]) -> dict[str, Path]:
    """Return the folder that plays each attached dataset, from texts like `OWNER/SLUG=DIR`."""
    mounts = {}
    for option in options:
        dataset, _, name = option.partition("=")
        folder = Path(name).expanduser().resolve()
        if not name:
            raise InputError(f"--mount: expected OWNER/SLUG=DIR, got {option}")
        if not project.has_dataset(dataset):
            raise InputError(f"--mount: {dataset} is not attached; build with --dataset {dataset}")
        if not folder.is_dir():
            raise InputError(f"--mount: {name} is not a folder")
        if project.build_folder.resolve().is_relative_to(folder):
            raise InputError(f"--mount: {name} holds the rehearsal itself; give a folder within it")
        mounts[dataset_id(dataset)] = folder
    return mounts


def rehearse(
    project: Project,
    tasks: TaskSet,
    model: str | None,
    time_limit: str | None,
    inputs: Sequence[str],
    mounts: Mapping[str, Path],
) -> None:
    """Run the commit run and then the rerun. `inputs` are the paths that the command was given."""
    parameters = _stand_in_parameters(project, model)
    if time_limit:
        parameters["time_limit"] = time_limit

    root = _empty_root(project.build_folder.resolve(), [*inputs, *map(str, mounts.values())])
    _mount(project, tasks, mounts, root / "input")
    stand_ins = [root, *mounts.values(), *_models_in(parameters)]
    with isolated(project.folder, stand_ins):
        print("\n== The commit run ==", flush=True)
        _run_notebook(project.notebook, parameters, root / "commit-run", is_rerun=False)
        read_submission(root / "commit-run" / "submission.json", tasks)
        print("\n== The rerun ==", flush=True)
        _run_notebook(project.notebook, parameters, root / "rerun", is_rerun=True)
    submission = read_submission(root / "rerun" / "submission.json", tasks)

    file = root / "rerun" / "run" / REPORT  # The rerun never raises, so only this can tell.
    report = read_versioned(file) if file.exists() else {}
    _check_rerun(report)
    if not report.get("tasks_answered"):
        print("Warning: the rerun answered no task.")
    elif tasks.has_answers:
        print(f"The rerun's submission scores {score_submission(submission, tasks):.1%}.")
    print(f"Their working folders are now {root / 'commit-run'} and {root / 'rerun'}")


def _check_rerun(report: Mapping[str, Any]) -> None:
    """The commit run tries only a few tasks, and another may need the file that was forgotten."""
    for incident in report.get("incidents", []):
        if incident["action"] == GAVE_UP and incident["cause"] in ("error", "bad input", "failed"):
            raise RunError(f"the rerun had trouble. {Incident(**incident)}")


def _models_in(parameters: Mapping[str, Any]) -> list[Path]:
    stages = parameters.get("stages", [parameters])
    return [Path(stage["model"]) for stage in stages if stage.get("model")]


def _stand_in_parameters(project: Project, model: str | None) -> dict[str, Any]:
    """Return the parameters that put models on this machine in place of the attached ones."""
    has_chat_stage = any(map(_is_chat, project.stages))
    stages = []
    for given, by_name in zip(project.given_stages, project.stages, strict=True):
        is_for_this_stage = _is_chat(given) or not has_chat_stage
        folder = _stand_in_model(given, model if is_for_this_stage else None)
        # The starter gets the preset of the model that it plays, so that this preset is rehearsed.
        stage = by_name if folder == str(STARTER.resolve()) else given
        stages.append(replace(stage, model=folder))

    if project.has_stages:
        return {"stages": [asdict(stage) for stage in stages]}
    [stage] = stages
    parameters = {"model": stage.model, "preset": stage.preset}
    return {name: value for name, value in parameters.items() if name in project.parameters}


def _is_chat(stage: Stage) -> bool:
    return isinstance(describe_solver(stage.config), ChatDescription)


def _stand_in_model(stage: Stage, model: str | None) -> str:
    """Return the folder of `model`, or else the starter's. The HRM starts from random weights."""
    solver = describe_solver(stage.config)
    if _is_chat(stage) and not model:
        raise InputError(f"the solver {solver.name} needs a model to rehearse with; give --model")
    is_unattached = not solver.needs_model and stage.model in ("", "starter")
    if is_unattached or (solver.needs_training and not model):
        return ""
    folder = find_model(model or "starter")
    if not folder.exists():
        raise InputError(f"{model}: no such model folder")
    return str(folder.resolve())


def _empty_root(build: Path, inputs: Sequence[str]) -> Path:
    """Clear `build/rehearsal`, or go on to `build/rehearsal-2` if something there must stay."""
    root = build / "rehearsal"
    for number in count(2):
        kept = _first_to_keep(root.resolve(), inputs)
        if not kept:
            break
        following = build / f"rehearsal-{number}"
        print(printable(f"{kept} is not this command's to delete, so it goes on to {following}"))
        root = following

    make_folder(root)
    for name in _SUBFOLDERS:
        if (root / name).exists():
            shutil.rmtree(root / name)
    return root.resolve()


def _first_to_keep(root: Path, inputs: Sequence[str]) -> Path | None:
    """Find a path in the way that is an input, or that no rehearsal left there as it is now."""
    if root.is_file():
        return root
    subfolders = [root / name for name in _SUBFOLDERS if os.path.lexists(root / name)]
    for text in inputs:
        without_split = text.rpartition(":")[0] or text  # TASKS may end in `:SPLIT`.
        for path in {Path(name).expanduser().resolve() for name in (text, without_split)}:
            if path == root or any(map(path.is_relative_to, subfolders)):
                return path

    written = WrittenFiles(root)
    paths = [path for folder in subfolders for path in _tree(folder)]
    return next((path for path in paths if not written.is_unchanged(path)), None)


def _tree(folder: Path) -> list[Path]:
    """List the folder and all that is in it, with each file before the folders around it."""
    return sorted([folder, *folder.rglob("*")], reverse=True)


def _mount(project: Project, tasks: TaskSet, mounts: Mapping[str, Path], inputs: Path) -> None:
    data = inputs / "competitions" / str(project.parameters.get("competition"))
    data.mkdir(parents=True)
    write_json(data / TEST_FILE, TaskSet(task.without_answers() for task in tasks).to_json())
    make_submission(tasks, {}).save(data / SAMPLE_FILE)
    if project.wheels:  # It is empty, as the packages of this environment play the image's.
        wheelhouse = inputs / "notebooks" / project.wheels
        wheelhouse.mkdir(parents=True)
        write_versioned(wheelhouse / WHEEL_LIST, {"wheels": []})
    for dataset, folder in mounts.items():
        link = inputs / "datasets" / dataset
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            link.symlink_to(folder, target_is_directory=True)
        except OSError as error:  # Windows allows links only in its developer mode.
            raise InputError(f"{link}: cannot be made a link ({error.strerror})") from None
    WrittenFiles(inputs.parent).add(_tree(inputs))


def _run_notebook(notebook: Path, parameters: dict[str, Any], output: Path, is_rerun: bool) -> None:
    """Run it in a new working folder, which then becomes `output` however the run ends."""
    papermill = import_extra("papermill")
    root = output.parent
    working = root / "working"
    working.mkdir()
    environment = {
        ROOT_VARIABLE: str(root),
        RERUN_VARIABLE: "1" if is_rerun else "",
        "PWD": str(working),
    }
    try:
        with patch.dict(os.environ, environment):
            papermill.execute_notebook(
                notebook.resolve(),
                working / "__notebook__.ipynb",
                parameters,
                cwd=working,
                stdout_file=sys.stdout,
                progress_bar=False,
                request_save_on_cell_execute=False,
            )
    except papermill.PapermillExecutionError as error:
        raise RunError(f"the notebook failed with {error.ename}: {error.evalue}") from None
    finally:
        working.rename(output)
        WrittenFiles(root).add(_tree(output))
