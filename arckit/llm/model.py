"""The library's model: fine-tune it, search with it and score with it. `solve` does the same."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import torch
from numpy.typing import NDArray

from arckit.augmentations import View
from arckit.candidates import Candidate, Candidates, CandidateSet, Cost, Result
from arckit.config import SearchConfig
from arckit.constraint import Constraint
from arckit.format import Example, Format
from arckit.llm.backends import choose_backend
from arckit.llm.decoder import Decoder
from arckit.llm.demonstrations import SequenceMaker, with_less_memory, with_schedule_for
from arckit.llm.forward import Forward, Recompute
from arckit.llm.hooks import CellWeights, Constrain, constraint_for
from arckit.llm.inference import Engine, TaskEncoder, obeying, score_task, search_task
from arckit.llm.linear import Lora
from arckit.llm.model_files import (
    Card,
    card_with,
    chosen_format,
    default_preset,
    find_model,
    read_card,
)
from arckit.llm.network import describe_network, load_network, make_trainable
from arckit.llm.training import FinishedStep, train
from arckit.neural.checkpoints import Weights, restore, snapshot
from arckit.neural.devices import compute_dtype, free_memory
from arckit.presets import configure
from arckit.ranking import find_rule
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import ReferenceEngine, token_log_probs
from arckit.solver import Setup
from arckit.support.errors import InputError, OutOfMemory, is_out_of_memory
from arckit.support.files import PathLike, discard
from arckit.support.settings import Settings, as_whole, override
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import GridLike, Pair, Task, as_grids, as_items, as_task

if TYPE_CHECKING:
    from arckit.llm.search_tree import TreeNode

Views = View | Sequence[View]
_PROBES = 4  # views, under which the loss on a task's demonstrations is measured
_COUNTED_TOKENS = 32  # of an output, or a large grid's easy background would hide any mistake
_MEMORY_ADVICE = "too little memory to search; lower search.max_tokens or search.memory_gib"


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
        config.check_own_settings(by_loading=True)
        if not config.has_language_model_solver:
            cause = f"the solver is {config.solver}"
            raise InputError(f"load_model is for language models, and {cause}")
        setup = Setup(str(model), config)
    if seed is not None:
        setup = replace(setup, seed=as_whole("seed", seed, 0))
    folder = find_model(model.model if isinstance(model, Setup) else model)
    sys.audit("arckit.load_model", str(folder.resolve()))  # a run records what its solver loads

    config = setup.config
    card = card_with(folder, chosen_format(read_card(folder).format, config.format))
    backend = choose_backend(config.model, card.format, config.train)
    network, unmerged = load_network(folder, card.format, backend, config.model, config.train)
    loaded = Model(network, card, backend, setup, folder)
    if unmerged:
        loaded.add_adapter(unmerged)
    return loaded


class Model:
    """This is a language model with its format. It never reads a test output.

    `load_model` makes one.
    """

    def __init__(
        self, network: Any, card: Card, backend: ModuleType, setup: Setup, folder: Path
    ) -> None:
        self.folder = folder  # that it was loaded from
        self.card = card
        self.backend = backend
        self.setup = setup
        self.config = setup.config
        self.format: Format = card.format
        self.dtype = compute_dtype(self.config.model)
        self.steps: list[FinishedStep] = []  # of all its trainings
        self.trained_on: list[Task] = []  # since it was loaded or reset
        train = self.config.train
        self.sequences = SequenceMaker(
            self.format, self.config.views, train, train.weights, train.tasks
        )
        self._network = network
        self._forward: Forward | None = None
        self._initial_weights: Weights = {}
        self._engine: Engine | None = None  # it keeps prompts, until the weights change
        self._is_handed_out = False  # from then on, the weights may change at any time

    def finetune(
        self,
        tasks: TaskSource,
        *,
        weights: CellWeights | None = None,
        sequences: range | None = None,
        deadline: float = math.inf,
        checkpoint: Path | None = None,
        keep_checkpoint: bool = True,
        memory_retries: int = 0,
    ) -> list[float]:
        """Train on augmented demonstrations, from the present weights. Return each step's loss.

        Args:
            tasks: One task, or several to train on together. A task is left out, with a warning,
                if none of its demonstrations fits `train.max_tokens`.
            weights: A function that gives each output cell of a pair its weight in the loss. By
                default it is `train.weights`.
            sequences: Which of each task's sequences to take, such as `range(64, 96)` to go on
                after 64. By default they are the first `train.sequences`.
            deadline: The `time.time()` by which to end. The schedule shrinks to fit.
            checkpoint: A file to save the training in, and to resume from.
            keep_checkpoint: Without it, the file only guards against a crash, and is deleted.
            memory_retries: How often memory has run out. Each time halves the work of a pass.

        Example:
            >>> losses = model.finetune(task)
        """
        fitting = self.sequences.trainable(as_tasks(tasks))
        config = self.config.train
        if sequences is None:
            sequences = range(config.sequences)
        elif isinstance(sequences, range) and sequences:
            config = with_schedule_for(sequences, config)
        else:
            raise InputError(f"sequences: expected a range that is not empty, got {sequences!r}")
        config = with_less_memory(memory_retries, fitting, config)
        maker = replace(self._weighing(weights), train=config)
        examples = maker.examples(fitting, sequences, self.setup.seed)
        self.trained_on += [source for task in fitting for source in maker.sources(task)]
        self._engine = None
        losses = train(
            self.add_adapter(),
            examples,
            config,
            checkpoint,
            deadline,
            self._on_step,
            is_temporary=not keep_checkpoint,
        )
        if checkpoint and not keep_checkpoint:
            discard(checkpoint)
        return losses

    def loss(
        self, task: Task, views: Views = View(), *, weights: CellWeights | None = None
    ) -> torch.Tensor:
        """Return the mean loss on the demonstrations under these views, for a loop of your own.

        Each view gives one sequence as in `finetune`, with the demonstrations that fit
        `train.max_tokens` and `train.context`. `weights` is the same as there.

        Example:
            >>> optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
            >>> model.loss(task, views[:2]).backward()
            >>> optimizer.step()
        """
        train = self.config.train
        maker = replace(self._weighing(weights), tasks=None)
        views = as_items(View, views, "views", least=1)
        examples = [maker.under(view, as_task(task), train.max_tokens) for view in views]
        batch = [example for example in examples if any(example.learn)]
        if not batch:
            raise InputError(f"task {task.id}: under these views, {maker.obstacle}")
        if task not in self.trained_on:
            self.trained_on.append(task)
        forward = self.add_adapter()
        plan = Recompute()
        if train.gradient_checkpointing:
            tokens = len(batch) * max(len(example.tokens) for example in batch)
            plan = forward.plan_recomputation(tokens, free_memory(self._network.device) / 2)
        self._network.train()
        try:
            return forward.summed_loss(batch, plan) / sum(sum(each.learn) for each in batch)
        finally:
            self._network.eval()

    def parameters(self) -> list[torch.nn.Parameter]:
        """Return the weights that train. Search and scoring see a change of them at once.

        Example:
            >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        """
        self._is_handed_out = True
        return list(self.trainable.values())

    @property
    def network(self) -> Any:
        """This is the torch module, with its adapter if training uses one."""
        self._is_handed_out = True
        if self.config.train.enabled:
            self.add_adapter()  # so that `reset` knows the weights from before any change
        return self._network

    def save(self, folder: PathLike) -> Path:
        """Write the present weights as a folder for `load_model`, and for transformers or peft.

        Example:
            >>> tuned = load_model(model.save("tuned"))
        """
        from arckit.llm.saving import save_model

        return save_model(self._network, self.card, self.folder, self.trained_on, folder)

    def reset(self, weights: Weights | None = None) -> None:
        """Go back to the weights from before any `finetune`, or to a saved copy of `trainable`.

        Example:
            >>> model.reset()
        """
        self._engine = None
        if not weights:
            self.trained_on = []
        if weights or self._forward:
            restore(self.trainable, weights or self._initial_weights)

    @overload
    def search(
        self,
        task: Task,
        views: Views = ...,
        min_probability: float | None = ...,
        test: int = ...,
        **options: Any,
    ) -> list[Candidate]: ...
    @overload
    def search(
        self,
        task: Task,
        views: Views = ...,
        min_probability: float | None = ...,
        *,
        test: Literal["all"],
        **options: Any,
    ) -> Result: ...
    def search(  # type: ignore[misc]
        self,
        task: Task,
        views: Views = View(),
        min_probability: float | None = None,
        test: int | Literal["all"] = 0,
        *,
        constraint: Constraint | Constrain | None = None,
        method: str = "dfs",
        agreement: int = 0,
        fallback_views: int = 0,
        max_tokens: int | None = None,
        previous: Result | None = None,
        deadline: float = math.inf,
    ) -> list[Candidate] | Result:
        """Find every answer above a probability under any of the views, by depth-first search.

        The candidates come best first, by their probability summed over the views. Each has in
        `found` its log-probability by the index of each view that found it.

        Args:
            task: The task to answer.
            views: What `augment` gave. By default the model sees the task as it is.
            min_probability: The cutoff. By default it is `search.min_probability`.
            test: The index of the test input. With "all", they are searched together, and their
                unranked candidates come in a `Result`.
            constraint: The shapes and colors that an answer may have, or a function that gives
                them for a task and a test index. By default it is `search.constraint`.
            method: "dfs", or else "greedy" or "sample" for one answer under each view.
            agreement: Stop once so many views each give one answer more than 50%.
            fallback_views: If nothing is found, decode greedily under so many views.
            max_tokens: The longest prompt with its answer. By default it is `search.max_tokens`.
                `search.context` limits the demonstrations too.
            previous: With "all", a `Result` under the first of these views, to go on from.
            deadline: The `time.time()` at which to stop. A `Result` is then not `complete`, and
                for one test input it is a `TimeoutError`.

        Example:
            >>> candidates = model.search(task, views, min_probability=0.05)
        """
        views = as_items(View, views, "views", least=1)
        config = self._search_config(
            min_probability=min_probability,
            method=method,
            agreement=agreement,
            greedy_fallback=bool(fallback_views),
            fallback_views=fallback_views or None,
            max_tokens=max_tokens,
        )
        if test == "all":
            self._engine = None  # so that a run's result does not depend on the tasks before it
            encoder = TaskEncoder(as_task(task), self.format, config)
        elif previous:
            raise InputError('previous: it goes with test="all"')
        else:
            encoder = self._encoder_for(task, test, views, config)
        tests = range(len(task.test)) if test == "all" else [test]
        constraints = [constraint_for(constraint or config.constraint, task, n) for n in tests]
        with self._decoding("search") as (engine, cost):
            result = search_task(
                engine, encoder, views, config, constraints, self.setup.seed, previous, deadline
            )
        return replace(result, cost=cost) if test == "all" else _likeliest_first(result)

    def sample(
        self,
        task: Task,
        views: Views = View(),
        count: int = 4,
        temperature: float = 1.0,
        seed: int | None = None,
        test: int = 0,
        *,
        constraint: Constraint | Constrain | None = None,
    ) -> list[Candidate]:
        """Draw `count` answers under each view, and return the distinct ones as `search` does.

        Their log-probabilities are the model's own, whatever the temperature. By default the seed
        is the model's. The other arguments are those of `search`.

        Example:
            >>> candidates = model.sample(task, views, count=4, temperature=0.8, seed=1)
        """
        views = as_items(View, views, "views", least=1)
        count = as_whole("count", count)
        seed = self.setup.seed if seed is None else as_whole("seed", seed, 0)
        config = self._search_config(
            method="sample", temperature=temperature, agreement=0, greedy_fallback=False
        )
        encoder = self._encoder_for(task, test, views, config)
        constraints = [constraint_for(constraint or config.constraint, task, test)]
        with self._decoding("search") as (engine, _):
            result = search_task(engine, encoder, views, config, constraints, seed, samples=count)
        return _likeliest_first(result)

    @overload
    def score(self, task: Task, grids: Result, views: Views = ..., **options: Any) -> Result: ...
    @overload
    def score(
        self,
        task: Task,
        grids: Iterable[GridLike],
        views: Views = ...,
        test: int = ...,
        **options: Any,
    ) -> NDArray[np.float64]: ...
    def score(  # type: ignore[misc]
        self,
        task: Task,
        grids: Iterable[GridLike] | Result,
        views: Views = View(),
        test: int = 0,
        *,
        drop_hopeless: bool = False,
        max_tokens: int | None = None,
        deadline: float = math.inf,
    ) -> NDArray[np.float64] | Result:
        """Return the log-probability of each grid as the answer under each view, as [grid, view].

        Args:
            task: The task that the grids answer.
            grids: Any grids, whether a search found them or not. For a `Result`, a copy is
                returned, whose candidates have got the `scores` that they lacked.
            views: What `augment` gave.
            test: The index of the test input.
            drop_hopeless: Drop from a `Result` what cannot reach the top two under `score.rule`.
            max_tokens: As in `search`.
            deadline: As in `search`.

        Example:
            >>> scores = model.score(task, [[[0]], task.test[0].input], views)
        """
        config = self._search_config(max_tokens=max_tokens)
        if isinstance(grids, Result):
            views = as_items(View, views, "views")
            encoder = TaskEncoder(as_task(task), self.format, config)
            rule = find_rule(self.config.score.rule) if drop_hopeless else None
            with self._decoding("score") as (engine, cost):
                result = score_task(engine, encoder, views, grids, deadline, rule)
            return replace(result, cost=result.cost + cost)

        views = as_items(View, views, "views", least=1)
        encoder = self._encoder_for(task, test, views, config)
        distinct = CandidateSet()
        asked = [distinct.add(grid) for grid in as_grids(grids, "grids")]
        with self._decoding("score") as (engine, _):
            result = score_task(engine, encoder, views, Result(task.id, [[*distinct]]), deadline)
        scored = dict(zip(distinct, _only_rivals(result), strict=True))
        table = [list(scored[candidate].scores.values()) for candidate in asked]
        return np.reshape(table, (len(asked), len(views)))

    def search_tree(
        self, task: Task, view: View = View(), min_probability: float | None = None, test: int = 0
    ) -> "TreeNode":
        """Return the branches that `search` follows under one view, for `lab.search_tree`."""
        from arckit.llm.search_tree import grow_tree

        views = as_items(View, [view], "views")
        config = self._search_config(min_probability=min_probability)
        encoder = self._encoder_for(task, test, views, config)
        constraint = constraint_for(config.constraint, task, test).under(view)
        grammar = obeying(encoder.grammar(views), constraint)
        return grow_tree(
            self.new_decoder(), encoder.prompt(view, 0), grammar, config.min_probability
        )

    def surprise(self, task: Task, grid: GridLike, views: Views, test: int = 0) -> list[Any]:
        """Return each cell's negative log-probability under each view, for `lab.surprise`."""
        views = as_items(View, views, "views", least=1)
        encoder = self._encoder_for(task, test, views, self.config.search)
        decoder = self.new_decoder()
        maps = []
        for view in views:
            seen = view.apply(grid)
            reply = self.format.reply(seen)
            log_probs = token_log_probs(decoder, encoder.prompt(view, 0), reply)
            cells = -log_probs[np.isin(reply, self.format.digits)].reshape(seen.shape)
            maps.append(view.symmetry.undo(cells))
        return maps

    def can_train_on(self, task: Task) -> bool:
        """Tell whether one of the demonstrations to train on fits `train.max_tokens`."""
        return self.sequences.can_train_on(task)

    def demonstration_loss(self, task: Task) -> float:
        """Return the loss for each token of the demonstrations' outputs, under a few views."""
        if not self.sequences.fits(task):
            return math.inf
        plain = replace(self.sequences, weights=None, tasks=None)
        examples = plain.examples([task], range(_PROBES), self.setup.seed)
        probes = [examples.make(index) for index in range(_PROBES)]
        forward = self.add_adapter()
        with torch.no_grad():
            total = sum(forward.summed_loss([probe]).item() for probe in probes)
        tokens = sum(sum(probe.learn) for probe in probes)
        outputs = sum(map(_output_count, probes))
        return total / min(tokens, _COUNTED_TOKENS * outputs)

    def add_adapter(self, unmerged: Mapping[str, Lora] = {}) -> Forward:
        """Add the adapter, unless that has been done, and return the forward pass of training."""
        if not self._forward:
            self._engine = None
            forward = make_trainable(
                self._network,
                self.format,
                self.backend,
                self.dtype,
                self.config.train,
                self.setup.seed,
                unmerged,
            )
            self._network = forward.network
            self._forward = forward
            self._initial_weights = snapshot(forward.weights)
        return self._forward

    @property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        """These are the weights that train, by name."""
        return self.add_adapter().weights

    def describe(self) -> dict[str, Any]:
        return describe_network(self._network, self.backend, self.dtype)

    def new_decoder(self) -> Decoder:
        on_pass = partial(self.setup.on_progress, "searching", None)
        return Decoder(self._network, self.dtype, on_pass)

    @contextmanager
    def _decoding(self, part: Literal["search", "score"]) -> Iterator[tuple[Engine, Cost]]:
        """Yield the engine, and a cost that has the work of the block once that has ended."""
        cost = Cost()
        if self._is_handed_out:
            self._engine = None
        try:
            with cost.timing(part):
                engine = self._engine = self._engine or self._new_engine()
                engine.model.calls = engine.model.tokens = 0
                yield engine, cost
        except Exception as error:
            self._engine = None  # whoever goes on after the error needs its memory
            if is_out_of_memory(error):
                raise OutOfMemory(_MEMORY_ADVICE) from error
            raise
        cost.model_calls = engine.model.calls
        cost.tokens = engine.model.tokens

    def _new_engine(self) -> Engine:
        if self.config.search.engine == "reference":
            return ReferenceEngine(self.new_decoder())
        return BatchedEngine(self.new_decoder(), int(self.config.search.memory_gib * 2**30))

    def _weighing(self, weights: CellWeights | None) -> SequenceMaker:
        return self.sequences if weights is None else replace(self.sequences, weights=weights)

    def _search_config(self, **changes: Any) -> SearchConfig:
        given = {key: value for key, value in changes.items() if value is not None}
        return override(self.config.search, given)

    def _encoder_for(
        self, task: Task, test: int, views: Sequence[View], config: SearchConfig
    ) -> TaskEncoder:
        """Encode the task with only this test input, which must fit under every view."""
        question = replace(as_task(task), test=(Pair(task.question(test)),))
        encoder = TaskEncoder(question, self.format, config)
        if not all(encoder.prompt(view, 0) for view in views):
            raise InputError(f"task {task.id}: its test input is over search.max_tokens")
        return encoder

    def _on_step(self, step: FinishedStep) -> None:
        self.steps.append(step)
        note = f"training {step.progress:.0%}, loss {step.loss:.4f}"
        logging.getLogger(__name__).info(note)
        self.setup.on_progress(note, step.progress)


def _output_count(example: Example) -> int:
    """Count the places at which the loss sets in."""
    return list(pairwise(example.learn)).count((False, True))


def _likeliest_first(result: Result) -> list[Candidate]:
    def order(candidate: Candidate) -> tuple[object, ...]:
        return -candidate.mass, -max(candidate.found.values()), candidate.grid.tolist()

    return Candidates(sorted(_only_rivals(result), key=order))


def _only_rivals(result: Result) -> list[Candidate]:
    if not result.complete:
        raise TimeoutError(f"task {result.task_id}: the deadline has passed")
    return result.candidates[0]
