"""Pre-training: from random weights or a pretrained base to a model folder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from arckit.files import PathLike
from arckit.llm.batches import Examples
from arckit.llm.folder import CARD, find_model
from arckit.llm.format import Example, Format
from arckit.llm.model import Model
from arckit.llm.recipes import Recipe, read_recipe
from arckit.llm.released import released_format
from arckit.llm.training import step_count, train
from arckit.manifest import claim
from arckit.progress import progress_bar
from arckit.seeds import seeded, stable_hash
from arckit.settings import Settings
from arckit.tasks.reading import TaskSource, as_tasks
from arckit.tasks.task import Task
from arckit.tasks.views import draw_view


def pretrain(
    out: PathLike,
    tasks: TaskSource | None = None,
    *,
    solutions: PathLike | None = None,
    base: PathLike | None = None,
    recipe: str = "starter",
    settings: Settings | None = None,
    seed: int = 0,
) -> list[float]:
    """Train on `tasks`, or else on generated ones, and write the model folder `out/model`.

    Running it again resumes. Returns the loss at each step.
    """
    out, config = Path(out).expanduser(), read_recipe(recipe, settings)
    given = None if tasks is None else as_tasks(tasks, solutions)
    data: dict[str, Any] = {"source": "generated 1D-ARC"}
    if given is not None:
        name = Path(tasks).resolve().name if isinstance(tasks, str | Path) else "tasks in memory"
        data = {"source": name, "tasks": len(given), "hash": stable_hash(given.to_json())[:16]}
    job = {"data": data, "seed": seed, "recipe": asdict(config)}
    model = _starting_point(base, config, seed)
    model.check_savable()
    checkpoint = out / "checkpoint.safetensors"

    with claim(out / "pretrain.json", {**job, "base": base and str(base)}, ["model"]):
        model.adapt(config.train, seed)
        examples = _examples(given, config, model.card.format, seed)
        steps = step_count(examples, config.train)
        with progress_bar("pre-training", steps, "step") as show:
            losses = train(
                model,
                examples,
                config.train,
                checkpoint,
                on_step=lambda share, loss: show(round(share * steps), f"loss {loss:.4f}"),
            )
        model.card = replace(model.card, trained_on=(*model.card.trained_on, job))
        model.save(out / "model")
    return losses


def _starting_point(base: PathLike | None, config: Recipe, seed: int) -> Model:
    if base is None:
        return Model.create(config.format, **asdict(config.shape), seed=seed)
    folder = find_model(base)
    if (folder / CARD).exists() or released_format(folder):
        return Model.load(base)
    return Model.cut(folder if folder.exists() else base, config.format)


def _examples(tasks: Sequence[Task] | None, config: Recipe, format: Format, seed: int) -> Examples:
    def make(index: int) -> Example:
        task = (
            tasks[index % len(tasks)] if tasks else config.generator.task(index, seed, "training")
        )
        # With its answer, a test pair is one more demonstration.
        answered = tuple(pair for pair in task.test if pair.output is not None)
        task = replace(task, train=task.train + answered)
        turn = index // len(tasks or config.generator.families)
        view = draw_view(task, turn, config.views, seeded(seed, "pretrain", index))
        return format.example(
            view.of(task).train, config.train.max_tokens, config.train.first_output
        )

    return Examples(config.sequences, make, seed)
