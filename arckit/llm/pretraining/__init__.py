"""Pre-training, from random weights or a pretrained base to a model folder. It resumes."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from arckit.llm import model_files
from arckit.llm.backends import choose_backend
from arckit.llm.description import PAIRS, read_pairs
from arckit.llm.forward import Forward
from arckit.llm.model_files import Card
from arckit.llm.network import describe_network
from arckit.llm.pretraining.data import TrainingData, read_all
from arckit.llm.pretraining.recipes import BASES, Recipe, read_recipe
from arckit.llm.pretraining.validation import Check, questions, validate
from arckit.llm.pretraining.weights import MODEL, MODEL_IN_16_BITS, export, starting_point
from arckit.llm.training import FinishedStep, train
from arckit.neural.checkpoints import snapshot
from arckit.neural.distributed import join_group
from arckit.neural.group import ProcessGroup
from arckit.support.errors import InputError
from arckit.support.files import PathLike, discard, read_versioned, try_to_write, write_json
from arckit.support.manifest import claim_for_training, make_folder
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings, as_whole, binding, fixed_settings, flatten
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, TaskSet

_MANIFEST = "pretrain.json"
_CHECKPOINT = "checkpoint.safetensors"
_CHECKS = "checks.json"
_HELD_OUT = "held-out.json"
_OUTPUTS = [MODEL, MODEL_IN_16_BITS, _CHECKPOINT, _CHECKS, _HELD_OUT]


@dataclass(frozen=True)
class History:
    losses: list[float]  # at each step
    checks: list[Check]  # on the validation tasks


def pretrain(
    out: PathLike,
    tasks: TaskSource | None = None,
    *,
    solutions: PathLike | None = None,
    base: PathLike | None = None,
    recipe: str = "starter-rows",
    settings: Settings | None = None,
    seed: int = 0,
) -> History:
    """Train on the recipe's mix, or else on `tasks`, and write the model folder `out/model`.

    Running it again resumes. Under `torchrun`, the processes share each step.
    """
    seed = as_whole("seed", seed, 0)
    out = Path(out).expanduser()
    group = join_group()
    if recipe == "starter":
        settings = _settings_of_0_2(out) | flatten(settings or {})
    config = read_recipe(recipe, settings)  # a mistake shows before any download
    base = base or BASES.get(recipe)
    folder = model_files.find_model(base) if base else None
    if folder:
        config = read_recipe(recipe, settings, model_files.read_card(folder).format)
    _check(config, folder, group)
    files = [source.path for source in config.mix.sources.values()]
    _check_inputs_survive(out, [folder, tasks, solutions, *files])
    card = _first_card(base, folder, config)

    with ExitStack() as stack:
        make_folder(out)
        data = TrainingData(config, seed, _own_tasks(tasks, solutions, config), out, stack)
        job = {
            "data": data.summary(),
            "seed": seed,
            "base": folder and model_files.fingerprint(folder),
            **binding(config),
        }
        stack.enter_context(_claimed(out, job))
        # unsloth takes only a model that it has loaded itself.
        loading = config.model if folder else replace(config.model, backend="transformers")
        backend = choose_backend(loading, config.format, config.train)
        forward = starting_point(folder, backend, config, seed)
        how = describe_network(forward.network, backend, forward.dtype)
        history = _train(forward, data, out, group, ", ".join(filter(None, how.values())))

    if group.is_main:
        trained = snapshot(forward.weights)
        del forward  # the export needs its memory
        entry = {"recipe": recipe, "seed": seed, "data": job["data"], "settings": binding(config)}
        has_originals = "training" in config.mix.sources  # then the data knows which rules it took
        if tasks is None and config.mix.re_arc.sequences and not has_originals:
            entry["public"] = ["arc-agi-1:training"]
        card = replace(card, trained_on=(*card.trained_on, entry))
        pairs = data.fingerprints
        if folder:
            pairs = np.union1d(pairs, read_pairs(folder / PAIRS))
        export(trained, folder, config, seed, card, pairs, out)
    return history


def _settings_of_0_2(out: Path) -> dict[str, Any]:
    """Return the stored settings of a training that began with the recipe `starter` of 0.2."""
    stored = read_versioned(out / _MANIFEST) if (out / _MANIFEST).exists() else {}
    if not stored or "shape.attention_bias" in stored:
        return {}
    return {key: stored.get(key, default) for key, default in fixed_settings(Recipe()).items()}


def _check(config: Recipe, base: Path | None, group: ProcessGroup) -> None:
    if base and model_files.base_of(base) != base:
        raise InputError(
            f"{base}: an adapter, which pre-training cannot start from; merge it first"
        )
    if base and model_files.is_quantized(base):
        cause = "merging into 4-bit weights would lose the training"
        raise InputError(f"{base}: {cause}; start from the 16-bit model")
    if config.train.step_size < group.size:
        cause = f"{group.size} processes cannot share {config.train.step_size} sequences"
        raise InputError(f"setting train.accumulation: {cause}")


def _check_inputs_survive(out: Path, inputs: Iterable[object]) -> None:
    paths = [Path(each) for each in inputs if each and isinstance(each, str | os.PathLike)]
    for path in paths:
        for name in _OUTPUTS:
            if path.expanduser().resolve().is_relative_to((out / name).resolve()):
                raise InputError(f"{out}: would overwrite its input {path}; choose another folder")


@contextmanager
def _claimed(out: Path, job: Settings) -> Iterator[None]:
    is_ours = False
    try:
        with claim_for_training(out / _MANIFEST, job, _OUTPUTS, "train.learning_rate"):
            is_ours = True
            yield
    finally:
        # A job that fails early frees the folder, and its files must not lock the next one out.
        if is_ours and not (out / _MANIFEST).exists():
            discard(out / _CHECKS)
            discard(out / _HELD_OUT)


def _first_card(base: PathLike | None, folder: Path | None, config: Recipe) -> Card:
    if not (base and folder):
        return Card(config.format)
    card = model_files.card_with(folder, config.format)
    if not model_files.is_base(folder):
        return card
    is_path = Path(base).expanduser().exists()
    return replace(card, base=folder.resolve().name if is_path else str(base))


def _own_tasks(
    tasks: TaskSource | None, solutions: PathLike | None, config: Recipe
) -> tuple[str, Iterable[Task]] | None:
    """Return the user's tasks, if there are any, with a name for the model's card."""
    if tasks is None:
        return None
    if isinstance(tasks, str | os.PathLike):
        return Path(tasks).resolve().name, read_all(tasks, solutions, config)
    return "tasks in memory", as_tasks(tasks, solutions)


def _train(
    forward: Forward, data: TrainingData, out: Path, group: ProcessGroup, how: str
) -> History:
    config = data.recipe
    examples = data.examples()
    steps = examples.step_count(config.train)
    steps_between_checks = math.ceil(steps / config.validation.times)
    cases = questions(data.validation(), config.format, config.train.max_tokens)
    saved = read_versioned(out / _CHECKS)["checks"] if (out / _CHECKS).exists() else []
    checks = {check["step"]: Check(**check) for check in saved}
    if group.is_main and data.held_out:
        write_json(out / _HELD_OUT, TaskSet(data.held_out.values()).to_json())

    with progress_bar(f"pre-training ({how})", steps, "step", hidden=not group.is_main) as show:

        def on_step(finished: FinishedStep) -> None:
            step = round(finished.progress * steps)
            if cases and (step % steps_between_checks == 0 or finished.progress == 1):
                checks[step] = validate(forward, cases, step, group)
                if group.is_main:
                    try_to_write(out / _CHECKS, {"checks": [c._asdict() for c in checks.values()]})
            note = f"loss {finished.loss:.4f}"
            latest = max((check for check in checks.values() if check.step <= step), default=None)
            if latest:
                note += f", validation {latest.loss:.4f}, solved {latest.solved:.0%}"
            show(step, note)

        checkpoint = out / _CHECKPOINT
        losses = train(forward, examples, config.train, checkpoint, on_step=on_step, group=group)
    return History(losses, sorted(checks.values()))
