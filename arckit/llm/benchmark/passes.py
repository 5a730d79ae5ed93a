"""What one pass costs, by batch and draft length."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import transformers

from arckit.config import ModelConfig
from arckit.llm.benchmark.meters import seconds
from arckit.llm.model import Model
from arckit.llm.search.cache import Span
from arckit.llm.search.decoder import Decoder
from arckit.neural.device import best_device, compute_dtype
from arckit.table import Table

_MINITRON_8B = {
    "vocab_size": 64,
    "num_hidden_layers": 40,
    "hidden_size": 4096,
    "intermediate_size": 11520,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "sliding_window": None,
}


def measure_passes(
    name: str, batches: Sequence[int], drafts: Sequence[int], context: int = 1024
) -> Table:
    """Milliseconds, the best of three. `8b` is a random model of Minitron's shape in 16 bits."""
    decoder = Decoder(_network(name), compute_dtype(ModelConfig()))
    cache, table = decoder.new_cache(max(batches), context + max(drafts)), Table()
    for rows in batches:
        table.append({"rows": rows})
        for draft in drafts:
            path = np.arange(context + draft)
            span = Span(0, [0] * draft, path[context:].tolist(), path, draft)
            spans = [span._replace(row=row) for row in range(rows)]
            one_pass = partial(decoder.run, cache, spans, rows * draft)
            table[-1][f"{draft} a row"] = 1000 * min(seconds(one_pass) for _ in range(3))
    return table


def _network(name: str) -> Any:
    if name != "8b":
        return Model.load(name).network
    config = transformers.AutoConfig.for_model("mistral", **_MINITRON_8B)
    with best_device():
        return transformers.AutoModelForCausalLM.from_config(
            config, dtype=compute_dtype(ModelConfig())
        )
