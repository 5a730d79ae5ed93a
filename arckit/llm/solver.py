"""The ARChitects' solver: train at test time, search under many views, score under more."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from typing import Any

from arckit.answers.candidates import Cost, Result
from arckit.answers.ranking import rank_all
from arckit.answers.solver import Budget, Setup
from arckit.config import Config
from arckit.llm.inference import Inference
from arckit.llm.model import Model
from arckit.llm.test_time_training import Adapter
from arckit.neural.checkpoints import checkpoint_in, read_checkpoint, save_checkpoint
from arckit.support.seeds import seeded
from arckit.support.settings import Settings, override
from arckit.tasks.augmentations import View, draw_views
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
    """It trains on a whole shard at once, on each task afresh, or on one task after another."""

    def __init__(self, setup: Setup, model: Model | None = None) -> None:
        self.model, self.config = model or Model.load(setup.model, setup), setup.config
        self.seed, self.checkpoints = setup.seed, setup.checkpoints
        self._adapter = self.model.adapter() if self.config.train.enabled else None
        self._shard: Sequence[Task] = ()  # that the weights belong to
        self._learnt: list[str] = []  # in sequence

    def describe(self) -> dict[str, Any]:
        return self.model.transformer.describe()

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        if not (adapter := self._adapter):
            return []
        shard, mode = tuple(tasks) if budget.adapt else (), self.config.train.mode
        if changed := [task.id for task in shard] != [task.id for task in self._shard]:
            adapter.reset()
            self._shard, self._learnt = shard, []
        if shard and changed and mode == "joint":
            return adapter.train(shard, checkpoint_in(self.checkpoints, "joint", shard), budget)
        # Another worker may have taken the sequence further in the meantime.
        path = checkpoint_in(self.checkpoints, "sequence", shard) if mode == "sequential" else None
        if path and path.exists():
            self._learnt = read_checkpoint(path).restore(adapter.model.trainable).notes["learnt"]
        return []

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        cost, config = Cost(), self._within(budget, task)
        if self._adapter and budget.adapt:
            with cost.timing("train"):
                self._train_on(task, self._adapter, budget)
        result = self._infer(task, config, budget, previous)
        result.cost += cost
        if previous:
            result.baselines = previous.baselines
        elif config.search.baselines:
            for searches, is_trained in ((_TRAINED, True), (_UNTRAINED, False)):
                with nullcontext() if is_trained or not self._adapter else self._adapter.undone():
                    for name, changes in searches.items():
                        other = override(config, changes)
                        result.baselines[name] = self._infer(task, other, budget, None)
        return result

    def _train_on(self, task: Task, adapter: Adapter, budget: Budget) -> None:
        mode = self.config.train.mode
        if mode == "joint" or task.id in self._learnt:
            return
        if mode == "per_task":
            adapter.reset()
        # On a rule that the model knows, training would only fit it to the few demonstrations.
        if (known := self.config.train.known_loss) and adapter.loss_on(task) < known:
            return
        adapter.train([task], checkpoint := checkpoint_in(self.checkpoints, "task", [task]), budget)
        if mode == "sequential":
            self._learnt.append(task.id)
            if sequence := checkpoint_in(self.checkpoints, "sequence", self._shard):
                save_checkpoint(sequence, adapter.model.trainable, [], learnt=self._learnt)
        if checkpoint:  # an adapter for each task would fill the disk
            checkpoint.unlink(missing_ok=True)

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
                inference.candidates = deepcopy(previous.candidates)
            start = len(previous.search_views) if previous and previous.complete else 0
            complete = inference.search(start)
        with cost.timing("score"):
            complete &= inference.score()
        cost.model_calls, cost.tokens = engine.decoder.calls, engine.decoder.tokens
        found = inference.candidates
        result = Result(task.id, found, searching, scoring, cost, budget.effort, complete)
        return rank_all(result, config.score.rule, task)

    def _within(self, budget: Budget, task: Task) -> Config:
        search, score = self.config.search, self.config.score
        search = replace(search, views=max(round(search.views * budget.effort), 1))
        score = replace(score, views=math.ceil(score.views * min(budget.effort, 1)))
        if budget.halvings:
            # The engine has already tried one prompt at a time, so demonstrations must go.
            shorter = min(search.max_tokens, task.size) >> budget.halvings
            search = replace(search, max_tokens=max(shorter, _SHORTEST))
        return replace(self.config, search=search, score=score)
