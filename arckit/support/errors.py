"""A command fails in one of these ways, and says so in one line."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread


class InputError(ValueError):
    """The user has made a mistake. The message is one line with the file, place and cause."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class Refused(InputError):
    """A run has met a mistake with which no other task would fare better, such as a wrong key."""


class OtherJob(InputError):
    """The folder holds the work of another job."""


class NewerFormat(InputError):
    """A file is from a later release, and must not be taken for a damaged one and replaced."""


class RunError(RuntimeError):
    """A run, an installation or a push failed. Whatever had finished is saved."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class OutOfMemory(RunError):
    """The message says which setting to change."""


def printable(text: str) -> str:
    """File names and task ids are the user's text, and may hold line breaks or escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def one_line(error: BaseException) -> str:
    """Our own errors speak for themselves. Of any other, the type is half the message."""
    kind = "" if isinstance(error, InputError | RunError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a mistyped name, with the nearest one that exists."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    advice = f"; the nearest is {nearest[0]}" if nearest else ""
    return InputError(f"unknown {kind} {name}{advice}")


def warn(warnings: Iterable[str | None]) -> list[str]:
    """Show the warnings that are not None, and return them as they were shown."""
    shown = [printable(warning) for warning in warnings if warning]

    def show() -> None:
        for warning in shown:
            with suppress(ValueError):  # standard error is closed
                logging.getLogger("arckit").warning("Warning: %s", warning)

    thread = Thread(target=show, daemon=True)
    thread.start()
    thread.join(1)  # a stopped terminal must not stop the run
    return shown


@contextmanager
def if_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
            raise
        raise OutOfMemory(advice) from error


def is_out_of_memory(error: BaseException) -> bool:
    """Go by the name and the text, as torch has no one type for it and need not be imported."""
    signs = ("outofmemory", "out of memory", "can't allocate memory", "alloc_failed")
    text = f"{type(error).__name__} {error}".lower()
    return isinstance(error, MemoryError) or any(sign in text for sign in signs)


@contextmanager
def noting(faults: list[str] | None, place: str) -> Iterator[None]:
    """Add a fault of the input to `faults` and go on. Without such a list, raise it."""
    try:
        yield
    except (InputError, RecursionError) as error:
        fault = str(error) if isinstance(error, InputError) else f"{place}: nested too deeply"
        if faults is None:
            raise InputError(fault) from None
        faults.append(fault)
