"""What a run knows of the HRM without torch: its files, its warnings and its use of time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from arckit.augmentations import ViewConfig
from arckit.candidates import Cost
from arckit.config import Config
from arckit.hrm.data import Canvas, finetuning_tasks, identify_pairs, misfit_warning, training_tasks
from arckit.solver import Description, FoundModel, Plan, leak_warning
from arckit.support.errors import InputError, NewerFormat
from arckit.support.files import PathLike, read_notes, sampled_hash
from arckit.tasks.task import Task, TaskSet

MODEL = "hrm.safetensors"
_OFFICIAL = "checkpoint"  # as the file is named in the authors' releases
_TRIAL_STEPS = 8  # of each stage
_TRAINING = ("train.at_once", "train.compile", "train.checkpoint_seconds", "train.keep_adapters")
_VIEWS = [f"views.{key}" for key in vars(ViewConfig()) if key != "extra"]


class HrmDescription(Description):
    name, solver = "hrm", "arckit.hrm.solver:HrmSolver"
    settings = ("hrm.", "model.dtype", "score.rule", *_TRAINING, *_VIEWS)
    marker, framework, needs_model, needs_training = MODEL, "PyTorch", False, True
    hint = "holds an HRM; give its preset, hrm or hrm-small"

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        path, training = find_weights(model), training_tasks(config)
        mix = finetuning_tasks(tasks, training)
        warnings = [_leakage_warning(path, tasks), _untaught_warning(path, tasks, config)]
        warnings += [start_warning(path, mix, config), misfit_warning(mix, config)]
        identity = f"weights with hash {sampled_hash([path])}" if path else "random weights"
        if training:
            identity += f", fine-tuned with {identify_pairs(training)}"
        return FoundModel(str(path or ""), identity, warnings)

    def plan(self, config: Config) -> Plan:
        hrm, share = config.hrm, config.run.train_share * config.train.enabled
        if not config.train.enabled or not hrm.finetune.steps:
            return Plan(hrm.variants, lambda task: 1, task_share=share if hrm.overfit.steps else 0)
        later = share * hrm.overfit_share if hrm.overfit.steps else 0
        return Plan(
            hrm.variants,
            lambda task: 1,
            joint_share=share - later,
            task_share=later / (1 - share + later),
        )

    def trial(self, config: Config) -> dict[str, Any]:
        stages = {"finetune": config.hrm.finetune, "overfit": config.hrm.overfit}
        steps = {f"hrm.{name}.steps": min(x.steps, _TRIAL_STEPS) for name, x in stages.items()}
        return steps | {"hrm.finetune.warmup": 0.25, "hrm.fill_time": False}

    def report(self, config: Config, joint_steps: int, cost: Cost) -> dict[str, Any]:
        overfitting = config.hrm.equivalent_steps(cost.counts["overfitting_steps"])
        return {"equivalent_steps": {"finetuning": joint_steps, "overfitting": overfitting}}


def find_weights(model: PathLike) -> Path | None:
    """None stands for random weights, which is all that the HRM has by way of a starter."""
    if model in ("starter", ""):
        return None
    path = Path(model).expanduser()
    for file in (path, path / MODEL, path / _OFFICIAL):
        if file.is_file():
            return file.resolve()
    raise InputError(f"{path}: not an HRM checkpoint, nor a folder with {MODEL} or {_OFFICIAL}")


def read_label(path: Path) -> dict[str, Any] | None:
    """Only our own checkpoints have one."""
    try:
        return read_notes(path).get("hrm")
    except NewerFormat:
        raise
    except (SafetensorError, OSError, InputError):
        return None


def trained_pairs(path: Path | None) -> set[int]:
    if not path or not read_label(path):
        return set()
    with safe_open(path, "np") as file:
        return set(file.get_tensor("weights/pairs").view(np.uint64).tolist())


def start_warning(start: Path | None, tasks: Sequence[Task], config: Config) -> str | None:
    if start is None:
        return None
    if not (label := read_label(start)):
        return "found no id map in the model, so its embeddings start anew and leakage is unknown"
    old = Canvas(**label["canvas"])
    if old.rows == 1 or (new := old.grown(tasks, config)).columns == old.columns:
        return None
    return f"the canvas width changed ({old} to {new}), so the learned positions no longer match"


def _untaught_warning(start: Path | None, tasks: Sequence[Task], config: Config) -> str | None:
    known = trained_pairs(start)
    new = [task.id for task in tasks if not any(pair.fingerprint in known for pair in task.train)]
    if not new or (config.train.enabled and config.hrm.finetune.steps):
        return None
    return (
        f"fine-tuning is off, and the model was not trained on {len(new)} of these {len(tasks)} "
        f"tasks, such as {new[0]}, so expect few right answers"
    )


def _leakage_warning(start: Path | None, tasks: Sequence[Task]) -> str | None:
    """Demonstrations do not count: the HRM cannot answer without training on them."""
    known = trained_pairs(start)
    leaked = [task.id for task in tasks if any(pair.fingerprint in known for pair in task.test)]
    return leak_warning("test pairs", leaked, tasks)
