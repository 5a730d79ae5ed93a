"""Start a chat server on loopback, keep it alive, and end it with the run."""

import os
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from threading import Event, Thread
from urllib.parse import urlsplit

from arckit.chat.identity import find_path, mark_as_output, names_in_command, search_path
from arckit.config import PromptingConfig
from arckit.support.errors import RunError
from arckit.support.logs import copy_to_log

# The server and all its children end when our pipe closes, even if we were killed.
_TETHERED = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'
_START_POLL_SECONDS = 0.2
_HEALTH_POLL_SECONDS = 2
_END_SECONDS = 5  # we wait this long for the process, and as long for the last of its output


@contextmanager
def running(model: str, config: PromptingConfig, log: Path, deadline: float) -> Iterator[str]:
    """Run the command in `prompting.server`, and yield its endpoint once it answers."""
    server = ChatServer(model, config, log)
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


class ChatServer:
    def __init__(self, model: str, config: PromptingConfig, log: Path) -> None:
        self.config = config
        self.log = log
        self.stopping = Event()
        self.endpoint = config.endpoint or f"http://127.0.0.1:{_free_port()}/v1"
        self._address = urlsplit(self.endpoint)
        # The blanks are filled in after the split, so that a model's name stays one argument.
        self._command = [
            word.replace("{port}", str(self._address.port)).replace("{model}", model)
            for word in shlex.split(config.server)
        ]
        self._absent = [name for name in names_in_command(model, config) if not find_path(name)]
        self._cleanup = ExitStack()

    def start(self, deadline: float) -> None:
        """Launch the server, and return once it answers."""
        self._launch()
        deadline = min(deadline, time.time() + self.config.server_seconds)
        while not self._answers() and not self.stopping.wait(_START_POLL_SECONDS):
            status = self._process.poll()
            if status is not None:
                self.end()
                cause = f"ended with status {status} ({self._last_words()})"
                raise RunError(f"prompting.server: {cause}; see {self.log}")
            if time.time() > deadline:
                advice = "raise prompting.server_seconds or the time limit"
                raise RunError(f"prompting.server: no answer at {self.endpoint} in time; {advice}")
        self._mark_outputs()

    def keep_alive(self, deadline: float) -> None:
        """Start the server again whenever it has ended or hangs, until `stopping` is set."""
        heard_at = time.monotonic()
        while not self.stopping.wait(_HEALTH_POLL_SECONDS):
            if self._answers():
                heard_at = time.monotonic()
            is_hung = time.monotonic() > heard_at + self.config.timeout_seconds
            if is_hung or self._process.poll() is not None:
                self.end()
                with suppress(RunError, OSError):  # we will try again
                    self.start(deadline)
                heard_at = time.monotonic()

    def end(self) -> None:
        """End the process, if there is one."""
        with suppress(OSError, subprocess.TimeoutExpired):
            self._cleanup.close()
        self._mark_outputs()

    def _launch(self) -> None:
        self.log.touch()
        self._process = subprocess.Popen(
            ["sh", "-c", _TETHERED, "sh", *self._command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PATH": search_path()},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        copier = copy_to_log(self._process.stdout, self.log)
        # These run from the last to the first.
        self._cleanup.callback(copier.join, _END_SECONDS)
        self._cleanup.callback(self._process.wait, _END_SECONDS)
        self._cleanup.callback(self._process.stdin.close)

    def _mark_outputs(self) -> None:
        """A path in the command that has only now come to exist is an output, such as a log."""
        for name in self._absent:
            path = find_path(name)
            if path:
                mark_as_output(path)

    def _answers(self) -> bool:
        try:
            with closing(HTTPConnection(self._address.netloc, timeout=3)) as connection:
                connection.request("GET", f"{self._address.path.rstrip('/')}/models")
                return connection.getresponse().status != 503  # which says that it is loading
        except (OSError, HTTPException):
            return False

    def _last_words(self) -> str:
        output = self.log.read_text("utf-8", errors="replace").strip()
        return output.rpartition("\n")[2][-200:]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
