"""Choose the device and the precision, and set torch up for lengths that always change."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch

from arckit.config import ModelConfig
from arckit.support.errors import InputError

# Lengths change at every step, and would fragment the GPU's memory in blocks of fixed size.
# Windows has no other kind, and under WSL the driver fails on it.
if platform.system() == "Linux" and "microsoft" not in platform.release().lower():
    os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

# cuDNN's attention, the default on an H100, builds a kernel anew for each of those lengths.
torch.backends.cuda.enable_cudnn_sdp(False)

# glibc would hand every large tensor back to the system, and fault it in again on the next pass.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
if platform.libc_ver()[0] == "glibc":
    ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**29)
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**25)

# By default oneDNN keeps the kernels of 1,024 shapes, which costs a worker gigabytes of its heap.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "128")


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copy an array to the device, without waiting for the work that is queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)


def free_memory(device: torch.device) -> float:
    """Return the bytes that this process may still allocate."""
    if device.type != "cuda":
        # The share is fixed, as other workers need some memory and runs should repeat.
        return float(psutil.virtual_memory().total / 6)
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total
    usable = min(free + torch.cuda.memory_reserved(device), allowed)
    return usable - torch.cuda.memory_allocated(device)


def compute_dtype(config: ModelConfig) -> torch.dtype:
    # is_bf16_supported() counts emulation, so it is true on a T4.
    before_ampere = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] < 8
    if config.dtype == "bfloat16" and before_ampere:
        raise InputError("setting model.dtype: this GPU has no bfloat16; use float16")
    if config.dtype != "auto":
        dtype: torch.dtype = getattr(torch, config.dtype)
        return dtype
    if not torch.cuda.is_available():
        return torch.float32
    return torch.float16 if before_ampere else torch.bfloat16


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """Multiply matrices with oneDNN on AMD's processors, whose AVX-512 torch would leave idle.

    The way to ask for it is to allow bfloat16, which oneDNN only takes with Intel's AMX.
    """
    if device.type != "cpu" or not _has_bf16_without_amx():
        yield
        return
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    usual = products.fp32_precision
    products.fp32_precision = "bf16"
    try:
        yield
    finally:
        products.fp32_precision = usual


def _has_bf16_without_amx() -> bool:
    return torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
