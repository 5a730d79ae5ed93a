"""Repeat the experiment of "How to train your HRM", which asks how to spend test-time compute.

A *trunk* is one of four fine-tunings. At a *fork*, a *branch* leaves it and overfits a copy of the
model to each task. Trunks and branches are scored on the way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch

from arckit.config import Config
from arckit.hrm.canvas import misfit_warning
from arckit.hrm.curriculum import STAGES, checked_stage, read_settings
from arckit.hrm.data import finetuning_tasks, identify_pairs
from arckit.hrm.description import HrmDescription
from arckit.hrm.model import Hrm
from arckit.hrm.training import Training
from arckit.hrm.voting import vote
from arckit.neural.distributed import join_group
from arckit.neural.group import ProcessGroup
from arckit.submission import check_scorable, make_submission, score_task
from arckit.support.errors import warn
from arckit.support.files import PathLike, read_as, write_versioned
from arckit.support.manifest import claim_for_training
from arckit.support.progress import progress_bar
from arckit.support.settings import Settings, as_whole, flatten
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, TaskSet

_MANIFEST = "experiment.json"
_POINTS = "points.json"
_PRETRAINED = "pretrained.safetensors"
# With a rate that decays, the middle of a run would not be what a shorter run gives.
_CONSTANT_RATES = {"hrm.finetune.schedule": "constant", "hrm.overfit.schedule": "constant"}


class _Trunk(NamedTuple):
    pretrained: bool
    on_all: bool

    @property
    def checkpoint(self) -> str:
        start = "pretrained" if self.pretrained else "random"
        tasks = "all" if self.on_all else "evaluation"
        return f"{start}-{tasks}.safetensors"


_TRUNKS = [_Trunk(*choices) for choices in product((False, True), repeat=2)]


@dataclass(frozen=True)
class Point:
    pretrained: bool
    on_all: bool  # fine-tuned on the training tasks too
    finetuning: int  # steps
    overfitting: int  # equivalent steps; 0 on the trunk
    score: float  # from 0 to 1, with two attempts

    @property
    def compute(self) -> int:
        """This many steps were spent at test time, where pre-training counts as free."""
        return self.finetuning + self.overfitting


@dataclass(frozen=True)
class _SavedPoints:
    points: list[Point]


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
    """Run or resume it. Branches leave at a half, a quarter, and so on of `hrm.finetune.steps`."""
    branches = as_whole("branches", branches)
    seed = as_whole("seed", seed, 0)
    config = read_settings(preset, _CONSTANT_RATES | flatten(settings or {}))
    folder = Path(out).expanduser()
    group = join_group()
    tasks = as_tasks(evaluation, solutions)
    for task in tasks:
        check_scorable(task)
    for name in STAGES:
        checked_stage(name, config, group)
    mix = finetuning_tasks(tasks, as_tasks(training))
    warn([misfit_warning(mix, config)])

    job = {"tasks": identify_pairs([*mix, *tasks]), "branches": branches, "seed": seed}
    job |= HrmDescription().identity(config)
    outputs = [_POINTS, _PRETRAINED, *(trunk.checkpoint for trunk in _TRUNKS)]
    with claim_for_training(folder / _MANIFEST, job, outputs, "the stages' learning_rate"):
        return _Experiment(folder, tasks, mix, config, seed, group).run(branches)


@dataclass
class _Experiment:
    folder: Path
    tasks: TaskSet  # with their test outputs, which only `_score` reads
    mix: Sequence[Task]  # these tasks without their test outputs, and then the training tasks
    config: Config
    seed: int
    group: ProcessGroup

    def run(self, branches: int) -> list[Point]:
        path = self.folder / _POINTS
        points = read_as(_SavedPoints, path).points if path.exists() else []
        scored = {(point.pretrained, point.on_all, point.finetuning) for point in points}
        steps = self.config.hrm.finetune.steps
        forks = {max(steps // 2**power, 1) for power in range(1, branches + 1)}
        stops = self._stops(forks)
        total = len(_TRUNKS) * len(stops)
        with progress_bar("experiment", total, "stop", hidden=not self.group.is_main) as show:
            for number, trunk in enumerate(_TRUNKS):
                training = self._start(trunk)
                for done, stop in enumerate(stops, number * len(stops) + 1):
                    if (*trunk, stop) not in scored:
                        training.run(until=stop)
                        scores = self._scores(training.model, with_branch=stop in forks)
                        points += [Point(*trunk, stop, cost, scores[cost]) for cost in scores]
                        if self.group.is_main:
                            write_versioned(path, _SavedPoints(points), indent=1)
                    show(done, training.note)
        return points

    def _stops(self, forks: set[int]) -> list[int]:
        """A trunk is scored at each fork, at its end, and at the compute of each branch's score."""
        last = self.config.hrm.finetune.steps
        costs = [0, *self._branch_costs().values()]
        stops = {min(fork + cost, last) for fork in forks for cost in costs}
        return sorted(stops | {last})

    def _branch_costs(self) -> dict[int, int]:
        """Map the steps on each task after which a branch is scored to their equivalent steps."""
        hrm = self.config.hrm
        lengths = [max(hrm.overfit.steps // divisor, 1) for divisor in (4, 2, 1)]
        return {
            length: math.ceil(hrm.equivalent_steps(length * len(self.tasks))) for length in lengths
        }

    def _start(self, trunk: _Trunk) -> Training:
        """Return the trunk's fine-tuning, as far as it has come."""
        hrm = self.config.hrm
        questions = self.mix[: len(self.tasks)]
        training_tasks = self.mix[len(self.tasks) :]
        model = Hrm(self.config, self.seed)
        model.canvas = model.canvas.grown(self.mix, self.config)  # the same for all four
        if trunk.pretrained:
            checkpoint = self.folder / _PRETRAINED
            Training(model, training_tasks, hrm.pretrain, checkpoint, self.group).run()
        tasks = self.mix if trunk.on_all else questions
        return Training(model, tasks, hrm.finetune, self.folder / trunk.checkpoint, self.group)

    def _scores(self, model: Hrm, with_branch: bool) -> dict[int, float]:
        """Return the mean score over the tasks, by the equivalent steps of overfitting."""
        costs = [0, *self._branch_costs().values()] if with_branch else [0]
        totals = torch.zeros(len(costs), dtype=torch.float64)
        for task in self.group.shard(self.tasks):
            scores = [_score(model, task)]
            if with_branch:
                scores += self._branch_scores(model, task)
            totals += torch.tensor(scores, dtype=totals.dtype)
        means = self.group.all_reduce(totals.to(model.device)) / len(self.tasks)
        return dict(zip(costs, means.tolist(), strict=True))

    def _branch_scores(self, model: Hrm, task: Task) -> list[float]:
        question = task.without_answers()
        training = Training(model.only(question), [question], self.config.hrm.overfit)
        scores = []
        for length in self._branch_costs():
            training.run(until=length)
            scores.append(_score(training.model, task))
        return scores


def _score(model: Hrm, task: Task) -> float:
    result = vote(model, task.without_answers())
    submission = make_submission([task], {task.id: result})
    return score_task(submission[task.id], task)
