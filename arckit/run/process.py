"""The supervisor's handle on one worker process."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO

from arckit.run.messages import Beat, Failed, Job, Message, Setup


class Process:
    """Threads do the reading and writing, so a frozen worker never blocks the supervisor."""

    def __init__(
        self,
        setup: Setup,
        environment: dict[str, str],
        log: Path,
        inbox: "SimpleQueue[tuple[Process, Message]]",
    ) -> None:
        self.ready = False
        self.job: Job | None = None
        self.share: int | None = None  # whose adapter it holds
        self.beat = Beat("loading", None)
        self.heard_at = self.job_at = time.monotonic()
        with _open_log(log) as file:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "arckit.run.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                # Our own path: on Kaggle the library is not installed, only unpacked.
                env={**environment, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                process_group=0,  # Ctrl-C is for the supervisor to handle
            )
        self._outbox: SimpleQueue[Setup | Job | None] = SimpleQueue()
        self._outbox.put(setup)
        Thread(target=self._write, daemon=True).start()
        Thread(target=self._read, args=[inbox], daemon=True).start()

    @property
    def idle(self) -> bool:
        return self.ready and self.job is None

    def assign(self, job: Job) -> None:
        self.job, self.share, self.beat = job, job.share, Beat("starting", None)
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
