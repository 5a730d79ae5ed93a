"""A run knows this of the HRM without torch: its files, its warnings and its use of time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from arckit.augmentations import ViewConfig
from arckit.candidates import Cost
from arckit.config import Config
from arckit.hrm.canvas import Canvas, misfit_warning
from arckit.hrm.data import finetuning_tasks, identify_pairs, training_tasks
from arckit.solver import Description, FoundModel, Plan, leak_warning
from arckit.support.errors import InputError, NewerFormat
from arckit.support.files import PathLike, read_notes, sampled_hash
from arckit.tasks.task import Pair, Task, TaskSet

MODEL = "hrm.safetensors"
_OFFICIAL = "checkpoint"  # as the file is named in the authors' releases
_TRIAL_STEPS = 8  # of each stage
_TRAINING = ("train.at_once", "train.compile", "train.checkpoint_seconds", "train.keep_adapters")
_VIEWS = [f"views.{key}" for key in vars(ViewConfig()) if key != "extra"]


class HrmDescription(Description):
    name = "hrm"
    solver = "arckit.hrm.solver:HrmSolver"
    settings = ("hrm.", "model.dtype", "score.rule", *_TRAINING, *_VIEWS)
    marker = MODEL
    framework = "PyTorch"
    needs_model = False
    needs_training = True
    hint = "holds an HRM; give its preset, hrm or hrm-small"

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        path = find_weights(model)
        training = training_tasks(config)
        mix = finetuning_tasks(tasks, training)
        known = _trained_pairs(path)
        # Demonstrations do not leak: the HRM cannot answer without training on them.
        leaked = [task.id for task in tasks if _knows_any(task.test, known)]
        warnings = [
            leak_warning("test pairs", leaked, tasks),
            _untrained_warning(known, tasks, config),
            start_warning(path, mix, config),
            misfit_warning(mix, config),
        ]
        identity = f"weights with hash {sampled_hash([path])}" if path else "random weights"
        if training:
            identity += f", fine-tuned with {identify_pairs(training)}"
        return FoundModel(str(path or ""), identity, warnings, seen=leaked)

    def plan(self, config: Config) -> Plan:
        hrm = config.hrm
        train_share = config.run.train_share if config.train.enabled else 0
        if config.train.enabled and hrm.finetune.steps:
            overfit_share = train_share * hrm.overfit_share if hrm.overfit.steps else 0
            joint_share = train_share - overfit_share
            task_share = overfit_share / (1 - train_share + overfit_share)  # of what is left
        else:
            joint_share = None
            task_share = train_share if hrm.overfit.steps else 0
        return Plan(
            effort_parts=hrm.variants,
            search_cost=lambda task: 1,  # every task fills the same canvas
            joint_share=joint_share,
            task_share=task_share,
        )

    def trial(self, config: Config) -> dict[str, Any]:
        return {
            "hrm.finetune.steps": min(config.hrm.finetune.steps, _TRIAL_STEPS),
            "hrm.overfit.steps": min(config.hrm.overfit.steps, _TRIAL_STEPS),
            "hrm.finetune.warmup": 0.25,
            "hrm.fill_time": False,
        }

    def report(self, config: Config, joint_losses: int, cost: Cost) -> dict[str, Any]:
        overfitting = config.hrm.equivalent_steps(cost.counts["overfitting_steps"])
        return {"equivalent_steps": {"finetuning": joint_losses, "overfitting": overfitting}}


def find_weights(model: PathLike) -> Path | None:
    """Return the model's file. None stands for random weights, as the HRM has no starter."""
    if model in ("starter", ""):
        return None
    path = Path(model).expanduser()
    for file in (path, path / MODEL, path / _OFFICIAL):
        if file.is_file():
            return file.resolve()
    raise InputError(f"{path}: not an HRM checkpoint, nor a folder with {MODEL} or {_OFFICIAL}")


def read_label(path: Path) -> dict[str, Any] | None:
    """Return what a checkpoint says of its network and canvas. Only our own say anything."""
    try:
        return read_notes(path).get("hrm")
    except NewerFormat:
        raise
    except (SafetensorError, OSError, InputError):
        return None


def start_warning(start: Path | None, tasks: Sequence[Task], config: Config) -> str | None:
    """Warn of what training on these tasks cannot take over from the weights in `start`."""
    if start is None:
        return None
    label = read_label(start)
    if not label:
        return "found no id map in the model, so its embeddings start anew and leakage is unknown"
    old = Canvas(**label["canvas"])
    new = old.grown(tasks, config)
    if old.rows == 1 or new.columns == old.columns:
        return None
    return f"the canvas width changed ({old} to {new}), so the learned positions no longer match"


def _trained_pairs(path: Path | None) -> set[int]:
    if not path or not read_label(path):
        return set()
    with safe_open(path, "np") as file:
        return set(file.get_tensor("weights/pairs").view(np.uint64).tolist())


def _knows_any(pairs: Sequence[Pair], known: set[int]) -> bool:
    return any(pair.fingerprint in known for pair in pairs)


def _untrained_warning(known: set[int], tasks: Sequence[Task], config: Config) -> str | None:
    if config.train.enabled and config.hrm.finetune.steps:
        return None
    new = [task.id for task in tasks if not _knows_any(task.train, known)]
    if not new:
        return None
    return (
        f"fine-tuning is off, and the model was not trained on {len(new)} of these {len(tasks)} "
        f"tasks, such as {new[0]}, so expect few right answers"
    )
