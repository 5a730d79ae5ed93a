"""The trained model answers under each variant of a task, and the variants vote."""

import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import logsigmoid

from arckit.candidates import CandidateSet, Cost, Result
from arckit.hrm.model import Hrm
from arckit.hrm.training import MEMORY_ADVICE
from arckit.hrm.variants import Variant
from arckit.ranking import rank_all
from arckit.solver import Budget
from arckit.support.errors import if_out_of_memory
from arckit.tasks.task import Grid, Task


@torch.no_grad()
@if_out_of_memory(MEMORY_ADVICE)
def vote(
    model: Hrm,
    task: Task,
    budget: Budget = Budget(),
    previous: Result | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> Result:
    """Add the votes that `previous` lacks, as far as the budget goes.

    A vote is saved with the model's own belief in it, which is the log-probability of halting.
    """
    config = model.config
    earlier = deepcopy(previous) if previous else Result(task.id, [[] for _ in task.test])
    result = replace(earlier, cost=Cost(), effort=budget.effort)
    candidates = [CandidateSet(rivals) for rivals in result.candidates]
    wanted = max(round(budget.effort * config.hrm.variants), 1)
    variants = model.variants(task)[:wanted]
    at_once = config.train.at_once or config.hrm.finetune.batch_size
    # Under a deadline, the first variant tells how many there is time for.
    batch_size = 1 if math.isfinite(budget.deadline) else at_once

    while len(result.search_views) < len(variants):
        first = len(result.search_views)
        if batch_size < 1:  # fewer votes are still an answer
            result.effort = first / config.hrm.variants
            break
        began = time.time()
        batch = variants[first : first + batch_size]
        result.search_views += [variant.view for variant in batch]
        for pair, rivals in zip(task.test, candidates, strict=True):
            answers = _ask(model, pair.input, batch, on_progress)
            for index, (grid, belief) in enumerate(answers, first):
                if grid is not None and max(grid.shape) <= task.max_side:
                    rivals.add(variants[index].view.undo(grid)).found[index] = belief
            result.cost.model_calls += config.hrm.recursions
            result.cost.tokens += config.hrm.recursions * len(batch) * len(model.canvas)
        now = time.time()
        variants_per_second = len(batch) / max(now - began, 1e-6)
        batch_size = int(min(at_once, variants_per_second * (budget.deadline - now)))

    result.candidates = [list(rivals) for rivals in candidates]
    return rank_all(result, config.score.rule, task)


def _ask(
    model: Hrm, question: Grid, variants: Sequence[Variant], on_progress: Callable[[], None]
) -> list[tuple[Grid | None, float]]:
    """Return each variant's answer as its view shows it, with the model's belief in it."""
    canvases = [model.canvas.encode(variant.view.apply(question)) for variant in variants]
    tokens = torch.tensor(np.stack(canvases), device=model.device)
    embeddings = model.table[[variant.id for variant in variants]]
    states = model.network.fresh(tokens)
    for _ in range(model.config.hrm.recursions):
        step = model.step(states, tokens, embeddings)
        states = step.states
        on_progress()
    if not step.halt.isfinite().all():
        raise FloatingPointError("the model's output is NaN")
    grids = map(model.canvas.decode, step.logits.argmax(-1).cpu().numpy())
    return list(zip(grids, logsigmoid(step.halt).tolist(), strict=True))
