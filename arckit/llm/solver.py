"""The ARChitects' solver: train at test time, search under many views, score under more."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import Any

from arckit.augmentations import View, draw_views
from arckit.candidates import Cost, Result, TrainingRecord, candidate_for
from arckit.config import Config
from arckit.llm.inference import Inference, build_prompt
from arckit.llm.model import Model
from arckit.llm.test_time_training import Adapter
from arckit.llm.training import is_good
from arckit.neural.checkpoints import (
    checkpoint_in,
    has_room,
    read_checkpoint,
    restore,
    save_checkpoint,
    snapshot,
)
from arckit.ranking import rank_all
from arckit.solver import Budget, Setup
from arckit.support.files import discard
from arckit.support.seeds import seeded
from arckit.support.settings import Settings, override
from arckit.tasks.task import Task

# The searches that `search.baselines` adds to a run, as changes to its settings.
_PLAIN = {"search.greedy_fallback": False, "search.agreement": 0, "score.drop_hopeless": False}
_UNSCORED = {**_PLAIN, "score.views": 0}

_TRAINED: dict[str, Settings] = {
    "greedy": {**_PLAIN, "search.method": "greedy"},
    "sample": {**_UNSCORED, "search.method": "sample"},
    "dfs_17": {**_UNSCORED, "search.method": "dfs", "search.min_probability": 0.17},
}
_UNTRAINED: dict[str, Settings] = {
    "untrained": {},
    "untrained_sample": {**_UNSCORED, "search.method": "sample", "search.views": 2},
}


_SHORTEST = 256  # tokens; a prompt this short is not what fills the memory


class LanguageModelSolver:
    """It trains on a whole shard at once, on each task, on both in turn, or in one sequence."""

    def __init__(self, setup: Setup, model: Model | None = None) -> None:
        self.model, self.config = model or Model.load(setup.model, setup), setup.config
        self.seed, self.checkpoints = setup.seed, setup.checkpoints
        self._proposals, self._losses = setup.proposals, list[float]()
        self._adapter = self.model.adapter() if self.config.train.enabled else None
        self._shard: Sequence[Task] = ()  # that the weights belong to
        self._joint, self._joint_weights = 0.0, dict[str, Any]()  # its sequences for each task
        self._is_joint = True  # no task's own training has changed the weights since
        self._in_sequence: list[str] = []

    def describe(self) -> dict[str, Any]:
        return self.model.transformer.describe()

    def measure(self) -> dict[str, float]:
        steady = self.model.transformer.timed_steps[1:]  # the first compiles and allocates
        seconds, tokens = (sum(step[part] for step in steady) for part in (0, 1))
        return {"training_seconds": seconds, "training_tokens": tokens}

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        if not (adapter := self._adapter):
            return []
        shard, train = tuple(tasks) if budget.adapt else (), self.config.train
        if changed := [task.id for task in shard] != [task.id for task in self._shard]:
            adapter.reset()
            self._shard, self._in_sequence, self._joint, self._is_joint = shard, [], 0, True
        if shard and changed and train.mode == "joint":
            losses = adapter.train(shard, checkpoint_in(self.checkpoints, "joint", shard), budget)
            self._joint = len(losses) * train.step_size / len(shard)
            self._joint_weights = dict(snapshot(adapter.model.trainable)) if train.refine else {}
            return losses
        # Another worker may have taken the sequence further in the meantime.
        if (path := checkpoint_in(self.checkpoints, "sequence", shard)) and path.exists():
            notes = read_checkpoint(path).restore(adapter.model.trainable).notes
            self._in_sequence = notes["learnt"]
        return []

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        cost, config, adapter = Cost(), self._within(budget, task), self._adapter
        learnt: TrainingRecord | None = TrainingRecord(is_final=True)
        self._losses, limit = previous.losses if previous else [], config.search.max_tokens
        prompt = partial(build_prompt, task, View(), format=self.model.format, limit=limit)
        if 2 * task.size > limit and not any(map(prompt, range(len(task.test)))):  # `solve` warns
            return Result(task.id, [[] for _ in task.test], effort=budget.effort, learnt=learnt)
        with cost.timing("train"):
            if adapter and budget.adapt and config.train.mode == "sequential":
                learnt = None  # its weights change with every task
                self._continue_sequence(task, adapter, budget)
            elif adapter and budget.adapt:
                learnt = self._learn(task, adapter, budget, cost)
        start = deepcopy(previous)
        if start and not (learnt and start.learnt and start.learnt.total == learnt.total):
            for candidate in chain.from_iterable(start.candidates):
                candidate.scores = {}  # they were another adapter's
        result = self._infer(task, config, budget, start)
        result.cost, result.losses = result.cost + cost, self._losses
        result.learnt = learnt and self._keep(task, result, learnt, budget)
        # A first answer without training would be no fair baseline.
        if config.search.baselines and budget.training != 0 and not (start and start.baselines):
            for searches, is_trained in ((_TRAINED, True), (_UNTRAINED, False)):
                with nullcontext() if is_trained or not adapter else adapter.undone():
                    for name, changes in searches.items():
                        other = override(config, changes)
                        result.baselines[name] = self._infer(task, other, budget, None)
        elif start:
            result.baselines = start.baselines
        return result

    def _learn(self, task: Task, adapter: Adapter, budget: Budget, cost: Cost) -> TrainingRecord:
        """Go on from the task's kept adapter, or else from the joint or the initial weights."""
        train, learnt = self.config.train, TrainingRecord(self._joint)
        if (path := checkpoint_in(self.checkpoints, "adapter", [task])) and path.exists():
            notes = read_checkpoint(path).restore(adapter.model.trainable).notes
            learnt = TrainingRecord(**notes["learnt"])
        elif not self._is_joint and train.mode == "joint":
            restore(adapter.model.trainable, self._joint_weights)
        elif not self._is_joint:
            adapter.reset()
        configured = train.sequences if train.mode == "per_task" else 0
        wanted = configured if budget.training is None else budget.training
        self._is_joint = not learnt.own
        if learnt.is_final or wanted <= learnt.own:
            return learnt
        if not learnt.own and self._knows(task, adapter):
            return replace(learnt, is_final=True)
        self._is_joint, seen = False, train.sequences - configured  # in joint training
        losses = self._train(task, adapter, budget, range(seen + learnt.own, seen + wanted))
        taken = min(len(losses) * train.step_size, wanted - learnt.own)
        cost.counts["training_sequences"] = taken
        if is_good(losses, train):  # it ended early, and counts as whole
            return TrainingRecord(learnt.joint, wanted, is_kept=False, is_final=True)
        return TrainingRecord(learnt.joint, learnt.own + taken, is_kept=False) if taken else learnt

    def _keep(
        self, task: Task, result: Result, learnt: TrainingRecord, budget: Budget
    ) -> TrainingRecord:
        """Save a new adapter if this run may come back to it, or if another is to take it."""
        path = checkpoint_in(self.checkpoints, "adapter", [task])
        if learnt.is_kept or not path:
            return learnt
        weights, kept = self.model.transformer.trainable, replace(learnt, is_kept=True)
        may_return = math.isfinite(budget.deadline) and not result.is_sure
        is_wanted = may_return or self.config.train.keep_adapters
        is_affordable = is_wanted and has_room(path, sum(w.nbytes for w in weights.values()))
        if is_affordable and save_checkpoint(path, weights, [], learnt=asdict(kept)):
            return kept
        discard(path)  # it is weaker than the result
        return learnt

    def _continue_sequence(self, task: Task, adapter: Adapter, budget: Budget) -> None:
        is_due = task.id not in self._in_sequence and budget.training != 0
        if is_due and not self._knows(task, adapter):
            self._train(task, adapter, budget, range(self.config.train.sequences))
            self._in_sequence.append(task.id)
            if path := checkpoint_in(self.checkpoints, "sequence", self._shard):
                save_checkpoint(path, adapter.model.trainable, [], learnt=self._in_sequence)

    def _knows(self, task: Task, adapter: Adapter) -> bool:
        """On a rule that the model knows, training would only fit it to the few demonstrations."""
        return bool(known := self.config.train.known_loss) and adapter.loss_on(task) < known

    def _train(self, task: Task, adapter: Adapter, budget: Budget, turns: range) -> list[float]:
        checkpoint = checkpoint_in(self.checkpoints, "task", [task])
        losses = adapter.train([task], checkpoint, budget, turns)
        self._losses = [round(loss, 5) for loss in losses if math.isfinite(loss)]
        if checkpoint:
            discard(checkpoint)
        return losses

    def _infer(self, task: Task, config: Config, budget: Budget, previous: Result | None) -> Result:
        def views(count: int, purpose: str) -> list[View]:
            return draw_views(task, count, config.views, seeded(self.seed, task.id, purpose))

        cost, model = Cost(), self.model
        searching = views(config.search.views, "search")
        scoring = views(config.score.views, "search" if config.score.on_search_views else "score")
        with cost.timing("search"):
            engine = model.new_engine(budget.deadline)
            inference = Inference(task, model.format, engine, config, searching, scoring, self.seed)
            if previous:
                inference.candidates = previous.candidates
            start = len(previous.search_views) if previous and previous.complete else 0
            complete = inference.search(start)
        with cost.timing("score"):
            proposed = self._proposals.get(task.id, ()) if scoring else ()
            for grids, rivals in zip(proposed, inference.candidates, strict=False):
                for grid in grids:
                    candidate_for(grid, rivals)
            complete &= inference.score()
        cost.model_calls, cost.tokens = engine.decoder.calls, engine.decoder.tokens
        found = inference.candidates
        result = Result(task.id, found, searching, scoring, cost, budget.effort, complete)
        return rank_all(result, config.score.rule, task)

    def _within(self, budget: Budget, task: Task) -> Config:
        search, score = self.config.search, self.config.score
        search = replace(search, views=max(round(search.views * budget.effort), 1))
        score = replace(score, views=math.ceil(score.views * min(budget.effort, 1)))
        if budget.memory_retries:
            # The engine has already tried one prompt at a time, so demonstrations must go.
            shorter = min(search.max_tokens, task.size) >> budget.memory_retries
            search = replace(search, max_tokens=max(shorter, _SHORTEST))
        return replace(self.config, search=search, score=score)
