"""The ways in which a command fails."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread


class InputError(ValueError):
    """A mistake in what the user gave us. The message is one line: file, place, cause."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Refused(InputError):
    """Found in the middle of a run, and no other task would fare better: a wrong key, say."""


class OtherJob(InputError):
    """The folder holds the work of another job."""


class NewerFormat(InputError):
    """A file from a later release, which must not be taken for a damaged one and replaced."""


class RunError(RuntimeError):
    """A run, an installation or a push failed. Whatever had finished is saved."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def printable(text: str) -> str:
    """File names and task ids are the user's text, and may hold line breaks or escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def one_line(error: BaseException) -> str:
    """Our own errors speak for themselves; of any other, the type is half the message."""
    kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


def warn(warnings: Iterable[str | None]) -> list[str]:
    """Show those that there are, and return them as shown."""
    shown = [printable(warning) for warning in warnings if warning]

    def show() -> None:
        for warning in shown:
            with suppress(ValueError):  # standard error is closed
                logging.getLogger("arckit").warning("Warning: %s", warning)

    (thread := Thread(target=show, daemon=True)).start()
    thread.join(1)  # a stopped terminal must not stop the run
    return shown


class OutOfMemory(RunError):
    """The message says which setting to change."""


@contextmanager
def if_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
            raise
        raise OutOfMemory(advice) from error


def is_out_of_memory(error: BaseException) -> bool:
    """By name and text, because torch has no one type for it and need not be imported here."""
    signs = ("outofmemory", "out of memory", "can't allocate memory", "alloc_failed")
    text = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(sign in text for sign in signs)
