"""The ARChitects' solver: train at test time, search under many views, score under more."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from arckit.answers.candidate import Cost, Result
from arckit.answers.ranking import rank
from arckit.answers.solver import Budget, Pulse
from arckit.config import Config
from arckit.errors import if_out_of_memory
from arckit.llm.adaptation import Adaptation
from arckit.llm.baselines import TRAINED, UNTRAINED
from arckit.llm.inference import Inference
from arckit.llm.model import Model
from arckit.llm.search.batched import BatchedEngine
from arckit.llm.search.decoder import Decoder
from arckit.llm.search.query import Engine
from arckit.llm.search.reference import ReferenceEngine
from arckit.settings import Settings, override
from arckit.tasks.task import Task

_SHORTEST = 256  # tokens; a prompt this short is not what fills the memory


class LanguageModelSolver:
    def __init__(
        self,
        model: Model,
        config: Config,
        seed: int = 0,
        checkpoints: Path | None = None,
        pulse: Pulse = lambda note, share: None,
    ) -> None:
        self.model, self.config, self.seed, self.pulse = model, config, seed, pulse
        self._adaptation = None
        if config.train.enabled:
            self._adaptation = Adaptation(model, config, seed, checkpoints, self._on_step)
        self._decoder = Decoder(model.network, model.dtype, lambda: pulse("searching", None))

    def describe(self) -> dict[str, Any]:
        return self.model.describe()

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        return self._adaptation.prepare(tasks, budget) if self._adaptation else []

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        cost, config = Cost(), self._within(budget, task)
        if self._adaptation:
            with cost.timing("train"):
                self._adaptation.focus(task, budget)
        result = self._infer(task, config, budget, previous)
        result.cost += cost
        if previous:
            result.baselines = previous.baselines
        elif config.search.baselines:
            result.baselines = self._baselines(task, config, budget, TRAINED)
            with self._adaptation.undone() if self._adaptation else nullcontext():
                result.baselines |= self._baselines(task, config, budget, UNTRAINED)
        return result

    def _baselines(
        self, task: Task, config: Config, budget: Budget, changes: Mapping[str, Settings]
    ) -> dict[str, Result]:
        return {
            name: self._infer(task, override(config, changes[name]), budget) for name in changes
        }

    @if_out_of_memory("too little memory to search; lower search.max_tokens or search.memory_gib")
    def _infer(
        self, task: Task, config: Config, budget: Budget, previous: Result | None = None
    ) -> Result:
        cost, decoder = Cost(), self._decoder
        decoder.calls = decoder.tokens = 0
        with cost.timing("search"):
            engine = self._engine(budget)
            inference = Inference(task, self.model.card.format, engine, config, self.seed)
            if previous:
                inference.candidates = deepcopy(previous.candidates)
            start = len(previous.search_views) if previous and previous.complete else 0
            searched = inference.search(start)
        with cost.timing("score"):
            scored = inference.score()
        cost.model_calls, cost.tokens = decoder.calls, decoder.tokens
        ranked = [rank(rivals, config.score.rule) for rivals in inference.candidates]
        views = inference.search_views, inference.score_views
        return Result(task.id, ranked, *views, cost, budget.effort, searched and scored)

    def _within(self, budget: Budget, task: Task) -> Config:
        search, score = self.config.search, self.config.score
        search = replace(search, views=max(round(search.views * budget.effort), 1))
        score = replace(score, views=math.ceil(score.views * min(budget.effort, 1)))
        if budget.halvings:
            # The engine has already tried one prompt at a time, so demonstrations must go.
            shorter = min(search.max_tokens, task.size) >> budget.halvings
            search = replace(search, max_tokens=max(shorter, _SHORTEST))
        return replace(self.config, search=search, score=score)

    def _engine(self, budget: Budget) -> Engine:
        if self.config.search.engine == "reference":
            return ReferenceEngine(self._decoder, budget.deadline)
        memory = int(self.config.search.memory_gib * 2**30)
        return BatchedEngine(self._decoder, budget.deadline, memory)

    def _on_step(self, share: float, loss: float) -> None:
        note = f"training {share:.0%}, loss {loss:.4f}"
        logging.getLogger(__name__).info(note)
        self.pulse(note, share)
