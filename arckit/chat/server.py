"""A chat server that the run starts on loopback, keeps alive and ends."""

import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from threading import Event, Thread
from urllib.parse import urlsplit

from arckit.config import PromptingConfig
from arckit.support.errors import RunError

# The server and all its children end when our pipe closes, even if we were killed.
_TETHERED = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'
_POLL = 0.5  # seconds


class Server:
    def __init__(self, model: str, config: PromptingConfig, log: Path) -> None:
        self.config, self.log, self.stopping = config, log, Event()
        self.endpoint = config.endpoint or f"http://127.0.0.1:{_free_port()}/v1"
        self._address = urlsplit(self.endpoint)
        # Filled in after the split, so that a model's name stays one argument.
        words = (x.replace("{port}", str(self._address.port)) for x in shlex.split(config.server))
        self._command = [word.replace("{model}", model) for word in words]

    def start(self, deadline: float) -> None:
        """Returns once it answers. Its output goes to a file, which unlike a pipe never fills."""
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", _TETHERED, "sh", *self._command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"PATH": search_path()},
                start_new_session=True,
            )
        deadline = min(deadline, time.time() + self.config.server_seconds)
        while not self._answers() and not self.stopping.wait(_POLL):
            if (status := self._process.poll()) is not None:
                last = self.log.read_text(errors="replace").strip().rpartition("\n")[2][-200:]
                raise RunError(
                    f"prompting.server: ended with status {status} ({last}); see {self.log}"
                )
            if time.time() > deadline:
                advice = "raise prompting.server_seconds or the time limit"
                raise RunError(f"prompting.server: no answer at {self.endpoint} in time; {advice}")

    def keep_alive(self, deadline: float) -> None:
        heard_at = time.monotonic()
        while not self.stopping.wait(4 * _POLL):
            heard_at = time.monotonic() if self._answers() else heard_at
            is_hung = time.monotonic() > heard_at + self.config.timeout_seconds
            if is_hung or self._process.poll() is not None:
                self.end()
                with suppress(RunError, OSError):  # the next turn tries again
                    self.start(deadline)
                heard_at = time.monotonic()

    def end(self) -> None:
        """Also if it never began."""
        with suppress(AttributeError, OSError, subprocess.TimeoutExpired):
            assert self._process.stdin
            self._process.stdin.close()
            self._process.wait(timeout=10)

    def _answers(self) -> bool:
        try:
            with closing(HTTPConnection(self._address.netloc, timeout=3)) as connection:
                connection.request("GET", f"{self._address.path.rstrip('/')}/models")
                return connection.getresponse().status != 503  # which says that it is loading
        except (OSError, HTTPException):
            return False


@contextmanager
def running(model: str, config: PromptingConfig, log: Path, deadline: float) -> Iterator[str]:
    """Yields the endpoint."""
    server = Server(model, config, log)
    keeper = Thread(target=server.keep_alive, args=[deadline], daemon=True)
    try:
        server.start(deadline)
        keeper.start()
        yield server.endpoint
    finally:
        server.stopping.set()
        if keeper.is_alive():
            keeper.join()
        server.end()


def search_path() -> str:
    """With our own environment's programs, even if it has not been activated."""
    return os.pathsep.join([os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)])


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
