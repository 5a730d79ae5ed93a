"""A worker process: it loads the solver, then does jobs until one fails or it is killed."""

import logging
import os
import pickle
import sys
import threading
import time
from queue import SimpleQueue
from typing import Any

from arckit.errors import InputError, Refused, RunError, is_out_of_memory
from arckit.run import solvers
from arckit.run.messages import Beat, Cause, Done, Failed, Job, Message, Ready, Setup

_BEAT_SECONDS = 0.25
_log = logging.getLogger("arckit.worker")


class Line:
    """The pipes to the supervisor, moved out of reach of whatever libraries print or read."""

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self._last_beat = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: Message) -> None:
        pickle.dump(message, self._out)
        self._out.flush()

    def pulse(self, note: str, share: float | None) -> None:
        # Sent by the work itself, not by a timer, so that a hang stops the beats.
        if time.time() >= self._last_beat + _BEAT_SECONDS:
            self._last_beat = time.time()
            self.send(Beat(note, share))

    def _listen(self) -> None:
        try:
            while True:
                self.inbox.put(pickle.load(self._in))
        finally:
            os._exit(0)  # the supervisor is gone: leave no process behind


def work(line: Line) -> None:
    setup: Setup = line.inbox.get()
    solver = solvers.make_solver(setup, line.pulse)
    _log.info("ready: %s", solver.describe())
    line.send(Ready(solver.describe()))
    while True:
        job: Job = line.inbox.get()
        _log.info("%s", f"task {job.task.id!r}" if job.task else f"share {job.share}")
        start = time.perf_counter()
        losses = solver.prepare(setup.shares[job.share], job.budget)
        result = solver.solve(job.task, job.budget, job.previous) if job.task else None
        line.send(Done(result, losses, time.perf_counter() - start))


def _cause(error: Exception) -> Cause:
    if isinstance(error, InputError):
        return "refused" if isinstance(error, Refused) else "bad input"
    if isinstance(error, FloatingPointError):
        return "nan"
    return "out of memory" if is_out_of_memory(error) else "error"


def main() -> None:
    line = Line()
    logging.basicConfig(format="%(asctime)s %(message)s", stream=sys.stderr)
    logging.getLogger("arckit").setLevel(logging.INFO)
    try:
        work(line)
    except Exception as error:
        # The supervisor starts a new process: after a CUDA error this one cannot be trusted.
        _log.exception("failed")
        prefix = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
        line.send(Failed(_cause(error), prefix + " ".join(str(error).split())))


if __name__ == "__main__":
    main()
