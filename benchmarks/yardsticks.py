"""What we are held against: transformers' `generate`, the floor, and an earlier release."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from arckit.candidates import Cost, Result
from arckit.llm.decoder import CHUNK
from arckit.llm.inference import build_prompt
from arckit.llm.model import Model
from arckit.run.folder import REPORT
from arckit.search import Tokens
from arckit.search.kv_cache import Span
from arckit.support.files import PathLike, read_json, write_json
from arckit.support.table import Table
from arckit.tasks.task import Task, TaskSet

_CACHE_BYTES = 2**30


def generate(model: Model, task: Task, result: Result, max_tokens: int) -> Cost:
    """One greedy reply under each search view, batched, up to the likely length. No scores."""
    cost, format = Cost(), model.format
    for test in range(len(task.test)):
        prompts = (build_prompt(task, v, test, format, max_tokens) for v in result.search_views)
        if rows := [prompt.tokens for prompt in prompts if prompt]:
            with cost.timing("search"):
                _generate(model, rows, format.reply_length(task.likely_shape(test)), cost)
    return cost


def floor(model: Model, task: Task, result: Result, max_tokens: int) -> Cost:
    """Each prompt and each distinct reply through the model once, if all were known beforehand."""
    format, decoder, rows = model.format, model.new_decoder(), []
    for test, rivals in enumerate(result.candidates):
        searched = enumerate(result.search_views)
        wanted = {view: [c for c in rivals if index in c.found] for index, view in searched}
        wanted |= {view: rivals for view in result.score_views if rivals}  # some are searched too
        for view, candidates in wanted.items():
            if prompt := build_prompt(task, view, test, format, max_tokens):
                rows.append((prompt.tokens, [format.reply(view.apply(c.grid)) for c in candidates]))
    slots = max((len(prompt) + sum(map(len, replies)) for prompt, replies in rows), default=1)
    # Whether batching pays depends on the device, and the floor takes the better of the two.
    sizes = (1, max(min(_CACHE_BYTES // decoder.row_bytes(slots), len(rows)), 1))
    costs = [_feed(model, rows, slots, size) for size in sizes]
    return min(costs, key=lambda cost: cost.search)


def _feed(model: Model, rows: Sequence[tuple[Tokens, list[Tokens]]], slots: int, size: int) -> Cost:
    decoder = model.new_decoder()
    batches: list[list[Span]] = [[] for _ in range(0, len(rows), size)]
    for index, (prompt, replies) in enumerate(rows):
        spans, row = batches[index // size], index % size
        positions, prefix = model.format.positions(prompt), np.arange(used := len(prompt))
        spans.append(Span(row, prompt, positions, prefix, 1))
        for body in (reply[:-1] for reply in replies):
            path = np.concatenate([prefix, np.arange(used, used := used + len(body))])
            at = model.format.positions(body, positions[-1], prompt[-1])
            spans.append(Span(row, body, at, path, len(body)))
    cache = decoder.new_cache(size, slots)
    took = seconds(lambda: [decoder.run(cache, spans, 8 * CHUNK) for spans in batches])
    return Cost(search=took, model_calls=decoder.calls, tokens=decoder.tokens)


def _generate(model: Model, prompts: Sequence[Tokens], max_new: int, cost: Cost) -> Any:
    format, device, width = model.format, model.transformer.device, max(map(len, prompts))
    lasts: list[tuple[int, int]] = []  # each row's position and token

    def with_our_positions(_: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """`generate` would count positions up one by one."""
        ids = options["input_ids"].tolist()
        cost.model_calls += 1
        cost.tokens += options["input_ids"].numel()
        if lasts:
            at = [format.positions(row, *last) for row, last in zip(ids, lasts, strict=True)]
        else:
            at = [[0] * (width - len(prompt)) + format.positions(prompt) for prompt in prompts]
        lasts[:] = [(positions[-1], row[-1]) for positions, row in zip(at, ids, strict=True)]
        return arguments, options | {"position_ids": torch.tensor(at, device=device)}

    ids = torch.tensor([(-1,) * (width - len(p)) + p for p in prompts], device=device)
    with model.transformer.network.register_forward_pre_hook(with_our_positions, with_kwargs=True):
        options = {"attention_mask": ids >= 0, "max_new_tokens": max_new, "do_sample": False}
        return model.transformer.network.generate(ids.clamp(min=0), **options)[:, width:]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start
