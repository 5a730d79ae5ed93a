"""Run the first two stages as jobs of their own. The processes of `torchrun` share each step."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arckit.config import Config, StageConfig
from arckit.hrm.canvas import misfit_warning
from arckit.hrm.data import finetuning_tasks, identify_pairs, training_tasks
from arckit.hrm.description import MODEL, HrmDescription, find_weights, start_warning
from arckit.hrm.model import Hrm
from arckit.hrm.training import Training
from arckit.neural.distributed import join_group
from arckit.neural.group import ProcessGroup
from arckit.presets import configure
from arckit.support.errors import InputError, RunError, warn
from arckit.support.files import PathLike, sampled_hash
from arckit.support.manifest import claim_for_training
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings, as_whole
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task

_MANIFEST = "stage.json"
STAGES = ("pretrain", "finetune", "overfit")


@dataclass(frozen=True)
class Trained:
    folder: Path  # for `model=`
    losses: list[float]  # at each step


def pretrain(
    out: PathLike,
    tasks: TaskSource,
    *,
    solutions: PathLike | None = None,
    model: PathLike = "",
    preset: str = "hrm",
    settings: Settings | None = None,
    seed: int = 0,
) -> Trained:
    """Train on all pairs of training tasks, and make `out` a model folder."""
    config = read_settings(preset, settings)
    seed = as_whole("seed", seed, 0)
    return _train_stage("pretrain", out, as_tasks(tasks, solutions), model, config, seed)


def finetune(
    out: PathLike,
    tasks: TaskSource,
    *,
    model: PathLike = "",
    preset: str = "hrm",
    settings: Settings | None = None,
    seed: int = 0,
) -> Trained:
    """Train on the demonstrations of evaluation tasks and on `hrm.training_tasks`, into `out`."""
    config = read_settings(preset, settings)
    seed = as_whole("seed", seed, 0)
    mix = finetuning_tasks(as_tasks(tasks), training_tasks(config))
    return _train_stage("finetune", out, mix, model, config, seed)


def read_settings(preset: str, settings: Settings | None) -> Config:
    config = configure(preset, settings)
    if config.solver != HrmDescription.name:
        raise InputError(f"preset {preset}: is not for the HRM; give hrm or hrm-small")
    warn([HrmDescription().unused_warning(settings)])
    return config


def checked_stage(name: str, config: Config, group: ProcessGroup) -> StageConfig:
    """Return the stage's settings, if this group can train with them."""
    stage: StageConfig = getattr(config.hrm, name)
    if not stage.steps:
        raise InputError(f"setting hrm.{name}.steps: is 0, so there is nothing to train")
    if stage.batch_size < group.size:
        raise InputError(f"setting hrm.{name}.batch_size: too few for {group.size} processes")
    return stage


def _train_stage(
    name: str, out: PathLike, tasks: Sequence[Task], model: PathLike, config: Config, seed: int
) -> Trained:
    folder = Path(out).expanduser()
    checkpoint = folder / MODEL
    group = join_group()
    start = find_weights(model)
    if start == checkpoint.resolve():
        raise InputError(f"{folder}: would overwrite the starting model; choose another folder")
    stage = checked_stage(name, config, group)
    hrm = Hrm(config, seed, start)
    misfits = misfit_warning(tasks, config)
    if not hrm.enrol(tasks):
        raise InputError(f"nothing to train on: {misfits}")
    warn([misfits, start_warning(start, tasks, config)])

    job = _describe_job(name, tasks, start, config, seed)
    with claim_for_training(folder / _MANIFEST, job, [MODEL], f"hrm.{name}.learning_rate"):
        training = Training(hrm, tasks, stage, checkpoint, group)
        with progress_bar(name, stage.steps, "step", hidden=not group.is_main) as show:
            training.run(on_pass=lambda _: show(len(training.losses) + 1, training.note))
    if group.is_main and not training.is_saved:
        raise RunError(f"{checkpoint}: not written; make room, and the same command resumes")
    return Trained(folder, training.losses)


def _describe_job(
    name: str, tasks: Sequence[Task], start: Path | None, config: Config, seed: int
) -> dict[str, Any]:
    """Return what must stay the same for the stage to resume."""
    job = {"stage": name, "tasks": identify_pairs(tasks), "model": None, "seed": seed}
    if start:
        job["model"] = sampled_hash([start])
        with start.open("rb") as file:  # the samples may miss a change
            job["model_content"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    unread = ("score.", *(f"hrm.{other}." for other in STAGES if other != name))
    settings = HrmDescription().identity(config)
    return job | {key: value for key, value in settings.items() if not key.startswith(unread)}
