"""Worker processes as the supervisor sees them: how many, on which devices, and their pipes."""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO

from arckit.answers.solver import Setup
from arckit.run.worker import Beat, Failed, Job, Message
from arckit.tasks.task import Task

_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}
# glibc would hand every large tensor back to the system and fault it in again on the next pass.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
# Threads that spin while they wait make a worker many times slower on a busy machine.
_YIELD_CORES = {"OMP_WAIT_POLICY": "PASSIVE"}
_MOST_ON_A_CPU = 8  # workers by default, as each holds its own torch and model


@dataclass(frozen=True)
class Node:
    """One of the processes that `torchrun` starts. Without it, the only one."""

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
    """One for each worker. By default each GPU has a worker, or else each `threads` cores."""
    gpus = _gpus()
    gpus = gpus[node.local_rank :: node.local_count] or gpus
    cores = _cores() // node.local_count
    allowed = min(cores, int(os.environ.get("OMP_NUM_THREADS") or cores))
    count = workers or len(gpus) or min(allowed // threads if threads else 1, _MOST_ON_A_CPU) or 1
    shared = {**_QUIET, **_KEEP_FREED_MEMORY, **_YIELD_CORES, **os.environ}
    shared["OMP_NUM_THREADS"] = str(max(min(cores // count, allowed), 1))
    return [
        shared | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(count)
    ]


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.replace(" ", "").split(",") if gpu not in ("", "-1")]
    try:
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.check_output(command, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Process:
    """Threads do the reading and writing, so a frozen worker never blocks the supervisor."""

    def __init__(
        self,
        start: tuple[Setup, Sequence[Sequence[Task]]],
        environment: dict[str, str],
        log: Path,
        inbox: "SimpleQueue[tuple[Process, Message]]",
    ) -> None:
        self.ready = False
        self.job: Job | None = None
        self.shard: int | None = None  # whose adapter it holds
        self.beat = Beat("loading", None)
        self.heard_at = self.job_at = time.monotonic()
        with _open_log(log) as file:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", "import arckit.run.worker as w; w.main()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                # Our own path: on Kaggle the library is not installed, only unpacked.
                env={**environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,  # Ctrl-C is for the supervisor to handle
            )
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._outbox.put(start)
        Thread(target=self._write, daemon=True).start()
        Thread(target=self._read, args=[inbox], daemon=True).start()

    @property
    def idle(self) -> bool:
        return self.ready and self.job is None

    def assign(self, job: Job) -> None:
        self.job, self.shard, self.beat = job, job.shard, Beat("starting", None)
        self.heard_at = self.job_at = time.monotonic()
        self._outbox.put(job)

    def kill(self) -> None:
        self._process.kill()
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):  # stuck in a driver; the clock comes first
            self._process.wait(timeout=5)

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while message := self._outbox.get():
                pickle.dump(message, pipe)
                pipe.flush()

    def _read(self, inbox: "SimpleQueue[tuple[Process, Message]]") -> None:
        assert self._process.stdout
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                inbox.put((self, pickle.load(pipe)))
        inbox.put((self, Failed("died", f"exit status {self._process.wait()}")))


def _open_log(path: Path) -> BinaryIO:
    try:
        return path.open("ab")
    except OSError:  # a full disk must not keep a worker from starting
        return Path(os.devnull).open("ab")
