"""Running a model's code in a child process. Nothing that the child says is trusted."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from typing import Any

from arckit.config import ProgramsConfig
from arckit.support.errors import InputError, Refused, RunError
from arckit.tasks.task import Grid, parse_grid

_CHILD = Path(__file__).with_name("child.py")
_LONGEST_REPLY = 2**22  # bytes
_START_SECONDS = 60
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Execution:
    printed: str = ""
    error: str = ""
    outputs: Sequence[Grid | str] = ()  # for each grid an answer or what went wrong, if it was run


class Session(ExitStack):
    """Variables last from one call to the next, unless a call kills the process."""

    def __init__(self, config: ProgramsConfig, preamble: str = "") -> None:
        super().__init__()
        self.config, self.preamble = config, preamble
        self._process: Any = None

    def run(self, code: str, grids: Sequence[Grid] = ()) -> Execution:
        if not self._process:
            self._start()
        try:
            request = {"code": code, "grids": [grid.tolist() for grid in grids]}
            reply = self._exchange(request, self.config.seconds)
            outputs = tuple(map(_output, reply.get("outputs", ())))
            if len(outputs) in (0, len(grids)):
                return Execution(
                    str(reply["printed"])[:8000], str(reply.get("error", ""))[:400], outputs
                )
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        self.close()
        limits = f"{self.config.seconds:g} s or {self.config.memory_gib:g} GiB"
        return Execution(error=f"The process exited, or ran over {limits}. Its variables are gone.")

    def _start(self) -> None:
        scratch = self.enter_context(
            TemporaryDirectory(prefix="arckit-", ignore_cleanup_errors=True)
        )
        libraries = [path for path in sys.path if path.endswith("-packages")]
        memory = str(int(self.config.memory_gib * 2**30))
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-B", _CHILD, memory, *libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=scratch,
            env={"HOME": scratch, "TMPDIR": scratch, "PYTHONHASHSEED": "0", **_ONE_THREAD},
            start_new_session=True,
        )
        self.callback(self._end)
        try:
            obstacle = self._exchange(None, _START_SECONDS)["obstacle"]
            if self.preamble and (not obstacle or self.config.unconfined):
                self._exchange({"code": self.preamble}, _START_SECONDS)
        except (OSError, ValueError):
            raise RunError("the sandbox does not start; raise programs.memory_gib") from None
        if obstacle and not self.config.unconfined:
            raise Refused(
                f"a model's code cannot be confined here: {obstacle}. It would run with your "
                "rights; to consent to that, set programs.unconfined=true"
            )

    def _exchange(self, request: Any, seconds: float) -> Any:
        (timer := Timer(seconds, _kill, [self._process])).start()
        try:
            if request:
                self._process.stdin.write(f"{json.dumps(request)}\n".encode())
                self._process.stdin.flush()
            return json.loads(self._process.stdout.readline(_LONGEST_REPLY))
        finally:
            timer.cancel()

    def _end(self) -> None:
        with suppress(OSError), self._process as process:
            self._process = None
            _kill(process)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)


def _output(reply: dict[str, Any]) -> Grid | str:
    try:
        return (
            str(reply["error"])[:400]
            if "error" in reply
            else parse_grid(reply["value"], "the result")
        )
    except InputError as error:
        return str(error)
