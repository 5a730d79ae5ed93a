"""A background stage has a supervisor of its own, in a thread beside that of the other stages."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Event, Thread

_TICK = 0.05  # seconds; in between, Ctrl-C gets through on any system


class Stopped(BaseException):
    """The run has been interrupted, so its background stages end too."""


class Background:
    """Each piece of work is given a function to call at every tick, which may raise `Stopped`."""

    def __init__(self, work: Mapping[int, Callable[[Callable[[], None]], None]]) -> None:
        self._stopping = Event()
        self._ended = {stage: Event() for stage in work}
        self._threads = [Thread(target=self._do, args=each, daemon=True) for each in work.items()]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work beside the block, and then until all is done. If the block raises, stop at once."""
        for thread in self._threads:
            thread.start()
        try:
            yield
            for stage in self._ended:
                self.wait_for(stage)
        finally:
            self._stopping.set()
            for thread in self._threads:
                thread.join()

    def wait_for(self, stage: int, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Wait until the stage has ended, or has got far enough."""
        while not is_enough() and not self._ended[stage].wait(_TICK):
            pass

    def _do(self, stage: int, work: Callable[[Callable[[], None]], None]) -> None:
        try:
            with suppress(Stopped):
                work(self._check)
        finally:
            self._ended[stage].set()

    def _check(self) -> None:
        if self._stopping.is_set():
            raise Stopped
