"""The progress bar suits terminals, notebooks and log files. No work ever waits for it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Full, Queue
from threading import Thread

from tqdm import tqdm

_GONE = (AttributeError, OSError, ValueError)  # standard error is missing, broken or closed


def on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except _GONE:
        return False


class _Screen:
    """A thread writes to standard error, and drops text while Ctrl-S or a full pipe blocks it."""

    def __init__(self) -> None:
        self.encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
        self._waiting: Queue[str | None] = Queue(64)
        self._writer = Thread(target=self._drain, daemon=True)
        self._writer.start()

    def write(self, text: str | None) -> None:
        with suppress(Full, *_GONE):
            if text and sys.stderr is not sys.__stderr__:  # a notebook's, which never blocks
                sys.stderr.write(text)
                sys.stderr.flush()
            else:
                self._waiting.put_nowait(text)

    def flush(self) -> None:
        pass

    def fileno(self) -> int:
        return sys.stderr.fileno()

    def finish(self) -> None:
        self.write(None)
        self._writer.join(0.2)

    def _drain(self) -> None:
        for text in iter(self._waiting.get, None):
            # The stream's lock would block the exit, and `os.write` garbles a Windows console.
            with suppress(*_GONE), open(self.fileno(), "wb", buffering=0, closefd=False) as raw:
                raw.write(text.encode(self.encoding, "replace"))


@contextmanager
def progress_bar(
    title: str, total: int, unit: str, layout: str | None = None, hidden: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """Yield `show(done, note)`. A `total` of 0 is unknown."""
    start = time.time()
    screen = _Screen()
    bar = tqdm(
        file=screen,
        desc=title,
        total=total,
        unit=unit,
        dynamic_ncols=on_terminal(),
        bar_format=layout,
        miniters=0,
        smoothing=0.05,
        delay=0.1,
        disable=hidden,
    )

    def show(done: int, note: str) -> None:
        # Outside a terminal each refresh may become a line of a log, so they grow rarer with time.
        if not on_terminal():
            bar.mininterval = min(2 + (time.time() - start) / 30, 60)
        if not bar.n:  # what a resumed job did before must not count for the rate
            bar.initial = bar.n = bar.last_print_n = max(done - 1, 0)
        bar.set_postfix_str(note, refresh=False)
        bar.update(done - bar.n)

    try:
        yield show
    finally:
        bar.close()
        screen.finish()
