"""From the settings to a solver. The imports are late so that the supervisor never loads torch."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from arckit.answers.solver import Pulse, Solver
from arckit.config import Config
from arckit.errors import InputError
from arckit.files import PathLike, sampled_hash
from arckit.hrm import checks
from arckit.hrm.data import finetuning_tasks, identify_pairs, training_tasks
from arckit.hrm.files import MODEL, find_weights
from arckit.llm.folder import fingerprint, is_base, read_card
from arckit.llm.hub import find_model
from arckit.llm.leakage import leakage_warning
from arckit.run.messages import Setup
from arckit.tasks.task import TaskSet


class Checked(NamedTuple):
    source: str  # for the workers
    identity: str  # for the run's manifest
    warnings: list[str | None]


def check_model(model: PathLike, config: Config, tasks: TaskSet) -> Checked:
    if config.solver == "prompting":
        if (name := os.fspath(model)) in ("starter", ""):
            raise InputError(
                "model: prompting needs a chat model: a folder or hub name, or with "
                "prompting.endpoint the name that the server knows"
            )
        is_folder = not config.prompting.endpoint and Path(name).expanduser().is_dir()
        return Checked(str(Path(name).expanduser().resolve()) if is_folder else name, name, [])
    return _check_hrm(model, config, tasks) if config.solver == "hrm" else _check_llm(model, tasks)


def _check_hrm(model: PathLike, config: Config, tasks: TaskSet) -> Checked:
    path, training = find_weights(model), training_tasks(config)
    mix = finetuning_tasks(tasks, training)
    warnings = [
        checks.leakage_warning(path, tasks),
        checks.untaught_warning(path, tasks, config),
        checks.start_warning(path, mix, config),
        checks.misfit_warning(mix, config),
    ]
    identity = f"weights with hash {sampled_hash([path])}" if path else "random weights"
    if training:
        identity += f", fine-tuned with {identify_pairs(training)}"
    return Checked(str(path or ""), identity, warnings)


def _check_llm(model: PathLike, tasks: TaskSet) -> Checked:
    if ((folder := find_model(model)) / MODEL).exists():
        raise InputError(f"{folder}: holds an HRM; give its preset, hrm or hrm-small")
    warnings = [leakage_warning(folder, read_card(folder), tasks)]
    if is_base(folder):
        warnings.append(
            "the model has not been pre-trained on ARC, so expect few right answers; "
            "its vocabulary is cut to 64 tokens"
        )
    weights = f"weights with hash {fingerprint(folder)}"
    return Checked(str(folder.resolve()), weights, warnings)


def make_solver(setup: Setup, pulse: Pulse) -> Solver:
    # We never use torchao, and the old one in Kaggle's image makes peft before 0.22 raise.
    sys.modules["torchao"] = None  # type: ignore[assignment]
    config = setup.config
    if config.solver == "prompting":
        from arckit.prompting.chat import connect
        from arckit.prompting.solver import PromptingSolver

        chat = connect(setup.model, config.prompting, setup.checkpoints)
        return PromptingSolver(chat, config, setup.seed, pulse)
    if config.solver == "hrm":
        from arckit.hrm.solver import HrmSolver

        start = find_weights(setup.model)
        return HrmSolver(start, config, setup.seed, setup.checkpoints, pulse)
    from arckit.llm.model import Model
    from arckit.llm.solver import LanguageModelSolver

    model = Model.load(setup.model, config.model, config.train)
    return LanguageModelSolver(model, config, setup.seed, setup.checkpoints, pulse)
