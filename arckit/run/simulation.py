"""Workers on a simulated clock, whose solvers only pretend to work, serve forecasts and tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from arckit.run.messages import Job, Listener, Message
from arckit.run.worker import Worker
from arckit.solver import Setup
from arckit.tasks.task import Task

# A message takes so many seconds. Else a clock that rounding has left just short of the deadline
# would stand still, while one job after another does nothing.
_LATENCY = 1e-6


@dataclass
class SimulatedTime:
    """A pretending solver works by adding to `now`."""

    now: float = 0

    def __call__(self) -> float:
        return self.now


class SimulatedPool:
    """Each job is done at once. The time is then put back, and its messages wait for their time."""

    can_restart = True

    def __init__(
        self, shards: list[list[Task]], time: SimulatedTime, make_solver: Callable[[Setup], Any]
    ) -> None:
        self.size = len(shards)
        self._shards = shards
        self._time = time
        self._make_solver = make_solver
        self._workers: dict[int, Worker] = {}
        self._messages: list[tuple[float, int, Message]] = []  # with their times and workers

    def start(self, worker: int, setup: Setup) -> None:
        self._workers[worker] = Worker(setup, self._shards, partial(self._post, worker), self._time)
        self._side_by_side(partial(self._workers[worker].load, self._make_solver))

    def assign(self, worker: int, job: Job) -> None:
        self._side_by_side(partial(self._workers[worker].do, job))

    def stop(self, worker: int) -> None:
        self._messages = [entry for entry in self._messages if entry[1] != worker]

    def deliver(self, listener: Listener, until: float) -> None:
        self._messages.sort(key=lambda entry: entry[0])
        if self._messages and self._messages[0][0] <= until:
            self._time.now, worker, message = self._messages.pop(0)
            listener(worker, message)
        else:
            self._time.now = until

    def _side_by_side(self, work: Callable[[], None]) -> None:
        began = self._time.now
        work()
        self._time.now = began

    def _post(self, worker: int, message: Message) -> None:
        self._messages.append((self._time.now + _LATENCY, worker, message))
