"""`Run.model` puts together again the weights with which a run answered a task."""

from pathlib import Path
from typing import Any

from arckit.candidates import Result, TrainingRecord
from arckit.config import Config
from arckit.llm.description import LanguageModelDescription
from arckit.llm.model import Model, load_model
from arckit.llm.model_files import identity_of
from arckit.neural.checkpoints import Weights, checkpoint_path, read_checkpoint
from arckit.presets import dotted
from arckit.ranking import RULES
from arckit.run.folder import MANIFEST, REPORT, result_path
from arckit.run.journal import Journal
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_as, read_versioned
from arckit.support.settings import Settings, fixed_settings, flatten
from arckit.tasks.task import Task, TaskSet

_OF_THE_MODEL = LanguageModelDescription.settings
_OWN_CODE = ("format.own", "views.extra", "train.tasks", "train.weights", "search.constraint")
_ADVICE = "train.keep_adapters=true keeps them"


def model_of(
    folder: Path, tasks: TaskSet, task_id: str, source: PathLike | None, settings: Settings | None
) -> Model:
    task = tasks.find(task_id)
    folder = _folder_that_answered(folder, task)
    report = read_versioned(folder / REPORT)
    # A setting that is newer than the run has its neutral default, and not the preset's value.
    stored = fixed_settings(Config()) | flatten(report["config"])
    record = read_as(Result, result_path(folder, task.id)).learnt or TrainingRecord()
    is_subclass = report.get("own_training", False)  # which has trained as it saw fit
    if stored["train.enabled"] and stored["train.mode"] == "sequential" and not is_subclass:
        cause = f"train.mode=sequential keeps no weights of task {task.id}"
        raise InputError(f"{folder}: {cause}; with train.mode=per_task, {_ADVICE}")
    trained_on = [tasks[name] for name in _shard_of(folder, task)] if record.joint else [task]
    weights = _trained_weights(folder, task, trained_on, record, is_subclass)

    settings = _without_own_code(stored) | dotted(settings)
    if stored.get("format.own") and not settings.get("format.own"):
        cause = "holds no code for its own format; give that again in settings"
        raise InputError(f"{folder}: {cause}")
    model = load_model(source or report["model"], settings=settings, seed=report["seed"])
    if identity_of(model.folder) != read_versioned(folder / MANIFEST)["model"]:
        cause = f"began with other weights than {model.folder} has; give those as model"
        raise InputError(f"{folder}: {cause}")
    if weights:
        model.reset(weights)
        model.trained_on = [each for one in trained_on for each in model.sequences.sources(one)]
    return model


def _folder_that_answered(folder: Path, task: Task) -> Path:
    """Of a run with stages, return the last one in which a language model has done the task."""
    numbered = [path for path in folder.glob("stages/*") if path.name.isdecimal()]
    stages = sorted(numbered, key=lambda path: int(path.name), reverse=True)
    for each in stages or [folder]:
        if result_path(each, task.id).exists() and _has_language_model(each):
            return each
    cause = f"no run of the language model's solver has answered task {task.id} there"
    raise InputError(f"{folder}: {cause}")


def _has_language_model(folder: Path) -> bool:
    """A manifest has the settings that its solver reads. The user's own reads the HRM's too."""
    manifest = read_versioned(folder / MANIFEST)
    return "train.lora_rank" in manifest and "hrm.variants" not in manifest


def _shard_of(folder: Path, task: Task) -> list[str]:
    journals = [read_as(Journal, path) for path in folder.glob("nodes/[0-9]*.json")]
    shards = (shard for journal in journals for shard in journal.shares)
    return next((shard for shard in shards if task.id in shard), [])


def _trained_weights(
    folder: Path, task: Task, shard: list[Task], record: TrainingRecord, is_subclass: bool
) -> Weights | None:
    """Return None for a task that was answered without any training."""
    checkpoints = folder / "checkpoints"
    if is_subclass:
        path = checkpoint_path(checkpoints, "answering", [task])
    elif record.own:
        path = checkpoint_path(checkpoints, "adapter", [task])
    elif record.joint:
        path = checkpoint_path(checkpoints, "joint", shard)
    else:
        return None
    if not path.exists():
        advice = f"{_ADVICE}, unless search.baselines is set" if is_subclass else _ADVICE
        raise InputError(f"{folder}: the weights of task {task.id} were not kept; {advice}")
    checkpoint = read_checkpoint(path)
    if record.own and checkpoint.notes["learnt"]["own"] != record.own:
        cause = "were trained further after its answer, until the time ran out; resume the run"
        raise InputError(f"{folder}: the weights of task {task.id} {cause}")
    return checkpoint.weights


def _without_own_code(stored: Settings) -> dict[str, Any]:
    """Opening a run never runs code that it names."""
    keys = [key for key in stored if key.startswith(_OF_THE_MODEL) and key not in _OWN_CODE]
    if stored["score.rule"] not in RULES:
        keys.remove("score.rule")
    return {key: stored[key] for key in keys}
