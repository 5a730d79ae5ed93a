"""The experiment of "How to train your HRM": four fine-tunings, each with overfitting branches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import islice, product
from pathlib import Path

import torch

from arckit.config import Config
from arckit.hrm.curriculum import STAGES, check_stage, read_settings
from arckit.hrm.data import finetuning_tasks, identify_pairs, misfit_warning
from arckit.hrm.description import HrmDescription
from arckit.hrm.model import Hrm
from arckit.hrm.solver import vote
from arckit.hrm.training import Training
from arckit.neural.devices import ProcessGroup
from arckit.submission import check_scorable, make_submission, score_task
from arckit.support.errors import warn
from arckit.support.files import PathLike, read_versioned, write_versioned
from arckit.support.manifest import claim_for_training
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings, as_whole, flatten
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, TaskSet

_MANIFEST, _POINTS = "experiment.json", "points.json"
# With a rate that decays, the middle of a run would not be what a shorter run gives.
_CONSTANT_RATES = {"hrm.finetune.schedule": "constant", "hrm.overfit.schedule": "constant"}


@dataclass(frozen=True)
class Point:
    pretrained: bool
    on_all: bool  # fine-tuned on the training tasks too
    finetuning: int  # steps
    overfitting: int  # equivalent steps; 0 on the trunk
    score: float  # from 0 to 1, with two attempts

    @property
    def compute(self) -> int:
        """At test time; pre-training is free."""
        return self.finetuning + self.overfitting


def run_experiment(
    out: PathLike,
    training: TaskSource,
    evaluation: TaskSource,
    *,
    solutions: PathLike | None = None,
    preset: str = "hrm",
    settings: Settings | None = None,
    branches: int = 4,
    seed: int = 0,
) -> list[Point]:
    """Branches leave at a half, a quarter, and so on of `hrm.finetune.steps`. It resumes."""
    branches, seed = as_whole("branches", branches), as_whole("seed", seed, 0)
    config = read_settings(preset, _CONSTANT_RATES | flatten(settings or {}))
    out, group, tasks = Path(out).expanduser(), ProcessGroup.join(), as_tasks(evaluation, solutions)
    for task in tasks:
        check_scorable(task)
    for name in STAGES:
        check_stage(name, getattr(config.hrm, name), group)
    everything = finetuning_tasks(tasks, as_tasks(training))
    warn([misfit_warning(everything, config)])
    job = {"tasks": identify_pairs([*everything, *tasks]), "branches": branches, "seed": seed}
    job |= HrmDescription().identity(config)
    with claim_for_training(out / _MANIFEST, job, _POINTS, "the stages' learning_rate"):
        return _Experiment(out, tasks, everything, config, seed, group).run(branches)


@dataclass
class _Experiment:
    out: Path
    tasks: TaskSet  # with their test outputs, which only `_score` reads
    everything: Sequence[Task]  # their questions, then the training tasks
    config: Config
    seed: int
    group: ProcessGroup

    def run(self, branches: int) -> list[Point]:
        hrm, path = self.config.hrm, self.out / _POINTS
        saved = read_versioned(path)["points"] if path.exists() else []
        points = [Point(**point) for point in saved]
        forks = {max(hrm.finetune.steps >> halvings, 1) for halvings in range(1, branches + 1)}
        # The trunk is also scored wherever a branch is, at the same compute.
        stops = {fork + cost for fork in forks for cost in (0, *self._lengths().values())}
        stops = {min(stop, hrm.finetune.steps) for stop in stops} | {hrm.finetune.steps}
        todo = list(product((False, True), (False, True), sorted(stops)))
        with progress_bar("experiment", len(todo), "stop", hidden=not self.group.is_main) as show:
            for done, (pretrained, on_all, stop) in enumerate(todo, 1):
                if stop == min(stops):
                    trunk = self._trunk(pretrained, on_all)
                if (pretrained, on_all, stop) not in {astuple(point)[:3] for point in points}:
                    trunk.run(until=stop)
                    scores = self._scores(trunk.model, stop in forks)
                    points += [Point(pretrained, on_all, stop, *item) for item in scores.items()]
                    if self.group.is_main:
                        write_versioned(path, {"points": points}, indent=1)
                show(done, trunk.note)
        return points

    def _trunk(self, pretrained: bool, on_all: bool) -> Training:
        hrm, count, model = self.config.hrm, len(self.tasks), Hrm(self.config, self.seed)
        model.canvas = model.canvas.grown(self.everything, self.config)  # the same for all four
        if pretrained:
            path = self.out / "pretrained.safetensors"
            Training(model, self.everything[count:], hrm.pretrain, path, self.group).run()
        name = f"{'pretrained' if pretrained else 'random'}-{'all' if on_all else 'evaluation'}"
        mix = self.everything if on_all else self.everything[:count]
        return Training(model, mix, hrm.finetune, self.out / f"{name}.safetensors", self.group)

    def _lengths(self) -> dict[int, int]:
        """Where a branch is scored: from its steps on each task to their equivalent."""
        hrm = self.config.hrm
        lengths = sorted({max(hrm.overfit.steps >> halvings, 1) for halvings in range(3)})
        return {n: math.ceil(hrm.equivalent_steps(n * len(self.tasks))) for n in lengths}

    def _scores(self, trunk: Hrm, forks: bool) -> dict[int, float]:
        """By the equivalent steps of overfitting."""
        costs = [0, *self._lengths().values()] if forks else [0]
        totals = torch.zeros(len(costs), dtype=torch.float64)
        for task in self.group.shard(self.tasks):
            models = islice(self._branch(trunk, task.without_answers()), len(costs))
            totals += torch.tensor([_score(model, task) for model in models], dtype=totals.dtype)
        means = self.group.all_reduce(totals.to(trunk.device)) / len(self.tasks)
        return dict(zip(costs, means.tolist(), strict=True))

    def _branch(self, trunk: Hrm, question: Task) -> Iterator[Hrm]:
        yield trunk
        training = Training(trunk.only(question), [question], self.config.hrm.overfit)
        for length in self._lengths():
            training.run(until=length)
            yield training.model


def _score(model: Hrm, task: Task) -> float:
    result = vote(model, task.without_answers())
    return score_task(make_submission([task], {task.id: result})[task.id], task)
