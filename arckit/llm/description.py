"""A run learns here, without torch, where a language model is, what it has seen and costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from arckit.config import Config
from arckit.format import Format
from arckit.llm.model_files import CARD, base_of, find_model, identity_of, is_base, read_card
from arckit.solver import Description, FoundModel, Plan, leak_warning
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.libraries import is_installed
from arckit.tasks.task import Task, TaskSet

Fingerprints = NDArray[np.uint64]  # of pairs
PAIRS = "trained-pairs.npy"  # the card's format_version covers it
_PUBLIC = Path(__file__).with_name("public")  # the pairs of the sets that public checkpoints saw
_GENERATORS = {"arc1d": "Arc1D", "arc2d": "Arc2D"}
_FEWEST_STEPS = 8  # a shorter training does more harm than good


class LanguageModelDescription(Description):
    name = "llm"
    solver = "arckit.llm.solver:LanguageModelSolver"
    settings = ("model.", "format", "views.", "train.", "search.", "score.")

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        folder = find_model(model)
        format = read_card(folder).format
        seen = seen_tasks(folder, tasks)
        warnings = [
            _damage_warning(folder) or leak_warning("pairs", seen, tasks),
            _length_warning(format, tasks, config.search.max_tokens),
        ]
        if is_base(folder):
            warnings.append(
                "the model has not been pre-trained on ARC, so expect few right answers; "
                "its vocabulary is cut to 64 tokens"
            )
        return FoundModel(str(folder.resolve()), identity_of(folder), warnings, seen)

    def plan(self, config: Config) -> Plan:
        """Count search in views, and training in sequences."""
        train = config.train
        plan = Plan(
            effort_parts=config.search.views,
            search_cost=lambda task: _length(task, config.search.context),
        )
        if not train.enabled:
            return plan
        plan = replace(
            plan,
            training_cost=lambda task: min(_length(task, train.context), train.max_tokens),
            training_increment=train.step_size,
            least_training=_FEWEST_STEPS * train.step_size,
        )
        if train.mode == "per_task":
            return replace(plan, own_training=train.sequences)
        plan = replace(plan, shared_training=train.sequences)
        if train.mode == "sequential":
            return replace(plan, task_share=config.run.train_share, is_sequential=True)
        return replace(plan, joint_share=config.run.train_share, own_training=train.refine or 0)

    def trial(self, config: Config) -> dict[str, Any]:
        # Enough steps at the full rate for the optimizer to allocate, and for float16 to overflow.
        refine = {"train.refine": 12} if config.train.refine else {}
        return {"train.sequences": 12, "train.warmup": 0.25, **refine}

    def fallback(self, config: Config, running: Mapping[str, Any]) -> dict[str, Any]:
        # unsloth patches transformers for good, so only a new process can do without it.
        suspects_unsloth = running["backend"] == "unsloth" if running else is_installed("unsloth")
        if suspects_unsloth and config.model.backend == "auto":
            return {"model.backend": "transformers"}
        return {}


def _length(task: Task, context: int | None) -> float:
    """Estimate the tokens of one of the task's pairs, together with those that fit `context`."""
    if context is None:
        return task.size
    pair = 2 * task.size / len(task.visible_grids)
    return min(task.size, pair * (1 + context // pair))


def _length_warning(format: Format, tasks: Sequence[Task], limit: int) -> str | None:
    too_long: dict[str, int] = {}
    for task in tasks:
        if 2 * task.size <= limit:
            continue
        needed = max(
            len(format.prompt((), pair.input) or ()) + format.reply_length(task.likely_shape(test))
            for test, pair in enumerate(task.test)
        )
        if needed > limit:
            too_long[task.id] = needed
    if not too_long:
        return None
    return (
        f"{len(too_long)} of these tasks, such as {next(iter(too_long))}, get filler because a "
        "test input and its answer do not fit; raise search.max_tokens to at least "
        f"{max(too_long.values())}"
    )


def seen_tasks(folder: Path, tasks: Sequence[Task]) -> list[str]:
    """Return the ids of the tasks that the model in `folder` is known to have been trained on."""
    history = read_card(folder).trained_on
    public = [name.replace(":", "-") for entry in history for name in entry.get("public", [])]
    files = [_PUBLIC / f"{name}.npy" for name in public]
    try:
        trained = np.concatenate([trained_pairs(folder), *map(read_pairs, files)])
    except InputError:  # which is no reason to lose a run
        trained = np.empty(0, np.uint64)
    pairs = {task.id: [pair.fingerprint for pair in task.answered_pairs] for task in tasks}
    asked = np.fromiter(chain.from_iterable(pairs.values()), np.uint64)
    seen = set(asked[np.isin(asked, trained)].tolist())
    streams = [part for entry in history for part in entry.get("data", []) if "generator" in part]
    return [
        task.id
        for task in tasks
        if seen.intersection(pairs[task.id]) or any(_is_from(part, task) for part in streams)
    ]


def _is_from(stream: dict[str, Any], task: Task) -> bool:
    """Draw the task again. A generated task's id ends in its place in the stream."""
    family, _, index = task.id.rpartition("_")
    was_drawn = index.isdecimal() and int(index) < stream["sequences"]
    if not was_drawn or family not in stream["generator"]["families"]:
        return False
    name = _GENERATORS[stream["source"]]
    try:
        kind = getattr(import_module(f"arckit.generators.{stream['source']}"), name)
    except ModuleNotFoundError:  # A kernel that gives no score does not carry the generators.
        return False
    generator = TypeAdapter(kind).validate_python(stream["generator"])
    return bool(generator.task(int(index), stream["seed"], "training").train == task.train)


def _damage_warning(folder: Path) -> str | None:
    try:
        trained_pairs(folder)
    except InputError as error:
        return f"leakage is unknown: {error}"
    return None


def trained_pairs(folder: Path) -> Fingerprints:
    """An adapter has seen the pairs of its base model too."""
    return np.concatenate([read_pairs(each / PAIRS) for each in {folder, base_of(folder)}])


def read_pairs(path: Path) -> Fingerprints:
    try:
        return np.load(path).astype(np.uint64) if path.exists() else np.empty(0, np.uint64)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: damaged ({error}); it belongs with {CARD}") from None
