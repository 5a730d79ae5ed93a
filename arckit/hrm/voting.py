"""Prediction: each variant of a test input takes all its steps, and votes for what it shows."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from arckit.answers.candidate import Result, candidate_for
from arckit.answers.ranking import rank
from arckit.errors import if_out_of_memory
from arckit.hrm.model import Model
from arckit.hrm.training import ADVICE
from arckit.hrm.variants import Variant
from arckit.tasks.task import Grid, Task


@torch.no_grad()
@if_out_of_memory(ADVICE)
def vote(
    model: Model,
    task: Task,
    effort: float = 1,
    previous: Result | None = None,
    deadline: float = math.inf,
    pulse: Callable[[], None] = lambda: None,
) -> Result:
    """A vote is saved with the model's own belief in it: the log-probability of halting."""
    config, result = model.config, Result(task.id, [[] for _ in task.test], effort=effort)
    variants = model.variants(task)[: max(round(effort * config.hrm.variants), 1)]
    if previous:
        result.candidates, result.search_views = deepcopy(
            (previous.candidates, previous.search_views)
        )
    at_once = config.train.at_once or config.hrm.finetune.batch_size
    size = 1 if math.isfinite(deadline) else at_once  # one variant tells how many there is time for
    while (first := len(result.search_views)) < len(variants):
        if size < 1:  # fewer votes are still an answer
            result.effort = first / config.hrm.variants
            break
        began, batch = time.time(), variants[first : first + size]
        result.search_views += [variant.view for variant in batch]
        for pair, rivals in zip(task.test, result.candidates, strict=True):
            for index, (grid, belief) in enumerate(_ask(model, pair.input, batch, pulse), first):
                if grid is not None and max(grid.shape) <= task.max_side:
                    candidate_for(variants[index].view.undo(grid), rivals).found[index] = belief
            result.cost.model_calls += config.hrm.recursions
            result.cost.tokens += config.hrm.recursions * len(batch) * len(model.canvas)
        now = time.time()
        size = int(min(at_once, len(batch) * (deadline - now) / max(now - began, 1e-6)))
    result.candidates = [rank(rivals, config.score.rule) for rivals in result.candidates]
    return result


def _ask(
    model: Model, question: Grid, variants: Sequence[Variant], pulse: Callable[[], None]
) -> Iterator[tuple[Grid | None, float]]:
    canvases = [model.canvas.encode(variant.view.apply(question)) for variant in variants]
    tokens = torch.tensor(np.stack(canvases), device=model.device)
    states, embeddings = model.network.fresh(tokens), model.table[[v.id for v in variants]]
    for _ in range(model.config.hrm.recursions):
        states, logits, halt, _ = model.step(states, tokens, embeddings)
        pulse()
    if not halt.isfinite().all():
        raise FloatingPointError("the model's output is NaN")
    grids = map(model.canvas.decode, logits.argmax(-1).cpu().numpy())
    return zip(grids, logsigmoid(halt).tolist(), strict=True)
