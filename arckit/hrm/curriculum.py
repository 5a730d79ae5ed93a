"""The first two stages as jobs of their own. Under `torchrun`, the processes share each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from arckit.config import Config, StageConfig
from arckit.hrm.data import finetuning_tasks, identify_pairs, misfit_warning, training_tasks
from arckit.hrm.description import MODEL, HrmDescription, find_weights, start_warning
from arckit.hrm.model import Hrm
from arckit.hrm.training import Training
from arckit.neural.devices import ProcessGroup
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
    config, seed = read_settings(preset, settings), as_whole("seed", seed, 0)
    return _job("pretrain", out, as_tasks(tasks, solutions), model, config, seed)


def finetune(
    out: PathLike,
    tasks: TaskSource,
    *,
    model: PathLike = "",
    preset: str = "hrm",
    settings: Settings | None = None,
    seed: int = 0,
) -> Trained:
    """As `pretrain`, on the demonstrations of evaluation tasks and on `hrm.training_tasks`."""
    config, seed = read_settings(preset, settings), as_whole("seed", seed, 0)
    mix = finetuning_tasks(as_tasks(tasks), training_tasks(config))
    return _job("finetune", out, mix, model, config, seed)


def read_settings(preset: str, settings: Settings | None) -> Config:
    if (config := configure(preset, settings)).solver != HrmDescription.name:
        raise InputError(f"preset {preset}: is not for the HRM; give hrm or hrm-small")
    warn([HrmDescription().unused_warning(settings)])
    return config


def check_stage(name: str, stage: StageConfig, group: ProcessGroup) -> None:
    if not stage.steps:
        raise InputError(f"setting hrm.{name}.steps: is 0, so there is nothing to train")
    if stage.batch_size < group.size:
        raise InputError(f"setting hrm.{name}.batch_size: too few for {group.size} processes")


def _job(
    name: str, out: PathLike, tasks: Sequence[Task], model: PathLike, config: Config, seed: int
) -> Trained:
    out, group, start = Path(out).expanduser(), ProcessGroup.join(), find_weights(model)
    check_stage(name, stage := getattr(config.hrm, name), group)
    weights, misfits = Hrm(config, seed, start), misfit_warning(tasks, config)
    if not weights.enrol(tasks):
        raise InputError(f"nothing to train on: {misfits}")
    warn([misfits, start_warning(start, tasks, config)])
    job = {"stage": name, "tasks": identify_pairs(tasks), "model": start and sampled_hash([start])}
    unread = ("score.", *(f"hrm.{other}." for other in STAGES if other != name))
    settings: Settings = {"seed": seed} | HrmDescription().identity(config)
    job |= {key: value for key, value in settings.items() if not key.startswith(unread)}
    with claim_for_training(out / _MANIFEST, job, MODEL, f"hrm.{name}.learning_rate"):
        training = Training(weights, tasks, stage, out / MODEL, group)
        with progress_bar(name, stage.steps, "step", hidden=not group.is_main) as show:
            training.run(on_pass=lambda _: show(len(training.losses) + 1, training.note))
    if group.is_main and not training.is_saved:
        raise RunError(f"{out / MODEL}: not written; make room, and the same command resumes")
    return Trained(out, training.losses)
