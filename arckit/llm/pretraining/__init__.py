"""Pre-training: from random weights or a pretrained base to a model folder. It resumes."""

import logging
import math
import os
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from arckit.llm.description import recorded_pairs
from arckit.llm.model_files import (
    card_with,
    find_model,
    fingerprint,
    is_base,
    is_quantized,
    read_card,
)
from arckit.llm.pretraining.data import TrainingData, read_all
from arckit.llm.pretraining.recipes import BASES, Recipe, read_recipe
from arckit.llm.pretraining.validation import Check, questions, validate
from arckit.llm.training import step_count, train
from arckit.llm.transformer import Transformer
from arckit.neural.devices import ProcessGroup
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_versioned, try_to_write, write_json
from arckit.support.manifest import claim_for_training, make_folder
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings, binding, check_whole
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import TaskSet

_MANIFEST, _CHECKPOINT, _CHECKS = "pretrain.json", "checkpoint.safetensors", "checks.json"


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
    check_whole(0, seed=seed)
    out, group, config = Path(out).expanduser(), ProcessGroup.join(), read_recipe(recipe, settings)
    base = base or BASES.get(recipe)
    folder = find_model(base) if base else None
    if folder:
        config = read_recipe(recipe, settings, read_card(folder).format)
    _check(config, folder, group)
    with ExitStack() as stack:
        make_folder(out)
        data = TrainingData(config, seed, _own(tasks, solutions, config), out, stack)
        kept = binding(config)
        job = {"data": data.summary(), "seed": seed, "base": folder and fingerprint(folder)}
        rate = "train.learning_rate"
        with claim_for_training(out / _MANIFEST, job | kept, ["model"], group.rank, rate):
            model = _starting_point(folder, base, config, seed)
            history = _train(model, data, out, group)
    if group.is_main:
        from arckit.llm.pretraining.export import export  # imports transformers

        entry = {"recipe": recipe, "seed": seed, "data": data.summary(), "settings": kept}
        if tasks is None and config.mix.re_arc.sequences:  # other pairs, but the same rules
            entry["public"] = ["arc-agi-1:training"]
        model.card = replace(model.card, trained_on=(*model.card.trained_on, entry))
        pairs = (
            np.union1d(data.fingerprints, recorded_pairs(folder)) if folder else data.fingerprints
        )
        export(model, folder, config.train, pairs, out)
    return history


def _check(config: Recipe, base: Path | None, group: ProcessGroup) -> None:
    if base and is_quantized(base):
        raise InputError(
            f"{base}: merging into 4-bit weights would lose the training; "
            "start from the 16-bit model"
        )
    if (step := config.train.batch_size * config.train.accumulation) < group.size:
        raise InputError(
            f"setting train.accumulation: {group.size} processes cannot share {step} sequences"
        )


def _own(tasks: TaskSource | None, solutions: PathLike | None, config: Recipe) -> Any:
    if isinstance(tasks, str | os.PathLike):
        return Path(tasks).resolve().name, read_all(tasks, solutions, config)
    return None if tasks is None else ("tasks in memory", as_tasks(tasks, solutions))


def _starting_point(
    folder: Path | None, base: PathLike | None, config: Recipe, seed: int
) -> Transformer:
    if folder is None:
        model = Transformer.create(
            config.format, **asdict(config.shape), seed=seed, config=config.model
        )
    else:
        card = card_with(folder, config.format)
        if is_base(folder):
            is_path = Path(str(base)).expanduser().exists()
            card = replace(card, base=folder.resolve().name if is_path else str(base))
        model = Transformer.load(folder, config.model, config.train, card)
    model.adapt(config.train, seed)
    return model


def _train(model: Transformer, data: TrainingData, out: Path, group: ProcessGroup) -> History:
    config, examples = data.recipe, data.examples()
    steps = step_count(examples, config.train)
    held_out = questions(data.validation(), config.format, config.train.max_tokens)
    saved = read_versioned(out / _CHECKS)["checks"] if (out / _CHECKS).exists() else []
    checks = {check["step"]: Check(**check) for check in saved}
    if group.is_main and data.held_out:
        write_json(out / "held-out.json", TaskSet(data.held_out.values()).to_json())
    how = ", ".join(map(str, filter(None, model.describe().values())))

    with progress_bar(f"pre-training ({how})", steps, "step", hidden=not group.is_main) as show:

        def on_step(progress: float, loss: float) -> None:
            step, note = round(progress * steps), f"loss {loss:.4f}"
            if held_out and (
                step % math.ceil(steps / config.validation.times) == 0 or progress == 1
            ):
                checks[step] = validate(model, held_out, step, group)
                if group.is_main:
                    try_to_write(out / _CHECKS, {"checks": [c._asdict() for c in checks.values()]})
            if last := checks.get(max((s for s in checks if s <= step), default=0)):
                note += f", validation {last.loss:.4f}, solved {last.solved:.0%}"
            show(step, note)

        losses = train(model, examples, config.train, out / _CHECKPOINT, math.inf, on_step, group)
    return History(losses, [checks[step] for step in sorted(checks)])
