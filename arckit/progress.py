"""The progress bar, for terminals, notebooks and log files."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(
    title: str, total: int, unit: str, layout: str | None = None
) -> Iterator[Callable[[int, str], None]]:
    """Yields `show(done, note)`."""
    # Outside a terminal each refresh may become a line of a log, so they grow rarer with time.
    start = time.time()
    with tqdm(
        desc=title, total=total, unit=unit, miniters=0, smoothing=0.05, delay=0.1, bar_format=layout
    ) as bar:

        def show(done: int, note: str) -> None:
            if not sys.stderr.isatty():
                bar.mininterval = min(2 + (time.time() - start) / 30, 60)
            bar.set_postfix_str(note, refresh=False)
            bar.update(done - bar.n)

        yield show
