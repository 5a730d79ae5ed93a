"""Pre-training: from random weights or a pretrained base to a model folder. It resumes."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from arckit.format import Example, Format
from arckit.llm import model_files as files
from arckit.llm.description import PAIRS, read_pairs
from arckit.llm.forward import predictions
from arckit.llm.pretraining.data import TrainingData, read_all
from arckit.llm.pretraining.recipes import BASES, Recipe, read_recipe
from arckit.llm.training import step_count, train
from arckit.llm.transformer import Transformer
from arckit.neural.devices import ProcessGroup
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_versioned, try_to_write, write_json
from arckit.support.manifest import claim_for_training, make_folder
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings, as_whole, binding
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, TaskSet

_MANIFEST, _CHECKPOINT, _CHECKS = "pretrain.json", "checkpoint.safetensors", "checks.json"


class Check(NamedTuple):
    step: int
    loss: float  # for each token of the answers
    solved: float  # the share that greedy decoding gets right, without test-time training


def questions(tasks: Sequence[Task], format: Format, max_tokens: int) -> list[Example]:
    """Each test pair that fits, with loss on its answer alone."""
    examples = []
    for task in tasks:
        for pair in task.test:
            reply = format.reply(pair.grids[-1])
            if prompt := format.prompt(task.train, pair.input, max_tokens - len(reply)):
                learn = [False] * len(prompt) + [True] * len(reply)
                examples.append(Example(prompt + reply, format.positions(prompt + reply), learn))
    return examples


@torch.no_grad()
def validate(model: Transformer, cases: list[Example], step: int, group: ProcessGroup) -> Check:
    """Greedy decoding is right exactly if each token is the likeliest, which one pass shows."""
    was_training, sums = model.network.training, torch.zeros(2, device=model.device)
    model.network.eval()
    for example in group.shard(cases):
        with torch.compiler.set_stance("force_eager"):  # not worth a second compilation
            logits, tokens = predictions(model, [example])
        sums[0] += cross_entropy(logits, tokens, reduction="sum")
        sums[1] += (logits.argmax(-1) == tokens).all()
    model.network.train(was_training)
    loss, solved = group.all_reduce(sums).tolist()
    return Check(step, loss / sum(sum(e.learn) for e in cases), solved / len(cases))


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
    out, group, config = Path(out).expanduser(), ProcessGroup.join(), read_recipe(recipe, settings)
    base = base or BASES.get(recipe)
    folder = files.find_model(base) if base else None
    if folder:
        config = read_recipe(recipe, settings, files.read_card(folder).format)
    _check(config, folder, group)
    with ExitStack() as stack:
        make_folder(out)
        data = TrainingData(config, seed, _own(tasks, solutions, config), out, stack)
        kept = binding(config)
        job = {"data": data.summary(), "seed": seed, "base": folder and files.fingerprint(folder)}
        with claim_for_training(out / _MANIFEST, job | kept, "model", "train.learning_rate"):
            model = _starting_point(folder, base, config, seed)
            history = _train(model, data, out, group)
    if group.is_main:
        from arckit.llm.pretraining.export import export  # imports transformers

        entry = {"recipe": recipe, "seed": seed, "data": data.summary(), "settings": kept}
        if tasks is None and config.mix.re_arc.sequences:  # other pairs, but the same rules
            entry["public"] = ["arc-agi-1:training"]
        model.card = replace(model.card, trained_on=(*model.card.trained_on, entry))
        inherited = read_pairs(folder / PAIRS) if folder else data.fingerprints[:0]
        export(model, folder, config.train, np.union1d(data.fingerprints, inherited), out)
    return history


def _check(config: Recipe, base: Path | None, group: ProcessGroup) -> None:
    if base and files.is_quantized(base):
        cause = "merging into 4-bit weights would lose the training"
        raise InputError(f"{base}: {cause}; start from the 16-bit model")
    if (step := config.train.step_size) < group.size:
        cause = f"{group.size} processes cannot share {step} sequences"
        raise InputError(f"setting train.accumulation: {cause}")


def _own(tasks: TaskSource | None, solutions: PathLike | None, config: Recipe) -> Any:
    if isinstance(tasks, str | os.PathLike):
        return Path(tasks).resolve().name, read_all(tasks, solutions, config)
    return None if tasks is None else ("tasks in memory", as_tasks(tasks, solutions))


def _starting_point(folder: Path | None, base: object, config: Recipe, seed: int) -> Transformer:
    if folder is None:
        model = Transformer.create(config.format, config.model, seed, **asdict(config.shape))
    else:
        card = files.card_with(folder, config.format)
        if files.is_base(folder):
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
            is_due = step % math.ceil(steps / config.validation.times) == 0 or progress == 1
            if held_out and is_due:
                checks[step] = validate(model, held_out, step, group)
                if group.is_main:
                    try_to_write(out / _CHECKS, {"checks": [c._asdict() for c in checks.values()]})
            if last := checks.get(max((s for s in checks if s <= step), default=0)):
                note += f", validation {last.loss:.4f}, solved {last.solved:.0%}"
            show(step, note)

        losses = train(model, examples, config.train, out / _CHECKPOINT, math.inf, on_step, group)
    return History(losses, [checks[step] for step in sorted(checks)])
