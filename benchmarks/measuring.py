"""Measure the time and the memory that a piece of work takes."""

import ctypes
import gc
import platform
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from time import perf_counter

import psutil
import torch

MIB = 2**20
_SAMPLING_SECONDS = 0.002


def describe_hardware() -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
    return f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def seconds(work: Callable[..., object], *arguments: object) -> float:
    """Call `work`, and return how long it took until the GPU had finished too."""
    start = perf_counter()
    work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return perf_counter() - start


def peak_mib(work: Callable[[], object]) -> float:
    """Return how far `work` raises the GPU's allocation, or else the process's resident memory."""
    gc.collect()
    rise = _gpu_rise(work) if torch.cuda.is_available() else _resident_rise(work)
    return rise / MIB


def _gpu_rise(work: Callable[[], object]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def _resident_rise(work: Callable[[], object]) -> int:
    with suppress(OSError, AttributeError):  # What glibc kept from earlier work would hide ours.
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    samples = [process.memory_info().rss]
    done = Event()

    def watch() -> None:
        while not done.wait(_SAMPLING_SECONDS):
            samples.append(process.memory_info().rss)

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    samples.append(process.memory_info().rss)
    return int(max(samples) - samples[0])
