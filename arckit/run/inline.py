"""With `workers=0` the one worker runs in the calling process, where a debugger can follow it."""

import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from unittest.mock import patch

from arckit.run.messages import Beat, Job, Listener, Message
from arckit.run.reads import ReadLog
from arckit.run.watch import watching
from arckit.run.worker import Worker
from arckit.solver import Setup
from arckit.support.logs import LOG_FORMAT
from arckit.tasks.task import Task


class InlinePool:
    """The work is done while the supervisor waits for messages. Nothing is killed or restarted."""

    size = 1
    can_restart = False

    def __init__(
        self, shards: list[list[Task]], threads: int, log: Path, reads: ReadLog | None
    ) -> None:
        self._shards = deepcopy(shards)  # like the jobs, as a solver may change what it is given
        self._threads = threads
        self._log = log
        self._reads = reads
        self._folder = Path.cwd()
        self._cleanup = ExitStack()
        self._work: deque[Callable[[], None]] = deque()
        self._messages: deque[Message] = deque()

    def start(self, worker: int, setup: Setup) -> None:
        self._cleanup.enter_context(_logging_to(self._log))
        self._cleanup.enter_context(_using_threads(self._threads))
        for plugin in setup.config.plugins:
            self._cleanup.callback(plugin.accept_own_changes)
        watch = self._cleanup.enter_context(watching(self._reads))
        self._worker = Worker(setup, self._shards, self._receive, watch=watch)
        self._cleanup.callback(self._worker.close)
        self._work.append(self._worker.load)

    def assign(self, worker: int, job: Job) -> None:
        self._work.append(partial(self._worker.do, deepcopy(job)))

    def stop(self, worker: int) -> None:
        self._cleanup.close()

    def deliver(self, listener: Listener, until: float) -> None:
        self._listener = listener
        if self._work:
            with chdir(self._folder):  # the solver may change it, but only for itself
                self._work.popleft()()
                self._folder = Path.cwd()
        while self._messages:
            listener(0, self._messages.popleft())

    def _receive(self, message: Message) -> None:
        if isinstance(message, Beat):  # the progress bar shows it at once
            self._listener(0, message)
        else:
            self._messages.append(message)


class _PassOn(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logging.root.callHandlers(record)


@contextmanager
def _logging_to(log: Path) -> Iterator[None]:
    """Send arckit's whole log to the worker's file, and only its warnings on to the caller's."""
    logger = logging.getLogger("arckit")
    file = logging.FileHandler(log, encoding="utf-8")
    file.setFormatter(logging.Formatter(LOG_FORMAT))
    handlers = [*logger.handlers, file, _PassOn(logging.WARNING)]
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        with patch.multiple(logger, handlers=handlers, propagate=False):
            yield
    finally:
        logger.setLevel(level)
        file.close()


@contextmanager
def _using_threads(count: int) -> Iterator[None]:
    """Sums are rounded differently on another number of threads, so use that of one worker."""
    torch = sys.modules.get("torch")
    with patch.dict(os.environ, OMP_NUM_THREADS=str(count)), ExitStack() as restoring:
        if torch:
            restoring.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        yield
