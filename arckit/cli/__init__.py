"""This is the `arckit` command. `parser.py` has its options, and `commands.py` what it does."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper

from arckit.cli.parser import parse
from arckit.support.errors import InputError, RunError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    _stop_in_good_order()
    if isinstance(sys.stdout, TextIOWrapper):  # Its encoding may lack a letter of a task's id.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parse(sys.argv[1:] if argv is None else argv)
        options.command(options)
    except InputError as error:
        _complain(str(error))
        return 2
    except RunError as error:
        _complain(str(error))
        return 1
    except KeyboardInterrupt:
        _complain("interrupted; the same command resumes")
        return 130
    except BrokenPipeError:  # The reader has left, as in `arckit show | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _stop_in_good_order() -> None:
    """Treat each of this system's requests to stop like Ctrl-C."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        kind = getattr(signal, name, None)
        if kind and signal.getsignal(kind) != signal.SIG_IGN:  # nohup ignores a hang-up.
            signal.signal(kind, signal.default_int_handler)


def _complain(message: str) -> None:
    with suppress(OSError):  # After a hang-up there is no terminal.
        print(f"arckit: {message}", file=sys.stderr)
