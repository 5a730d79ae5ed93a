"""Measuring time and memory."""

import ctypes
import gc
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread

import psutil
import torch


def describe_hardware() -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
    return f"{device}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_mib(work: Callable[[], object]) -> float:
    """How far `work` raises the GPU's allocation, or else the process's resident memory."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20

    with suppress(OSError, AttributeError):  # what glibc kept from earlier work would hide ours
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    (watcher := Thread(target=watch, daemon=True)).start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return (max(peak, process.memory_info().rss) - before) / 2**20
