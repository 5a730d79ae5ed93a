"""An alarm interrupts the user's code at its deadline, which spares killing the worker."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class OutOfTime(BaseException):
    """No `except Exception` in the user's code catches this."""


@contextmanager
def alarm(deadline: float) -> Iterator[None]:
    """Raise `OutOfTime` in the block at the deadline. Only the main thread can be interrupted."""
    with ExitStack() as cleanup:
        if math.isfinite(deadline) and threading.current_thread() is threading.main_thread():
            set_alarm = _set_system_timer if hasattr(signal, "setitimer") else _set_thread_timer
            set_alarm(max(deadline - time.time(), 0.001), cleanup)
        yield


def _set_system_timer(seconds: float, cleanup: ExitStack) -> None:
    """This also interrupts a system call, or a regular expression that holds the GIL."""

    def ring(*_: object) -> None:
        raise OutOfTime

    usual_handler = signal.signal(signal.SIGALRM, ring)
    cleanup.callback(signal.signal, signal.SIGALRM, usual_handler)
    cleanup.callback(signal.setitimer, signal.ITIMER_REAL, 0)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _set_thread_timer(seconds: float, cleanup: ExitStack) -> None:
    """On Windows only the signal of Ctrl-C ends a sleep, so the alarm shares it with the user."""
    is_due = threading.Event()

    def send() -> None:
        is_due.set()
        signal.raise_signal(signal.SIGINT)

    def ring(*_: object) -> None:
        raise OutOfTime if is_due.is_set() else KeyboardInterrupt

    usual_handler = signal.signal(signal.SIGINT, ring)
    cleanup.callback(signal.signal, signal.SIGINT, usual_handler)
    timer = threading.Timer(seconds, send)
    cleanup.callback(timer.join)
    cleanup.callback(timer.cancel)
    timer.start()
