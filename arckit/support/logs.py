"""A child process writes its log through a pipe, so that it can never fill the disk."""

from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from threading import Thread
from typing import IO, cast

LOG_FORMAT = "%(asctime)s %(message)s"
_LARGEST = 8 * 2**20  # bytes in a log; one older part is kept beside it


def copy_to_log(pipe: IO[bytes], log: Path) -> Thread:
    """Append all that comes through `pipe` to `log`, in a thread that ends when the pipe does."""

    def copy() -> None:
        with pipe:
            while text := cast(BufferedIOBase, pipe).read1(2**16):
                with suppress(OSError):  # a full disk must not block the writer
                    _append(text, log)

    with suppress(OSError):  # a process that ends before it says anything has a log too
        log.touch()
    thread = Thread(target=copy, daemon=True)
    thread.start()
    return thread


def _append(text: bytes, log: Path) -> None:
    if log.exists() and log.stat().st_size >= _LARGEST:
        log.replace(log.with_name(f"{log.stem}.older.log"))
    with log.open("ab") as file:
        file.write(text)
