"""A worker builds the solver, and then does the jobs that it is given."""

import logging
import re
import sys
import time
from bdb import BdbQuit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from arckit.augmentations import View, with_extra
from arckit.candidates import Cost
from arckit.llm.hooks import check_hooks
from arckit.ranking import find_rule
from arckit.run import solvers
from arckit.run.measurements import Measurement
from arckit.run.messages import Beat, Began, Done, Failed, Job, Message, Ready
from arckit.solver import Setup
from arckit.support.errors import InputError, Refused, is_out_of_memory, one_line
from arckit.support.plugins import mistake
from arckit.tasks.task import Task

if TYPE_CHECKING:
    from arckit.run.watch import Watch

_BEAT_SECONDS = 0.25
_GPU_ERROR = re.compile(r"(?i)cuda|cublas|cudnn|nccl|triton|AcceleratorError|device-side")
_log = logging.getLogger("arckit.worker")


@dataclass(eq=False)
class Worker:
    setup: Setup
    shards: list[list[Task]]
    send: Callable[[Message], None]
    now: Callable[[], float] = time.time
    watch: "Watch | None" = None

    def __post_init__(self) -> None:
        self.solver: Any = None
        self._last_beat = 0.0

    def load(self, make_solver: Callable[[Setup], Any] | None = None) -> None:
        began = self.now()
        with self._reporting_failure():
            self._check_own_code()
            setup = replace(self.setup, on_progress=self._beat)
            self.solver = (make_solver or solvers.make_solver)(setup)
            info = self.solver.describe()
            _log.info("ready: %s", info)
            self._measurement = Measurement(info.get("backend"), self.now() - began)
            self._finish(Ready(info))

    def do(self, job: Job) -> None:
        _log.info("%s", f"task {job.task.id!r}" if job.task else f"shard {job.shard}")
        began = self.now()
        with self._reporting_failure():
            losses = self.solver.prepare(self.shards[job.shard], job.budget)
            result = None
            if job.task:
                if job.proposals:
                    self.setup.proposals[job.task.id] = job.proposals
                deadline = min(job.budget.deadline + self.now() - began, job.latest)
                self.send(Began(deadline))
                budget = replace(job.budget, deadline=deadline)
                result = self.solver.solve(job.task, budget, job.previous)
            # A solver may say how many tokens it has trained on, and in how many seconds.
            totals = self.solver.measure() if hasattr(self.solver, "measure") else {}
            self._measurement = self._measurement.after(result.cost if result else Cost(), **totals)
            self._finish(Done(result, losses, self.now() - began, self._measurement))

    def close(self) -> None:
        if hasattr(self.solver, "close"):
            self.solver.close()

    def _check_own_code(self) -> None:
        """A mistake shows now, and not after hours of training."""
        find_rule(self.setup.config.score.rule)
        for extra in self.setup.config.views.extra:
            with_extra(View(), extra, Task("", (), ()))
        self.setup.config.check_own_settings(by_loading=True)
        if self.setup.config.has_language_model_solver:
            check_hooks([task for shard in self.shards for task in shard], self.setup.config)

    def _finish(self, message: Message) -> None:
        if self.watch:
            self.watch.end_job()  # first, as the supervisor may answer with a kill
        self.send(message)

    def _beat(self, note: str, progress: float | None) -> None:
        """The work itself sends the beats, and no timer does, so that a hang stops them."""
        if self.now() >= self._last_beat + _BEAT_SECONDS:
            self._last_beat = self.now()
            self.send(Beat(note, progress))

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        if self.watch:
            self.watch.begin_job()
        try:
            yield
        except BdbQuit:  # the user has left the debugger
            raise
        except (Exception, SystemExit) as error:
            _log.info("failed", exc_info=True)  # the supervisor tells the user, in one line
            message = mistake(error, self.setup.config.plugins) or one_line(error)
            self._finish(_failure(error, message))


def _failure(error: BaseException, message: str) -> Failed:
    if isinstance(error, Refused):
        return Failed("refused", message)
    if isinstance(error, InputError):
        return Failed("bad input", message, is_sound=True)
    if isinstance(error, FloatingPointError):  # weights may have gone NaN
        return Failed("nan", message)
    if is_out_of_memory(error):
        return Failed("out of memory", message)
    is_sound = not _GPU_ERROR.search(one_line(error)) and _gpu_responds()
    return Failed("error", message, is_sound)


def _gpu_responds() -> bool:
    """After most errors on a GPU, every later call of the same process fails too."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
