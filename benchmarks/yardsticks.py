"""Our search is held against two yardsticks: transformers' `generate`, and the floor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from arckit import Candidate, Format, Model, Result, Task, View
from arckit.candidates import Cost
from arckit.config import SearchConfig
from arckit.llm.decoder import CHUNK
from arckit.llm.inference import TaskEncoder
from arckit.search import Span, Tokens
from benchmarks.measuring import seconds

_CACHE_BYTES = 2**30
_PADDING = -1


def generate(model: Model, task: Task, result: Result, search: SearchConfig) -> Cost:
    """Decode one greedy reply under each search view, up to the likely length, in one batch."""
    cost = Cost()
    for test in range(len(task.test)):
        prompts = [_prompt(model, task, view, test, search) for view in result.search_views]
        fitting = [prompt for prompt in prompts if prompt]
        length = model.format.reply_length(task.likely_shape(test))
        if fitting:
            with cost.timing("search"):
                greedy_replies(model, fitting, length, cost)
    return cost


def greedy_replies(model: Model, prompts: Sequence[Tokens], length: int, cost: Cost) -> Any:
    """Call `generate` with the format's positions, which it would otherwise count up by one."""
    format = model.format
    network = model.network
    device = network.device
    width = max(map(len, prompts))
    latest: list[tuple[int, int]] = []  # It holds each row's last position and token.

    def with_our_positions(_: Any, arguments: Any, options: dict[str, Any]) -> Any:
        rows = options["input_ids"].tolist()
        cost.model_calls += 1
        cost.tokens += options["input_ids"].numel()
        if latest:
            positions = [format.positions(row, *x) for row, x in zip(rows, latest, strict=True)]
        else:
            positions = [[0] * (width - len(x)) + format.positions(x) for x in prompts]
        latest[:] = [(own[-1], row[-1]) for own, row in zip(positions, rows, strict=True)]
        return arguments, options | {"position_ids": torch.tensor(positions, device=device)}

    padded = [(_PADDING,) * (width - len(prompt)) + prompt for prompt in prompts]
    tokens = torch.tensor(padded, device=device)
    with network.register_forward_pre_hook(with_our_positions, with_kwargs=True):
        output = network.generate(
            tokens.clamp(min=0),
            attention_mask=tokens != _PADDING,
            max_new_tokens=length,
            do_sample=False,
        )
    return output[:, width:]


class _Row(NamedTuple):
    """A row of the KV cache holds one prompt and all the replies to it."""

    prompt: Tokens
    replies: list[Tokens]

    @property
    def slots(self) -> int:
        return len(self.prompt) + sum(map(len, self.replies))


def floor(model: Model, task: Task, result: Result, search: SearchConfig) -> Cost:
    """Pass each prompt and each distinct reply through the model once, as if all were known."""
    rows = []
    for test, rivals in enumerate(result.candidates):
        for view, candidates in _candidates_by_view(result, rivals).items():
            prompt = _prompt(model, task, view, test, search)
            if prompt:
                replies = [model.format.reply(view.apply(x.grid)) for x in candidates]
                rows.append(_Row(prompt, replies))
    slots = max((row.slots for row in rows), default=1)
    fitting = _CACHE_BYTES // model.new_decoder().row_bytes(slots)
    # Whether batching pays depends on the device, and the floor takes the better of the two.
    batch_sizes = (1, max(min(fitting, len(rows)), 1))
    costs = [_feed(model, rows, slots, batch_size) for batch_size in batch_sizes]
    return min(costs, key=lambda cost: cost.search)


def _candidates_by_view(result: Result, rivals: list[Candidate]) -> dict[View, list[Candidate]]:
    """A search view reads what it found. A scoring view reads all, even if it is searched too."""
    by_view = {
        view: [rival for rival in rivals if index in rival.found]
        for index, view in enumerate(result.search_views)
    }
    if rivals:
        by_view.update(dict.fromkeys(result.score_views, rivals))
    return by_view


def _feed(model: Model, rows: Sequence[_Row], slots: int, batch_size: int) -> Cost:
    batches = []
    for start in range(0, len(rows), batch_size):
        batch = enumerate(rows[start : start + batch_size])
        batches.append([span for index, row in batch for span in _spans(model.format, index, row)])
    decoder = model.new_decoder()
    cache = decoder.new_cache(batch_size, slots)
    took = seconds(lambda: [decoder.run(cache, spans, 8 * CHUNK) for spans in batches])
    return Cost(search=took, model_calls=decoder.calls, tokens=decoder.tokens)


def _spans(format: Format, index: int, row: _Row) -> list[Span]:
    """Lay the replies out one after another in the cache. Each sees the prompt and itself."""
    prompt_positions = format.positions(row.prompt)
    prompt_slots = np.arange(len(row.prompt))
    spans = [Span(index, row.prompt, prompt_positions, prompt_slots, 1)]
    used = len(row.prompt)
    for reply in row.replies:
        fed = reply[:-1]  # Nothing follows the last token.
        visible = np.concatenate([prompt_slots, np.arange(used, used + len(fed))])
        positions = format.positions(fed, prompt_positions[-1], row.prompt[-1])
        spans.append(Span(index, fed, positions, visible, len(fed)))
        used += len(fed)
    return spans


def _prompt(model: Model, task: Task, view: View, test: int, search: SearchConfig) -> Tokens | None:
    prompt = TaskEncoder(task, model.format, search).prompt(view, test)
    return prompt.tokens if prompt else None
