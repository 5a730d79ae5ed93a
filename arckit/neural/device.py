"""Where to compute, and in what precision."""

import torch

from arckit.config import ModelConfig
from arckit.errors import InputError


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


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


def loss_scaler(device: torch.device, dtype: torch.dtype, scale: float) -> torch.GradScaler:
    return torch.GradScaler(device.type, scale, enabled=dtype == torch.float16)
