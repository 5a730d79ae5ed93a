"""The progress bar, for terminals, notebooks and log files."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm import tqdm


class _Forgiving:
    """Standard error. A closed pipe or a full disk behind it must not end the run."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


@contextmanager
def progress_bar(
    title: str, total: int, unit: str, layout: str | None = None, hidden: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, note)`. A `total` of 0 is unknown."""
    # Outside a terminal each refresh may become a line of a log, so they grow rarer with time.
    start = time.time()
    with tqdm(
        file=_Forgiving(),
        desc=title,
        total=total,
        unit=unit,
        miniters=0,
        smoothing=0.05,
        dynamic_ncols=sys.stderr.isatty(),
        delay=0.1,
        bar_format=layout,
        disable=hidden,
    ) as bar:

        def show(done: int, note: str) -> None:
            if not sys.stderr.isatty():
                bar.mininterval = min(2 + (time.time() - start) / 30, 60)
            bar.set_postfix_str(note, refresh=False)
            bar.update(done - bar.n)

        yield show
