"""A worker listens to what the user's code opens, which Python reports to an audit hook.

Each new file goes into the run's log of reads at once, so that the record survives a kill.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

import safetensors

from arckit.run.reads import Kind, ReadLog, absolute, content_of, names_in
from arckit.support.files import files_in
from arckit.support.imports import fresh_imports, is_library

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/bin", "/usr/bin", "/usr/lib", "/usr/share")
# These modules look at files for Python's own purposes, such as a traceback.
_LIST_FOR_PYTHON = ("importlib", "_frozen_importlib", "pkg_resources", "pkgutil")
_READ_FOR_PYTHON = ("tokenize", "linecache", "zipimport")
_FILE_TIME_LAG = 0.02  # seconds by which the times of files may lie behind the clock
_TOP = (Path(os.sep), Path.home())  # these hold much that is not the user's project
_MAKE_SECOND = ("os.rename", "os.link", "os.symlink")
_EVENTS = frozenset(
    ("open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rmdir", *_MAKE_SECOND)
) | {"ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system", "arckit.load_model"}
_watches: list["Watch"] = []


class Watch:
    """This turns audit events into lines of the log. Without a log it does nothing."""

    def __init__(self, log: ReadLog | None) -> None:
        self._log = log
        self._known = set(log.lines() if log else ())
        self._unsaved: list[str] = []
        self._states: dict[Path, object] = {}  # of the files, when they were last hashed
        self._written: set[Path] = set()
        self._handed_over: dict[Path, object] = {}  # to a program or database, which may write them
        self._thread = threading.local()
        self._started = time.time()
        self._job_began = self._started

    def begin_job(self) -> None:
        self._job_began = max(time.time() - _FILE_TIME_LAG, self._started)

    def end_job(self) -> None:
        with self._unheard():
            for given, state in self._handed_over.items():
                if _state(given) != state:
                    self._note("written", given)
            self._handed_over.clear()
            self._save()

    def hear(self, event: str, arguments: tuple[Any, ...], caller: str) -> None:
        if getattr(self._thread, "is_busy", False):  # we are opening a file ourselves
            return
        with self._unheard():
            self._dispatch(event, arguments, caller)
            self._save()

    def note_tree(self, path: Path) -> None:
        """Record a model's file or whole folder, which native code may read unheard."""
        files = list(files_in(path)) if path.is_dir() else [path]
        for folder in {path, *(file.parent for file in files)} if path.is_dir() else ():
            self._add("listed", folder, names_in(folder))
        for file in files:
            self._add("read", file, content_of(file))
        self._save()

    def _dispatch(self, event: str, arguments: tuple[Any, ...], caller: str) -> None:
        match event:
            case "open" if arguments[2] & _WRITING:
                self._note("written", arguments[0])
            case "open" if not caller.startswith(_READ_FOR_PYTHON):
                self._note("read", arguments[0])
            case "os.listdir" | "os.scandir" if not caller.startswith(_LIST_FOR_PYTHON):
                self._note("listed", arguments[0] or ".")
            case "os.mkdir" | "os.remove" | "os.rmdir" | "os.rename" | "os.link" | "os.symlink":
                self._note("written", arguments[1 if event in _MAKE_SECOND else 0])
            case "ctypes.dlopen" | "sqlite3.connect":
                self._hand_over(arguments[0])
            case "subprocess.Popen" | "os.system":
                command = arguments[1] if event == "subprocess.Popen" else arguments[0]
                for word in command if isinstance(command, list | tuple) else [command]:
                    for part in {os.fsdecode(word), *os.fsdecode(word).split()}:
                        self._hand_over(part)
            case "arckit.load_model" if not self._is_ignored(Path(arguments[0])):
                self._add("model", Path(arguments[0]))
                if not is_library(arguments[0]):
                    self.note_tree(Path(arguments[0]))

    def _hand_over(self, name: Any) -> None:
        if name and os.path.isfile(name):  # noqa: PTH113 - it takes any text, however long
            file = Path(os.fsdecode(name))
            self._handed_over.setdefault(file, _state(file))
            self._note("read", name)

    def _note(self, kind: Kind, name: Any) -> None:
        if isinstance(name, int) or is_library(name):
            return
        given = Path(os.fsdecode(name))
        if given.parent.name == "__pycache__":
            if kind != "read":
                return
            given = Path(source_from_cache(given))
        path = absolute(given)
        if path in self._written or not self._is_users(path):
            return
        if kind == "written" or (path not in self._states and self._is_from_this_job(path)):
            self._written.add(path)
            self._add("written", given)
        elif kind == "listed":
            self._states[path] = None
            self._add("listed", given, names_in(path))
        elif self._states.get(path, ()) != _state(path):
            self._states[path] = _state(path)
            self._add("read", given, content_of(path))

    def _is_from_this_job(self, path: Path) -> bool:
        """A child process or native code has written it, unheard."""
        return path.is_file() and self._job_began <= path.stat().st_mtime <= time.time()

    def _is_users(self, path: Path) -> bool:
        assert self._log
        is_hidden_at_home = str(path).startswith(f"{Path.home()}{os.sep}.")
        is_system = is_hidden_at_home or any(map(path.is_relative_to, _SYSTEM))
        roots = (self._log.working_root, self._log.code_root)
        is_project = any(path.is_relative_to(root) and root not in _TOP for root in roots)
        return not is_library(path) and not self._is_ignored(path) and (is_project or not is_system)

    def _is_ignored(self, path: Path) -> bool:
        assert self._log
        return any(map(path.is_relative_to, self._log.ignored))

    def _add(self, kind: Kind, path: Path, content: object = None) -> None:
        assert self._log
        line = self._log.line(kind, path, content)
        if line not in self._known:
            self._known.add(line)
            self._unsaved.append(line)

    def _save(self) -> None:
        lines = self._unsaved[:]
        if self._log and lines:
            with suppress(OSError), self._log.file.open("ab", buffering=0) as file:
                data = "\n".join(["", *lines]).encode()
                if file.write(data) == len(data):  # else the disk is full, and we try again later
                    self._unsaved = [line for line in self._unsaved if line not in set(lines)]

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        """An error here would surface in the user's own call."""
        self._thread.is_busy = True
        try:
            with suppress(OSError, ValueError, TypeError):
                yield
        finally:
            self._thread.is_busy = False


@contextmanager
def watching(log: ReadLog | None) -> Iterator[Watch]:
    """Within this block, the user's modules are imported anew and all that is read is recorded."""
    watch = Watch(log)
    if log is None:
        yield watch
        return
    _install_hook()
    search_path = sys.path[:]
    _watches.append(watch)
    try:
        with fresh_imports():
            yield watch
    finally:
        _watches.remove(watch)
        sys.path[:] = search_path


@cache
def _install_hook() -> None:
    """Python cannot remove a hook, so this one is idle while nothing is watched."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _watches:
            caller = sys._getframe().f_back
            _watches[-1].hear(event, arguments, str(caller and caller.f_globals.get("__name__")))

    native_open = safetensors.safe_open

    class AuditedOpen:
        """safetensors opens its files in Rust."""

        def __new__(cls, filename: Any, *arguments: Any, **options: Any) -> Any:
            sys.audit("open", filename, "r", os.O_RDONLY)
            return native_open(filename, *arguments, **options)

    sys.addaudithook(hook)
    for name in ("safetensors", "safetensors.numpy", "safetensors.torch"):
        if name in sys.modules:
            vars(sys.modules[name])["safe_open"] = AuditedOpen


def _state(path: Path) -> object:
    return path.is_file() and (path.stat().st_mtime_ns, path.stat().st_size)
