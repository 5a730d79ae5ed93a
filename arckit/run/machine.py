"""A machine's GPUs and cores are shared out among its workers."""

import os
import subprocess
from dataclasses import dataclass

_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}
# Threads that spin while they wait make a worker many times slower on a busy machine.
_YIELD_CORES = {"OMP_WAIT_POLICY": "PASSIVE"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
_MOST_ON_A_CPU = 8  # workers by default, as each holds its own torch and model


@dataclass(frozen=True)
class Node:
    """This is one of the processes that `torchrun` starts, or without it the only one."""

    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @classmethod
    def current(cls) -> "Node":
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        if not all(name in os.environ for name in names):
            return cls()
        return cls(*(int(os.environ[name]) for name in names))


def worker_environments(workers: int | None, node: Node, threads: int = 0) -> list[dict[str, str]]:
    """Return one for each worker. By default each GPU has one, or else each `threads` cores."""
    all_gpus = _gpus()
    gpus = all_gpus[node.local_rank :: node.local_count] or all_gpus
    cores = _cores() // node.local_count
    allowed_cores = min(cores, int(os.environ.get("OMP_NUM_THREADS") or cores))
    if workers is None:
        on_a_cpu = min(allowed_cores // threads, _MOST_ON_A_CPU) if threads else 1
        workers = len(gpus) or on_a_cpu
    count = max(workers, 1)

    cores_each = min(cores // count, allowed_cores)
    if threads and not gpus:  # more would only slow a small model down
        cores_each = min(cores_each, threads)

    shared = {**_QUIET, **_YIELD_CORES, **os.environ}
    shared["OMP_NUM_THREADS"] = str(max(cores_each, 1))
    if not gpus:
        return [shared] * count
    return [shared | {"CUDA_VISIBLE_DEVICES": gpus[n % len(gpus)]} for n in range(count)]


def background_environments(workers: int | None) -> list[dict[str, str]]:
    """Each has one core and no GPU. By default they take the cores that no GPU's worker needs."""
    gpus = len(_gpus())
    count = workers or (min(_cores() - gpus, _MOST_ON_A_CPU) if gpus else 1)
    return [{**_QUIET, **os.environ, **NO_GPU, "OMP_NUM_THREADS": "1"}] * max(count, 1)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return [gpu for gpu in visible.replace(" ", "").split(",") if gpu not in ("", "-1")]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(command, encoding="utf-8", timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []
