"""Run a model's code in a child process. Nothing that the child says is trusted."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import Any

from arckit.chat import POLL_SECONDS
from arckit.config import ProgramsConfig
from arckit.support.errors import InputError, Refused, RunError
from arckit.tasks.task import Grid, parse_grid

_CHILD = Path(__file__).with_name("child.py")
_START_SECONDS = 60
_LONGEST_REPLY = 2**22  # bytes
_LONGEST_PRINTED = 8000  # characters, like the next
_LONGEST_ERROR = 400
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# A child that has died, or that says anything it likes, raises one of these.
_BROKEN_REPLY = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Execution:
    printed: str = ""
    error: str = ""
    outputs: Sequence[Grid | str] = ()  # for each grid an answer or what went wrong, if it was run


class Session(ExitStack):
    """Variables last from one call to the next, unless a call kills the process.

    A process starts when it is needed, and first runs `preamble`. Another thread can end a call
    early by setting `cancelled`.
    """

    def __init__(
        self, config: ProgramsConfig, preamble: str = "", cancelled: Event | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.preamble = preamble
        self._cancelled = cancelled or Event()
        self._process: Any = None

    def run(self, code: str, grids: Sequence[Grid] = ()) -> Execution:
        """Run the code, and apply to the grids any function that it submits."""
        if not self._process:
            try:
                self._start()
            except BaseException:
                self.close()  # no later call may use a process that was refused
                raise
        request = {"code": code, "grids": [grid.tolist() for grid in grids]}
        with suppress(*_BROKEN_REPLY):
            return _read_execution(self._exchange(request, self.config.seconds), len(grids))
        self.close()
        limits = f"{self.config.seconds:g} s or {self.config.memory_gib:g} GiB"
        return Execution(error=f"The process exited, or ran over {limits}. Its variables are gone.")

    def _start(self) -> None:
        self._launch()
        try:
            obstacle = self._exchange(None, _START_SECONDS)["obstacle"]
            may_run = not obstacle or self.config.unconfined
            if may_run and self.preamble:
                self._exchange({"code": self.preamble}, _START_SECONDS)
        except (OSError, ValueError):
            raise RunError("the sandbox does not start; raise programs.memory_gib") from None
        if not may_run:
            raise Refused(
                f"a model's code cannot be confined here: {obstacle}. It would run with your "
                "rights; to consent to that, set programs.unconfined=true"
            )

    def _launch(self) -> None:
        folder = TemporaryDirectory(prefix="arckit-", ignore_cleanup_errors=True)
        scratch = self.enter_context(folder)
        libraries = [path for path in sys.path if path.endswith("-packages")]
        memory = int(self.config.memory_gib * 2**30)
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-B", _CHILD, str(memory), *libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=scratch,
            env={"HOME": scratch, "TMPDIR": scratch, "PYTHONHASHSEED": "0", **_ONE_THREAD},
            start_new_session=True,
        )
        self.callback(self._end)

    def _exchange(self, request: Any, seconds: float) -> Any:
        """Send the request, if there is one, and return the child's next reply."""
        with self._killing_after(seconds):
            if request:
                self._process.stdin.write(f"{json.dumps(request)}\n".encode())
                self._process.stdin.flush()
            return json.loads(self._process.stdout.readline(_LONGEST_REPLY))

    @contextmanager
    def _killing_after(self, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        finished = Event()

        def watch() -> None:
            while not finished.wait(min(seconds, POLL_SECONDS)):
                if self._cancelled.is_set() or time.monotonic() >= deadline:
                    _kill(self._process)

        watcher = Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()

    def _end(self) -> None:
        with suppress(OSError), self._process as process:
            self._process = None
            _kill(process)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def _read_execution(reply: dict[str, Any], grid_count: int) -> Execution:
    outputs = tuple(map(_read_output, reply.get("outputs", ())))
    if outputs and len(outputs) != grid_count:
        raise ValueError("the outputs are not those of the grids")
    printed = str(reply["printed"])[:_LONGEST_PRINTED]
    error = str(reply.get("error", ""))[:_LONGEST_ERROR]
    return Execution(printed, error, outputs)


def _read_output(output: dict[str, Any]) -> Grid | str:
    if "error" in output:
        return str(output["error"])[:_LONGEST_ERROR]
    try:
        return parse_grid(output["value"], "the result")
    except InputError as error:
        return str(error)
