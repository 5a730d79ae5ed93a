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
class Application:
    """This is what a submitted function made of some grids."""

    printed: str
    outputs: Sequence[Grid | str]  # for each grid an answer, or what went wrong


@dataclass(frozen=True)
class Execution:
    printed: str = ""
    error: str = ""
    program: str = ""  # if a function was submitted, all the code that has led to it
    on_lists: Application | None = None  # of that function


class Session(ExitStack):
    """Variables last from one call to the next, unless a call's own code kills the process.

    A process starts when it is needed, and first runs `preamble`. If a submitted function kills
    it, the next one runs the earlier calls again. Another thread can end a call early by setting
    `cancelled`.
    """

    def __init__(
        self, config: ProgramsConfig, preamble: str = "", cancelled: Event | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.preamble = preamble
        self._cancelled = cancelled or Event()
        self._process: Any = None
        self._cells: list[str] = []  # the code that has made the variables

    def run(self, code: str, grids: Sequence[Grid] = ()) -> Execution:
        """Run the code, and apply to the grids, as lists, any function that it submits."""
        try:
            reply = self._ask({"method": "run", "code": code})
            printed = _cut(reply["printed"], _LONGEST_PRINTED)
            error = _cut(reply["error"], _LONGEST_ERROR)
            has_submitted = reply["has_submitted"]
        except Refused:
            raise
        except _BROKEN_REPLY:
            self.close()
            self._cells.clear()
            return Execution(error=f"{self._death} Its variables are gone.")
        self._cells.append(code)
        if not has_submitted:
            return Execution(printed, error)
        return Execution(printed, error, "\n\n".join(self._cells), self.apply(grids))

    def apply(self, grids: Sequence[Grid], as_arrays: bool = False) -> Application:
        """Apply to the grids the function that the last call submitted."""
        rows = [grid.tolist() for grid in grids]
        with suppress(*_BROKEN_REPLY):
            reply = self._ask({"method": "apply", "grids": rows, "as_arrays": as_arrays})
            outputs = tuple(map(_read_output, reply["outputs"]))
            if len(outputs) == len(grids):
                return Application(_cut(reply["printed"], _LONGEST_PRINTED), outputs)
        self.close()
        return Application("", [self._death] * len(grids))

    @property
    def _death(self) -> str:
        limits = f"{self.config.seconds:g} s or {self.config.memory_gib:g} GiB"
        return f"The process exited, or ran over {limits}."

    def _ask(self, request: dict[str, Any]) -> Any:
        if not self._process:
            try:
                self._start()
            except BaseException:
                self.close()  # no later call may use a process that was refused
                raise
            for code in self._cells:
                self._exchange({"method": "run", "code": code}, self.config.seconds)
        return self._exchange(request, self.config.seconds)

    def _start(self) -> None:
        if sys.platform != "linux":
            self._need_consent("this is not Linux")
        self._launch()
        try:
            obstacle = self._exchange(None, _START_SECONDS)["obstacle"]
            if obstacle:
                self._need_consent(obstacle)
            if self.preamble:
                self._exchange({"method": "run", "code": self.preamble}, _START_SECONDS)
        except (OSError, json.JSONDecodeError):
            raise RunError("the sandbox does not start; raise programs.memory_gib") from None

    def _need_consent(self, obstacle: str) -> None:
        if not self.config.unconfined:
            raise Refused(
                f"a model's code cannot be confined here: {obstacle}. It would run with your "
                "rights; to consent to that, set programs.unconfined=true"
            )

    def _launch(self) -> None:
        folder = TemporaryDirectory(prefix="arckit-", ignore_cleanup_errors=True)
        scratch = self.enter_context(folder)
        libraries = [path for path in sys.path if path.endswith("-packages")]
        memory = int(self.config.memory_gib * 2**30)
        environment = {"HOME": scratch, "TMPDIR": scratch, "PYTHONHASHSEED": "0", **_ONE_THREAD}
        if "SYSTEMROOT" in os.environ:  # Python on Windows needs it
            environment["SYSTEMROOT"] = os.environ["SYSTEMROOT"]
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-B", _CHILD, str(memory), *libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=scratch,
            env=environment,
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
        try:
            os.killpg(process.pid, signal.SIGKILL)
        except AttributeError:  # Windows has neither, and there this cannot be ignored
            process.terminate()


def _cut(said: object, length: int) -> str:
    """Return text that can be sent on, which half of a surrogate pair cannot."""
    return str(said)[:length].encode(errors="replace").decode()


def _read_output(output: dict[str, Any]) -> Grid | str:
    if "error" in output:
        return _cut(output["error"], _LONGEST_ERROR)
    try:
        return parse_grid(output["value"], "the result")
    except InputError as error:
        return str(error)
