"""The library's model: fine-tune it, search with it and score with it. `solve` does the same."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arckit.augmentations import View
from arckit.candidates import Candidate, candidate_for
from arckit.config import Config
from arckit.format import Format
from arckit.llm.decoder import Decoder
from arckit.llm.inference import Engine, Inference
from arckit.llm.model_files import card_with, chosen_format, default_preset, find_model, read_card
from arckit.llm.test_time_training import Adapter
from arckit.llm.transformer import Transformer
from arckit.presets import configure
from arckit.ranking import rank
from arckit.search import Tokens
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import Predictor, ReferenceEngine, Threshold, dfs, token_log_probs
from arckit.solver import Setup
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.settings import Settings, as_whole, override
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import GridLike, Pair, Task, as_grids, as_items, as_task

Views = View | Sequence[View]
_SHOWN = 0.5  # of the cutoff; a search tree leaves out the branches that are less likely


@dataclass
class TreeNode:
    """Tokens between two forks of a search. Without children it ends an answer, or it was cut."""

    tokens: list[str] = field(default_factory=list)
    probability: float = 1  # of the whole path, up to its last token
    is_answer: bool = False
    children: list["TreeNode"] = field(default_factory=list)


def load_model(
    model: PathLike | Setup = "starter",
    *,
    preset: str | None = None,
    settings: Settings | None = None,
    seed: int | None = None,
) -> "Model":
    """Load a language model, on the GPU if there is one.

    Args:
        model: `starter`, a model folder, or a name on the Hugging Face Hub. A solver's `Setup`
            gives the run's model, with the run's preset, settings and seed.
        preset: How to load and train it, as in `solve`. By default it follows the model.
        settings: Changes to the preset, by dotted key.
        seed: For training and sampling. By default it is 0.

    Example:
        >>> model = load_model("starter", settings={"train.sequences": 64})
    """
    if isinstance(model, Setup):
        if preset is not None:
            raise InputError("preset: a Setup has the run's preset; give that to solve instead")
        setup = replace(model, config=override(model.config, settings)) if settings else model
    else:
        config = configure(default_preset(model) if preset is None else preset, settings)
        if config.solver != Config.solver:
            cause = f"the solver is {config.solver}"
            raise InputError(f"load_model is for language models, and {cause}")
        setup = Setup(str(model), config)
    if seed is not None:
        setup = replace(setup, seed=as_whole("seed", seed, 0))
    folder = find_model(model.model if isinstance(model, Setup) else model)
    sys.audit("arckit.load_model", str(folder.resolve()))  # a run records what its solver loads
    return Model.load(folder, setup)


class Model:
    """A language model with its format. `load_model` makes one. It never reads a test output."""

    def __init__(self, transformer: Transformer, setup: Setup) -> None:
        self.transformer, self.setup, self.config = transformer, setup, setup.config
        self.format: Format = transformer.card.format
        self._adapter: Adapter | None = None
        self._engine: Engine | None = None  # it keeps prompts, until the weights change

    @classmethod
    def load(cls, model: PathLike = "starter", setup: Setup | None = None) -> "Model":
        config = (setup := setup or Setup(str(model), configure())).config
        format = chosen_format(read_card(folder := find_model(model)).format, config.format)
        card = card_with(folder, format)
        return cls(Transformer.load(folder, config.model, config.train, card), setup)

    def finetune(self, tasks: TaskSource) -> list[float]:
        """Train on augmented demonstrations, from the present weights. Returns each step's loss.

        Args:
            tasks: One task, or several to train on together.

        Example:
            >>> losses = model.finetune(task)
        """
        self._engine = None
        return self.adapter().train(as_tasks(tasks))

    def reset(self) -> None:
        """Go back to the weights from before any `finetune`.

        Example:
            >>> model.reset()
        """
        self._engine = None
        if self._adapter:
            self._adapter.reset()

    def search(
        self, task: Task, views: Views = View(), min_probability: float | None = None, test: int = 0
    ) -> list[Candidate]:
        """Find every answer above a probability under any of the views, by depth-first search.

        The candidates come best first, by their probability summed over the views. Each has in
        `found` its log-probability by the index of each view that found it.

        Args:
            task: The task to answer.
            views: What `augment` gave. By default the model sees the task as it is.
            min_probability: The cutoff. By default it is `search.min_probability`.
            test: The index of the test input.

        Example:
            >>> candidates = model.search(task, views, min_probability=0.05)
        """
        inference = self._inference(task, views, test, min_probability)
        inference.search()
        return rank(inference.candidates[0], lambda candidate, *_: candidate.mass)

    def score(
        self, task: Task, grids: Iterable[GridLike], views: Views = View(), test: int = 0
    ) -> NDArray[np.float64]:
        """The log-probability of each grid as the answer under each view, as [grid, view].

        Args:
            task: The task that the grids answer.
            grids: Any grids, whether a search found them or not.
            views: What `augment` gave.
            test: The index of the test input.

        Example:
            >>> scores = model.score(task, [[[0]], task.test[0].input], views)
        """
        inference = self._inference(task, views, test)
        asked = [candidate_for(grid, inference.candidates[0]) for grid in as_grids(grids, "grids")]
        inference.score()
        scores = [list(candidate.scores.values()) for candidate in asked]
        return np.reshape(scores, (len(asked), len(inference.score_views)))

    def search_tree(
        self, task: Task, view: View = View(), min_probability: float | None = None, test: int = 0
    ) -> TreeNode:
        """The branches that `search` follows under one view, for `lab.search_tree`."""
        inference = self._inference(task, [view], test, min_probability)
        nodes: dict[Tokens, TreeNode] = {(): TreeNode()}
        cutoff, grammar = inference.config.search.min_probability, inference.grammar
        prompt = inference.required_prompt(view)
        predictor = Predictor(inference.engine.decoder, prompt, (), grammar.max_length)

        def predict(reply: Tokens) -> list[float]:
            log_probs, node = predictor(reply), nodes[reply]
            odds = node.probability * np.exp(log_probs)
            likely = np.argsort(-odds)[: np.sum(odds > _SHOWN * cutoff)].tolist()
            node.children = [TreeNode() for _ in likely] if len(likely) > 1 else []
            for token, child in zip(likely, node.children or [node], strict=False):
                child.tokens.append(self.format.vocabulary[token])
                child.probability, nodes[*reply, token] = odds[token], child
            return log_probs

        for reply, _ in dfs(predict, grammar, Threshold(cutoff)):
            nodes[reply].is_answer = True
        return nodes[()]

    def surprise(self, task: Task, grid: GridLike, views: Views, test: int = 0) -> list[Any]:
        """Under each view, the negative log-probability of each cell, for `lab.surprise`."""
        inference, maps = self._inference(task, views, test), []
        decoder = inference.engine.decoder
        for view in inference.score_views:
            reply = self.format.reply(seen := view.apply(grid))
            log_probs = token_log_probs(decoder, inference.required_prompt(view), reply)
            cells = -log_probs[np.isin(reply, self.format.digits)].reshape(seen.shape)
            maps.append(view.symmetry.undo(cells))
        return maps

    def adapter(self) -> Adapter:
        if not self._adapter:
            self._adapter = Adapter(self.transformer, self.setup)
        return self._adapter

    def new_decoder(self) -> Decoder:
        on_pass = partial(self.setup.on_progress, "searching", None)
        return Decoder(self.transformer.network, self.transformer.dtype, on_pass)

    def new_engine(self, deadline: float = math.inf) -> Engine:
        """For the weights as they are now."""
        decoder, search = self.new_decoder(), self.config.search
        if search.engine == "reference":
            return ReferenceEngine(decoder, deadline)
        return BatchedEngine(decoder, deadline, int(search.memory_gib * 2**30))

    def _inference(self, task: Task, views: Views, test: int, cutoff: Any = None) -> Inference:
        """For one test input, and without the shortcuts that a preset may take."""
        question = replace(as_task(task), test=(Pair(task.question(test)),))
        views = as_items(View, views, "views", least=1)
        search = replace(self.config.search, method="dfs", greedy_fallback=False, agreement=0)
        if cutoff is not None:
            search = override(search, {"min_probability": cutoff})
        self._engine = self._engine or self.new_engine()
        config = Config(search=search)
        inference = Inference(question, self.format, self._engine, config, views, views)
        for view in views:
            inference.required_prompt(view)
        return inference
