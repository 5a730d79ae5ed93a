"""Makes unsloth take its GPU path on a CPU, with Triton's kernels interpreted.

This reaches into private names, so it holds only for the pinned unsloth. It quantizes nothing
here, but loads a checkpoint that is stored in 4 bits. Its compiling is left as it is on a GPU.
"""

import os
from types import SimpleNamespace
from unittest.mock import patch

import torch

os.environ |= {"UNSLOTH_ALLOW_CPU": "1", "TRITON_INTERPRET": "1"}

from unsloth.kernels import utils
from unsloth.models import _block_compile, llama

from bitsandbytes.functional import dequantize_4bit  # isort: skip

import arckit.llm.backends.unsloth  # noqa: F401

MEMORY = 15 * 2**30
CARD = SimpleNamespace(
    name="T4", major=7, minor=5, total_memory=MEMORY, multi_processor_count=40, is_integrated=0
)
torch.cuda.get_device_properties = lambda *_, **__: CARD
torch.cuda.get_device_name = lambda *_: CARD.name
torch.cuda.get_device_capability = lambda *_: (CARD.major, CARD.minor)
torch.cuda.mem_get_info = lambda *_: (MEMORY, MEMORY)
torch.cuda.current_device = lambda: 0
torch.cuda.synchronize = lambda *_: None
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.current_stream = lambda *_: SimpleNamespace(cuda_stream=0, synchronize=lambda: None)
llama.DEVICE_TYPE_TORCH = "cpu"
llama.DEVICE_COUNT = 1
llama.get_current_device = lambda: "cpu"
utils._fast_dequantize_bnb = lambda weight, state, **_: (
    dequantize_4bit(weight, state) if state else weight
)
on_a_gpu = patch("torch.cuda.is_available", lambda: True)
_block_compile.patch_block_compile = on_a_gpu(_block_compile.patch_block_compile)


def fill_rope_tables(rope, device):
    """unsloth keeps a table for each GPU number. The CPU uses the first."""
    if rope._rope_cache_stale(rope.multi_gpu_cos_cached[0], 0):
        angles = torch.arange(rope.current_rope_size)[:, None] * rope._unsloth_recompute_inv_freq()
        angles = torch.cat([angles, angles], dim=1)
        rope.multi_gpu_cos_cached[0] = angles.cos().half()
        rope.multi_gpu_sin_cached[0] = angles.sin().half()
        rope._rope_cache_versions[0] = rope._rope_cache_version
    return 0


llama._PerDeviceRopeCache._ensure_rope_cache = fill_rope_tables
