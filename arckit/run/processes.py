"""Each worker has a process of its own, which talks to the supervisor over private pipes."""

import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from io import TextIOWrapper
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, cast

import psutil

from arckit.run.messages import Beat, Began, Failed, Job, Listener, Message
from arckit.run.reads import ReadLog
from arckit.run.worker import Worker
from arckit.solver import Setup
from arckit.support.libraries import usual_path
from arckit.support.logs import LOG_FORMAT, copy_to_log
from arckit.tasks.task import Task

_TICK = 0.1  # seconds that the supervisor waits for a message at a time
_FEW_COLLECTIONS = 100_000  # objects between two; frequent ones slow the import of torch
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows, nothing can catch SIGTERM


class ProcessPool:
    """This is the supervisor's side. A worker that is silent for too long is reported as hung."""

    can_restart = True

    def __init__(
        self,
        shards: list[list[Task]],
        environments: list[dict[str, str]],
        log_of: Callable[[int], Path],
        reads: ReadLog | None,
    ) -> None:
        self.size = len(environments)
        self._shards = shards
        self._environments = environments
        self._log_of = log_of
        self._reads = reads
        self._processes: dict[int, Process] = {}
        self._inbox: SimpleQueue[tuple[int, Process, Message]] = SimpleQueue()

    def start(self, worker: int, setup: Setup) -> None:
        def on_message(process: Process, message: Message) -> None:
            self._inbox.put((worker, process, message))

        self._patience = setup.config.run.hang_seconds
        process = Process(self._environments[worker], self._log_of(worker), on_message)
        process.send((setup, self._shards, self._reads, process.marker))
        self._processes[worker] = process

    def assign(self, worker: int, job: Job) -> None:
        self._processes[worker].send(job)

    def stop(self, worker: int) -> None:
        if worker in self._processes:
            self._processes.pop(worker).kill()

    def deliver(self, listener: Listener, until: float) -> None:
        timeout = min(max(until - time.time(), 0), _TICK)
        with suppress(Empty):
            while True:
                worker, process, message = self._inbox.get(timeout=timeout)
                timeout = 0
                if self._processes.get(worker) is process:  # else it has been replaced
                    listener(worker, message)
        for worker, process in list(self._processes.items()):
            if process.silent_seconds > self._patience:
                listener(worker, Failed("hung", f"silent for {self._patience:g} s"))


class Process:
    """Threads do the reading and writing, so a frozen worker never blocks the supervisor."""

    def __init__(
        self,
        environment: dict[str, str],
        log: Path,
        on_message: Callable[["Process", Message], None],
    ) -> None:
        self.marker = f"ARCKIT_WORKER_{uuid.uuid4().hex.upper()}"  # all that it starts inherit this
        self._process = subprocess.Popen(
            python_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment | python_path() | {self.marker: "1"},
            **_in_own_group(),  # Ctrl-C is for the supervisor to handle
        )
        self._on_message = on_message
        self._heard_at: float | None = time.monotonic()  # None while it waits for a job
        self._outbox: SimpleQueue[object] = SimpleQueue()
        assert self._process.stderr
        self._logger = copy_to_log(self._process.stderr, log)
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()
        Thread(target=self._write, daemon=True).start()
        Thread(target=self._await_death, daemon=True).start()

    @property
    def silent_seconds(self) -> float:
        heard_at = self._heard_at
        return 0 if heard_at is None else time.monotonic() - heard_at

    def send(self, message: object) -> None:
        self._heard_at = time.monotonic()
        self._outbox.put(message)

    def kill(self) -> None:
        kill_family(self._process.pid, self.marker)
        with suppress(OSError):  # it may have no group, and have dropped its marker
            self._process.send_signal(_KILL)
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):  # it is stuck in a driver; the clock comes first
            self._process.wait(timeout=5)
        self._logger.join(1)

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            for message in iter(self._outbox.get, None):
                pickle.dump(message, pipe)
                pipe.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with suppress(EOFError, OSError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                message = pickle.load(pipe)
                if not isinstance(message, Began | Beat):
                    self._heard_at = None
                elif self._heard_at is not None:
                    self._heard_at = time.monotonic()
                self._on_message(self, message)

    def _await_death(self) -> None:
        """The pipe may stay open, as a forked child holds it too."""
        status = self._process.wait()
        self._reader.join(1)
        self._on_message(self, Failed("died", f"exit status {status}"))


def python_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-u", "-c", f"import {module} as p; p.main()"]


def python_path() -> dict[str, str]:
    """A process gets our own path, because in a kernel arckit is unpacked and not installed."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, usual_path()))}


def _in_own_group() -> dict[str, Any]:
    if hasattr(os, "killpg"):
        return {"process_group": 0}
    return {"creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}


def kill_family(worker: int, marker: str) -> None:
    """Kill a worker and all that it has started, even what has left its group or its parent."""
    family = set()
    for pid in psutil.pids():  # `process_iter` would share its objects between threads
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if marker in process.environ():
                family.add(process)
                family.update(process.children(recursive=True))
    for process in family - {psutil.Process()}:
        with suppress(psutil.Error):
            process.send_signal(_KILL)
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(worker, _KILL)


class Connection:
    """This is the worker's side, out of reach of whatever libraries print or read."""

    def __init__(self) -> None:
        self._incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        for stream in (sys.stdout, sys.stderr):  # the log takes whatever the user's code prints
            cast(TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
        self._sending = Lock()
        self.jobs: SimpleQueue[Job] = SimpleQueue()

    def receive(self) -> Any:
        return pickle.load(self._incoming)

    def send(self, message: Message) -> None:
        data = pickle.dumps(message)
        with self._sending:
            self._outgoing.write(data)
            self._outgoing.flush()

    def listen(self, marker: str) -> None:
        try:
            while True:
                self.jobs.put(self.receive())
        finally:  # the supervisor is gone, so leave no process behind
            kill_family(os.getpid(), marker)
            os._exit(1)


def _watching(reads: ReadLog | None) -> AbstractContextManager[Any]:
    if reads is None:  # the run has no code of the user's
        return nullcontext()
    from arckit.run.watch import watching

    return watching(reads)


def main() -> None:
    connection = Connection()
    logging.basicConfig(format=LOG_FORMAT, stream=sys.stderr)
    logging.getLogger("arckit").setLevel(logging.INFO)
    setup, shards, reads, marker = connection.receive()
    Thread(target=connection.listen, args=[marker], daemon=True).start()
    with _watching(reads) as watch:
        worker = Worker(setup, shards, connection.send, watch=watch)
        usual = gc.get_threshold()
        gc.set_threshold(_FEW_COLLECTIONS)
        worker.load()
        gc.set_threshold(*usual)
        while True:
            worker.do(connection.jobs.get())
