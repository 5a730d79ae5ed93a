"""The ARChitects' solver: train at test time, search under many views, score under more."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

from arckit.augmentations import View, draw_views
from arckit.candidates import CandidateSet, Cost, Result, TrainingRecord
from arckit.config import Config
from arckit.llm.adapters import Adapters
from arckit.llm.hooks import constraint_for, mistake_on
from arckit.llm.inference import TaskEncoder
from arckit.llm.model import Model, load_model
from arckit.llm.training import has_good_loss
from arckit.ranking import rank_all
from arckit.solver import Budget, Setup
from arckit.support.errors import InputError
from arckit.support.seeds import seeded
from arckit.support.settings import Settings, override
from arckit.tasks.task import Task

_SHORTEST_PROMPT = 256  # tokens; a prompt this short is not what fills the memory
_UNTRAINABLE = TrainingRecord(is_final=True)

# `search.baselines` adds these searches to a run, as changes to its settings.
_PLAIN = {"search.greedy_fallback": False, "search.agreement": 0, "score.drop_hopeless": False}
_UNSCORED = {**_PLAIN, "score.views": 0}
_TRAINED_BASELINES: dict[str, Settings] = {
    "greedy": {**_PLAIN, "search.method": "greedy"},
    "sample": {**_UNSCORED, "search.method": "sample"},
    "dfs_17": {**_UNSCORED, "search.method": "dfs", "search.min_probability": 0.17},
}
_UNTRAINED_BASELINES: dict[str, Settings] = {
    "untrained": {},
    "untrained_sample": {**_UNSCORED, "search.method": "sample", "search.views": 2},
}


class TaskTraining(NamedTuple):
    record: TrainingRecord | None  # None if the weights change with every task
    losses: list[float] | None = None  # if this job trained
    sequences: int = 0  # that this job added to the task's own training


class LanguageModelSolver:
    """It trains on a whole shard at once, on each task, on both in turn, or from task to task.

    The run decides how much time and work each job gets, and says so in its `Budget`. A subclass
    is run in the same way, and may override `views`, `train`, `train_jointly`, `answer` or `solve`.

    Example:
        >>> class Upright(LanguageModelSolver):
        ...     def views(self, task, count, purpose):
        ...         return [View(colors=x.colors) for x in super().views(task, count, purpose)]
    """

    def __init__(self, setup: Setup, model: Model | None = None) -> None:
        self.setup = setup
        self.config = setup.config
        self.model = model or load_model(setup)
        self.adapters = Adapters(self.model, setup.checkpoints)
        if self.config.train.enabled:
            self.model.add_adapter()  # a mistake in the settings shows now

    def describe(self) -> dict[str, Any]:
        return self.model.describe()

    def measure(self) -> dict[str, float]:
        """Give the speed of training by its median step, as a few steps compile or allocate."""
        steps = self.model.steps[1:]  # the first always does
        tokens = sum(step.tokens for step in steps)
        token_seconds = median(step.seconds / step.tokens for step in steps) if steps else 0
        return {
            "training_seconds": tokens * token_seconds,
            "training_tokens": tokens,
            "adapter_bytes": self.adapters.bytes_each if self.config.train.enabled else 0,
        }

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        """Get the weights that the shard's tasks share, and return any joint training's losses."""
        train = self.config.train
        shard = tuple(tasks) if train.enabled and budget.adapt else ()
        losses = []
        if not self.adapters.is_for(shard):
            self.adapters.forget_shard()
            if train.mode == "joint":
                losses = self._share_training(shard, budget)
            self.adapters.shard = shard
        if train.mode == "sequential":
            self.adapters.resume_chain()
        return losses

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        """Train on the task and answer it, going on from `previous`."""
        mistake = mistake_on(task, self.config)
        if mistake:  # it would otherwise show only after the training
            raise InputError(mistake)
        config = self._config_within(budget, task)
        if not self._has_prompt(task, config):  # the run has warned of this
            empty = Result(task.id, [[] for _ in task.test], effort=budget.effort)
            return replace(empty, learnt=_UNTRAINABLE, warnings=self._warnings(task))

        cost = Cost()
        with cost.timing("train"):
            training = self.train(task, budget)
        cost.counts["training_sequences"] = training.sequences

        if previous and not self._has_same_weights(previous, training, budget):
            previous = _without_scores(previous)
        result = self.answer(task, config, budget, previous)

        result.cost += cost
        result.warnings = self._warnings(task)
        result.losses = _losses(training, previous)
        if training.record:
            may_return = math.isfinite(budget.deadline) and not result.is_sure
            is_wanted = may_return or config.train.keep_adapters
            result.learnt = self.adapters.keep(task, training.record, is_wanted)
        if previous and previous.baselines:
            result.baselines = previous.baselines
        elif config.search.baselines and budget.training != 0:  # untrained, they would be unfair
            result.baselines = self._baselines(task, config, budget)
        return result

    def answer(
        self, task: Task, config: Config, budget: Budget, previous: Result | None = None
    ) -> Result:
        """Search, score and rank, with the weights that the model has now."""
        search = config.search
        search_views = self.views(task, search.views, "search")
        result = self.model.search(
            task,
            search_views,
            search.min_probability,
            test="all",
            method=search.method,
            agreement=search.agreement,
            fallback_views=search.fallback_views if search.greedy_fallback else 0,
            max_tokens=search.max_tokens,
            previous=previous,
            deadline=budget.deadline,
        )
        purpose = "search" if config.score.on_search_views else "score"
        score_views = self.views(task, config.score.views, purpose)
        if score_views:
            result = self._with_proposals(result, task)
        result = self.model.score(
            task,
            result,
            score_views,
            drop_hopeless=config.score.drop_hopeless,
            max_tokens=search.max_tokens,
            deadline=budget.deadline,
        )
        return rank_all(replace(result, effort=budget.effort), config.score.rule, task)

    def views(self, task: Task, count: int, purpose: str) -> list[View]:
        """Draw views. A larger count begins with the same ones, so a search can go on."""
        return draw_views(task, count, self.config.views, seeded(self.setup.seed, task.id, purpose))

    def train_jointly(self, shard: Sequence[Task], budget: Budget) -> list[float]:
        """Train the model on all the tasks of a shard, and return the losses."""
        return self.model.finetune(
            self._trainable(shard),
            deadline=budget.train_deadline,
            checkpoint=self.adapters.checkpoint("joint", shard),
            memory_retries=budget.memory_retries,
        )

    def train(self, task: Task, budget: Budget) -> TaskTraining:
        """Give the model the weights with which to answer the task."""
        if not (self.config.train.enabled and budget.adapt):
            self.model.reset()
            return TaskTraining(_UNTRAINABLE)
        if not self.model.can_train_on(task):
            return TaskTraining(replace(self.adapters.load_shared(), is_final=True), losses=[])
        if self.config.train.mode == "sequential":
            return self._train_in_chain(task, budget)
        return self._train_own_adapter(task, budget)

    def _share_training(self, shard: Sequence[Task], budget: Budget) -> list[float]:
        """Each task of the shard starts from the weights that the joint training leaves."""
        self.model.reset()
        tasks = self._trainable(shard)
        if not tasks:
            return []
        losses = self.train_jointly(shard, budget)
        self.adapters.set_shared(len(losses) * self.config.train.step_size / len(tasks))
        return losses

    def _trainable(self, shard: Sequence[Task]) -> list[Task]:
        sound = [task for task in shard if not mistake_on(task, self.config)]
        return list(filter(self.model.can_train_on, sound))

    def _train_own_adapter(self, task: Task, budget: Budget) -> TaskTraining:
        """Go on from the task's kept adapter, or else from the joint or the initial weights."""
        train = self.config.train
        record = self.adapters.load(task)
        if train.mode == "per_task":
            configured = train.sequences
            seen_jointly = 0
        else:  # after joint training, a task has its own only if the budget asks for it
            configured = 0
            seen_jointly = train.sequences
        wanted = configured if budget.training is None else budget.training
        if record.is_final or wanted <= record.own:
            return TaskTraining(record)
        if not record.own and self._knows(task):
            return TaskTraining(replace(record, is_final=True))

        sequences = range(seen_jointly + record.own, seen_jointly + wanted)
        losses = self._finetune(task, sequences, budget)
        done = min(len(losses) * train.step_size, len(sequences))
        if has_good_loss(losses, train):  # it ended early, and counts as whole
            record = TrainingRecord(record.joint, wanted, is_kept=False, is_final=True)
        elif done:
            record = TrainingRecord(record.joint, record.own + done, is_kept=False)
        return TaskTraining(record, losses, done)

    def _train_in_chain(self, task: Task, budget: Budget) -> TaskTraining:
        """Go on from the weights that the task before left, once for each task."""
        self.adapters.load_shared()
        if task.id in self.adapters.chain or budget.training == 0 or self._knows(task):
            return TaskTraining(None)
        losses = self._finetune(task, range(self.config.train.sequences), budget)
        self.adapters.extend_chain(task)
        return TaskTraining(None, losses)

    def _finetune(self, task: Task, sequences: range, budget: Budget) -> list[float]:
        return self.model.finetune(
            task,
            sequences=sequences,
            deadline=budget.train_deadline,
            checkpoint=self.adapters.checkpoint("task", [task]),
            keep_checkpoint=False,
            memory_retries=budget.memory_retries,
        )

    def _knows(self, task: Task) -> bool:
        """On a rule that the model knows, training would only fit it to the few demonstrations."""
        threshold = self.config.train.known_loss
        return threshold > 0 and self.model.demonstration_loss(task) < threshold

    def _warnings(self, task: Task) -> list[str]:
        if not self.config.train.enabled or self.model.can_train_on(task):
            return []
        return [f"not trained on, as {self.model.sequences.obstacle}"]

    def _has_same_weights(self, previous: Result, training: TaskTraining, budget: Budget) -> bool:
        train = self.config.train
        if train.enabled and budget.adapt and train.mode == "sequential":
            return False
        earlier = previous.learnt
        return bool(earlier and training.record and earlier.total == training.record.total)

    def _config_within(self, budget: Budget, task: Task) -> Config:
        """Scale the views by the budget's effort, and the prompts by its retries for memory."""
        search = self.config.search
        score = self.config.score
        search = replace(search, views=max(round(search.views * budget.effort), 1))
        score = replace(score, views=math.ceil(score.views * min(budget.effort, 1)))
        if budget.memory_retries:
            # The engine has already tried one prompt at a time, so demonstrations must go.
            shorter = min(search.max_tokens, task.size) // 2**budget.memory_retries
            search = replace(search, max_tokens=max(shorter, _SHORTEST_PROMPT))
        return replace(self.config, search=search, score=score)

    def _has_prompt(self, task: Task, config: Config) -> bool:
        if 2 * task.size <= config.search.max_tokens:
            return True
        encoder = TaskEncoder(task, self.model.format, config.search)
        return any(encoder.prompt(View(), test) for test in range(len(task.test)))

    def _with_proposals(self, result: Result, task: Task) -> Result:
        """Add the answers of other stages that obey the constraint, so that they are scored too."""
        candidates = [CandidateSet(rivals) for rivals in result.candidates]
        proposals = self.setup.proposals.get(result.task_id, ())
        for test, grids in enumerate(proposals):
            constraint = constraint_for(self.config.search.constraint, task, test)
            for grid in filter(constraint.allows, grids):
                candidates[test].add(grid)
        return replace(result, candidates=[list(rivals) for rivals in candidates])

    def _baselines(self, task: Task, config: Config, budget: Budget) -> dict[str, Result]:
        results = {}
        for name, changes in _TRAINED_BASELINES.items():
            results[name] = self.answer(task, override(config, changes), budget)
        self.model.reset()
        for name, changes in _UNTRAINED_BASELINES.items():
            results[name] = self.answer(task, override(config, changes), budget)
        return results


def _without_scores(result: Result) -> Result:
    unscored = [[replace(each, scores={}) for each in rivals] for rivals in result.candidates]
    return replace(result, candidates=unscored)


def _losses(training: TaskTraining, previous: Result | None) -> list[float]:
    """Return the losses of the task's last training, as a result stores them."""
    if training.losses is None:
        return previous.losses if previous else []
    return [round(loss, 5) for loss in training.losses if math.isfinite(loss)]
