"""What a run knows of a language model without torch: its folder, leakage and use of time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from arckit.config import Config
from arckit.format import Format
from arckit.generators import Generator
from arckit.generators.arc1d import Arc1D
from arckit.generators.arc2d import Arc2D
from arckit.llm.model_files import CARD, Card, find_model, fingerprint, is_base, read_card
from arckit.solver import Description, FoundModel, Plan, leak_warning
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.tasks.task import Task, TaskSet

Fingerprints = NDArray[np.uint64]  # of pairs
PAIRS = "trained-pairs.npy"  # the card's format_version covers it
_PUBLIC = Path(__file__).with_name("public")  # the pairs of the sets that public checkpoints saw
_GENERATORS: dict[str, type[Generator]] = {"arc1d": Arc1D, "arc2d": Arc2D}


class LanguageModelDescription(Description):
    name, solver = "llm", "arckit.llm.solver:LanguageModelSolver"
    settings = ("model.", "format", "views.", "train.", "search.", "score.")

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        warnings = [leakage_warning(folder := find_model(model), read_card(folder), tasks)]
        warnings.append(_length_warning(read_card(folder).format, tasks, config.search.max_tokens))
        if is_base(folder):
            warnings.append(
                "the model has not been pre-trained on ARC, so expect few right answers; "
                "its vocabulary is cut to 64 tokens"
            )
        identity = f"weights with hash {fingerprint(folder)}"
        return FoundModel(str(folder.resolve()), identity, warnings)

    def plan(self, config: Config) -> Plan:
        train, plan = config.train, Plan(config.search.views)
        if not train.enabled:
            return plan
        share = config.run.train_share
        plan = replace(
            plan,
            training_cost=lambda task: min(task.size, train.max_tokens),
            training_increment=train.step_size,
            least_training=8 * train.step_size,
        )
        if train.mode == "sequential":
            return replace(
                plan, task_share=share, shared_training=train.sequences, is_sequential=True
            )
        if train.mode == "joint":
            return replace(
                plan,
                joint_share=share,
                shared_training=train.sequences,
                own_training=train.refine or 0,
            )
        return replace(plan, own_training=train.sequences)

    def trial(self, config: Config) -> dict[str, Any]:
        # Enough steps at the full rate for the optimizer to allocate, and for float16 to overflow.
        refine = {"train.refine": 12} if config.train.refine else {}
        return {"train.sequences": 12, "train.warmup": 0.25, **refine}

    def fallback(self, config: Config, running: Mapping[str, Any]) -> dict[str, Any]:
        # unsloth patches transformers for good, so only a new process can do without it.
        is_installed = getattr(find_spec("unsloth"), "origin", None)  # a mere folder has none
        suspect = running["backend"] == "unsloth" if running else is_installed
        is_free = config.model.backend == "auto"
        return {"model.backend": "transformers"} if suspect and is_free else {}


def _length_warning(format: Format, tasks: Sequence[Task], limit: int) -> str | None:
    def needed(task: Task) -> int:
        prompts = (format.prompt((), pair.input) or () for pair in task.test)
        return max(
            len(x) + format.reply_length(task.likely_shape(n)) for n, x in enumerate(prompts)
        )

    lengths = {task.id: needed(task) for task in tasks if 2 * task.size > limit}
    if not (over := {name: length for name, length in lengths.items() if length > limit}):
        return None
    return (
        f"{len(over)} of these tasks, such as {next(iter(over))}, get filler because a test input "
        f"and its answer do not fit; raise search.max_tokens to at least {max(over.values())}"
    )


def leakage_warning(folder: Path, card: Card, tasks: Sequence[Task]) -> str | None:
    public = [name for entry in card.trained_on for name in entry.get("public", [])]
    files = [folder / PAIRS, *(_PUBLIC / f"{name.replace(':', '-')}.npy" for name in public)]
    try:
        known = np.concatenate(list(map(read_pairs, files)))
    except InputError as error:  # no reason to lose a run
        return f"leakage is unknown: {error}"
    pairs = {task.id: [pair.fingerprint for pair in task.answered_pairs] for task in tasks}
    asked = np.fromiter(chain.from_iterable(pairs.values()), np.uint64)
    seen = set(asked[np.isin(asked, known)].tolist())
    parts = [part for entry in card.trained_on for part in entry.get("data", [])]
    leaked = [
        task.id
        for task in tasks
        if seen.intersection(pairs[task.id])
        or any(_was_generated(task, part) for part in parts if "generator" in part)
    ]
    return leak_warning("pairs", leaked, tasks)


def _was_generated(task: Task, part: dict[str, Any]) -> bool:
    """A generated task's id ends in its place in the stream, so it can be drawn again."""
    family, _, index = task.id.rpartition("_")
    is_drawn = index.isdecimal() and int(index) < part["sequences"]
    if not is_drawn or family not in part["generator"]["families"]:
        return False
    generator = TypeAdapter(_GENERATORS[part["source"]]).validate_python(part["generator"])
    return generator.task(int(index), part["seed"], "training").train == task.train


def read_pairs(path: Path) -> Fingerprints:
    try:
        return np.load(path).astype(np.uint64) if path.exists() else np.empty(0, np.uint64)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: damaged ({error}); it belongs with {CARD}") from None
