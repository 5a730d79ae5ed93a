"""A stage's functions for training and search are tried before any stage has spent its hours."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from arckit.config import Config
from arckit.llm.hooks import check_hooks
from arckit.run.processes import python_command, python_path
from arckit.support.errors import InputError
from arckit.support.imports import fresh_imports
from arckit.tasks.task import Task

_PATIENCE = 60  # seconds; a slow or crashing function is left to its stage
_REFUSED = 65  # an exit status that neither Python nor argparse uses


def try_hooks(tasks: Sequence[Task], config: Config, is_inline: bool) -> None:
    """Raise an `InputError` if they fail on every task. They run where the stage's would."""
    if not (config.train.tasks or config.train.weights or config.search.constraint):
        return
    job = pickle.dumps(([task.without_answers() for task in tasks], config))
    if is_inline:
        with fresh_imports():
            check_hooks(*pickle.loads(job))  # on a copy, so that the stage loads them anew
        return
    with suppress(subprocess.TimeoutExpired):
        done = subprocess.run(
            python_command(__name__),
            input=job,
            capture_output=True,
            env=os.environ | python_path(),
            timeout=_PATIENCE,
        )
        if done.returncode == _REFUSED:
            raise InputError(done.stderr.splitlines()[-1].decode(errors="replace"))


def main() -> None:
    try:
        check_hooks(*pickle.load(sys.stdin.buffer))
    except InputError as error:
        os.write(sys.stderr.fileno(), f"\n{error}".encode())
        os._exit(_REFUSED)
