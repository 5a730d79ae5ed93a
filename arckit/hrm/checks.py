"""Warnings that need no torch, so that a run can give them before it starts any worker."""

from collections.abc import Sequence
from pathlib import Path

from arckit.config import Config
from arckit.hrm.canvas import Canvas
from arckit.hrm.files import read_label, trained_pairs
from arckit.tasks.task import Task


def misfit_warning(tasks: Sequence[Task], config: Config) -> str | None:
    canvas = Canvas().grown(tasks, config)
    misfits = [f"{task.id}: {why}" for task in tasks if (why := canvas.misfit(task, config))]
    if not misfits:
        return None
    return f"{len(misfits)} of {len(tasks)} tasks are left out, such as {misfits[0]}"


def start_warning(start: Path | None, tasks: Sequence[Task], config: Config) -> str | None:
    if start is None:
        return None
    if not (label := read_label(start)):
        return "found no id map in the model, so its embeddings start anew and leakage is unknown"
    old = Canvas(**label["canvas"])
    if old.rows == 1 or (new := old.grown(tasks, config)).columns == old.columns:
        return None
    return (
        f"the canvas goes from {old} to {new}, so the model must learn again what lies below what"
    )


def untaught_warning(start: Path | None, tasks: Sequence[Task], config: Config) -> str | None:
    if config.train.enabled and config.hrm.finetune.steps:
        return None
    known = trained_pairs(start)
    new = [task.id for task in tasks if not any(pair.fingerprint in known for pair in task.train)]
    if not new:
        return None
    return (
        f"fine-tuning is off, and the model was not trained on {len(new)} of these {len(tasks)} "
        f"tasks, such as {new[0]}, so expect few right answers"
    )


def leakage_warning(start: Path | None, tasks: Sequence[Task]) -> str | None:
    """Demonstrations do not count: the HRM cannot answer without training on them."""
    known = trained_pairs(start)
    leaked = [task.id for task in tasks if any(pair.fingerprint in known for pair in task.test)]
    if not leaked:
        return None
    return (
        f"the model was trained on test pairs of {len(leaked)} of these {len(tasks)} tasks, "
        f"such as {leaked[0]}, so a score on them is too high"
    )
