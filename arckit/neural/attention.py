"""This is the attention of every network that transformers runs, made safe for a T4."""

from types import SimpleNamespace
from typing import Any

import transformers
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask


def attention() -> str:
    """Register `_attend` with transformers, and return its name there."""
    transformers.AttentionInterface.register("arckit", _attend)
    transformers.AttentionMaskInterface.register("arckit", sdpa_mask)
    return "arckit"


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> Any:
    """Repeat the keys here, because with `enable_gqa`, a T4 builds the full score matrix."""
    group = query.shape[1] // key.shape[1]
    key = repeat_kv(key, group)
    value = repeat_kv(value, group)
    ungrouped: Any = SimpleNamespace(is_causal=True)
    return sdpa_attention_forward(ungrouped, query, key, value, mask, **options)
