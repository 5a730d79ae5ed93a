"""Time one forward pass of the decoder, by the number of rows and of new tokens in each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from arckit import load_model
from arckit.config import ModelConfig
from arckit.llm.decoder import Decoder
from arckit.neural.devices import best_device, compute_dtype
from arckit.search import Span
from arckit.support.table import Table
from benchmarks.dry_run import SHAPES
from benchmarks.measuring import seconds


def measure_passes(
    name: str, batches: Sequence[int], drafts: Sequence[int], context: int = 1024
) -> Table:
    """Return milliseconds, the best of three. The model `8b` is random, in Minitron's shape."""
    dtype = compute_dtype(ModelConfig())
    decoder = Decoder(_network(name, dtype), dtype)
    cache = decoder.new_cache(max(batches), context + max(drafts))
    table = Table()
    for rows in batches:
        milliseconds = {}
        for draft in drafts:
            visible = np.arange(context + draft)
            positions = visible[context:].tolist()
            spans = [Span(row, [0] * draft, positions, visible, draft) for row in range(rows)]
            fastest = min(seconds(decoder.run, cache, spans, rows * draft) for _ in range(3))
            milliseconds[f"{draft} a row"] = 1000 * fastest
        table.append({"rows": rows, **milliseconds})
    return table


def _network(name: str, dtype: torch.dtype) -> Any:
    if name != "8b":
        return load_model(name, settings={"model.nf4": False, "train.enabled": False}).network
    config = transformers.AutoConfig.for_model(**SHAPES["8b"])
    with best_device():
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
