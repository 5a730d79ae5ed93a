"""A worker listens to what the user's code opens, which Python reports to an audit hook.

Each new file goes into the run's log of reads at once, so that the record survives a kill.
"""

import glob
import os
import re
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

from arckit.run.reads import Kind, ReadLog, absolute, content_of, lines_of, listing_of
from arckit.support.files import files_in
from arckit.support.imports import fresh_imports
from arckit.support.libraries import is_library

_EVENTS = {
    *("open", "os.listdir", "os.scandir", "glob.glob", "pathlib.Path.glob"),
    *("os.mkdir", "os.remove", "os.rename", "os.link", "os.symlink"),
    *("ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system", "arckit.load_model"),
    "_winapi.CopyFile2",
}
_SYSTEM = (
    *("/proc", "/sys", "/dev", "/etc", "/run", "/bin", "/usr/bin", "/usr/lib", "/usr/share"),
    *("/System", "/Library", os.environ.get("SYSTEMROOT", "C:/Windows")),
)
_LIBRARY_CACHES = {"torch", "triton", "matplotlib", "fontconfig", "token"}  # in ~/.cache
# These modules look at files for Python's own purposes, such as a traceback.
_LIST_FOR_PYTHON = ("importlib", "_frozen_importlib", "pkg_resources")
_READ_FOR_PYTHON = ("tokenize", "linecache")
_FILE_TIME_LAG = 0.02  # seconds by which the times of files may lie behind the clock
_watches: list["Watch"] = []


class Watch:
    """This turns audit events into lines of the log."""

    def __init__(self, log: ReadLog) -> None:
        self._log = log
        self._known = set(lines_of(log.file))
        self._unsaved: list[str] = []
        self._written: set[Path] = set()
        self._hashed: dict[Path, object] = {}  # each file's state when it was last hashed
        # These files count as written only if they change. Each has its state from before.
        self._open_for_both: dict[Path, object] = {}
        self._given_to_programs: dict[Path, object] = {}  # in this job
        self._thread = threading.local()
        self._job_began = time.time()
        self._may_write_unheard = False  # through a child process or native code
        self._pattern = "*"  # of the listing that comes next

    def begin_job(self) -> None:
        self._job_began = max(time.time() - _FILE_TIME_LAG, self._job_began)

    def end_job(self) -> None:
        with self._unheard():
            for given, state in (self._open_for_both | self._given_to_programs).items():
                if _state(given) != state:
                    self._note("written", given)
            self._given_to_programs.clear()
            self._may_write_unheard = True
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
        files = [file for file in files if not self._log.is_ignored(absolute(file))]
        if path.is_dir():
            for folder in {path, *(file.parent for file in files)}:
                self._add("listed", folder, listing_of(folder))
        for file in files:
            self._add("read", file, content_of(file))
        self._save()

    def _dispatch(self, event: str, arguments: tuple[Any, ...], caller: str) -> None:
        # A last argument other than -1 is a folder's descriptor, to which the name is relative.
        heard: tuple[Any, ...] = (event, *arguments)
        match heard:
            case "open", name, _, flags if flags & (os.O_WRONLY | os.O_CREAT):
                self._note("written", name)
            case "open", name, _, flags if flags & os.O_RDWR:
                self._note_maybe_written(name, self._open_for_both)
            case "open", name, _, _ if not caller.startswith(_READ_FOR_PYTHON):
                self._note("read", name)
            case ("glob.glob", pattern, _) | ("pathlib.Path.glob", _, pattern):
                folders, last = os.path.split(os.fsdecode(pattern))
                self._pattern = "*" if glob.has_magic(folders) else last
            case "os.listdir" | "os.scandir", name if not caller.startswith(_LIST_FOR_PYTHON):
                is_glob = caller.startswith(("glob", "pathlib"))
                self._note("listed", name or ".", self._pattern if is_glob else "*")
                self._pattern = "*"
            case "os.mkdir", name, _, -1 if not os.path.lexists(name):
                self._note("written", name)
            case "os.remove", name, -1:
                self._note("written", name)
            case "os.rename" | "os.link" | "os.symlink", _, name, *_, -1:
                self._note("written", name)
            case "ctypes.dlopen" | "sqlite3.connect", name:
                file = os.fsdecode(name).removeprefix("file:").partition("?")[0]
                self._note_maybe_written(file, self._open_for_both)
            case "_winapi.CopyFile2", source, copy, _:
                self._note("read", source)
                self._note("written", copy)
            case "subprocess.Popen", _, str(line), folder, _:  # as Windows has it
                self._note_command([line], folder or "")
            case "subprocess.Popen", _, words, folder, _:
                self._note_command(words, folder or "")
            case "os.system", command:
                self._note_command([command], "")
            case "arckit.load_model", folder if not self._log.is_ignored(Path(folder)):
                self._add("model", Path(folder))
                if not is_library(folder):
                    self.note_tree(Path(folder))

    def _note_command(self, words: list[Any], folder: Any) -> None:
        self._may_write_unheard = True
        for word in map(os.fsdecode, words):
            quoted = re.findall(r'"([^"]+)"', word)
            for name in {word, *word.split(), *quoted}:
                self._note_maybe_written(Path(os.fsdecode(folder), name), self._given_to_programs)

    def _note_maybe_written(self, name: Any, states: dict[Path, object]) -> None:
        if os.path.isfile(name):  # noqa: PTH113 - it takes any text, however long
            file = Path(os.fsdecode(name))
            states.setdefault(file, _state(file))
            self._note("read", file)

    def _note(self, kind: Kind, name: Any, pattern: str = "*") -> None:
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
        if kind == "written" or self._was_written_unheard(path):
            self._written.add(path)
            self._add("written", given)
        elif kind == "listed":
            self._add("listed", given, listing_of(path, pattern))
        elif self._hashed.get(path) != _state(path):
            self._hashed[path] = _state(path)
            self._add("read", given, content_of(path))

    def _was_written_unheard(self, path: Path) -> bool:
        """Take a file for the solver's own if it is first read in the job that changed it."""
        if not self._may_write_unheard or path in self._hashed or not path.is_file():
            return False
        return self._job_began <= path.stat().st_mtime <= time.time()

    def _is_users(self, path: Path) -> bool:
        home = Path.home()
        roots = {self._log.working_root, self._log.code_root} - {home, Path(path.anchor)}
        if is_library(path) or self._log.is_ignored(path):
            return False
        if any(map(path.is_relative_to, roots)):
            return True
        if path.is_relative_to(home / ".cache"):
            return path.is_file() and _LIBRARY_CACHES.isdisjoint(path.parts)
        is_hidden_at_home = home in path.parents and path.relative_to(home).parts[0].startswith(".")
        return not is_hidden_at_home and not any(map(path.is_relative_to, _SYSTEM))

    def _add(self, kind: Kind, path: Path, content: object = None) -> None:
        line = self._log.line(kind, path, content)
        if line not in self._known:
            self._known.add(line)
            self._unsaved.append(line)

    def _save(self) -> None:
        lines = self._unsaved[:]
        if lines:
            with suppress(OSError), self._log.file.open("ab", buffering=0) as file:
                data = "\n".join(["", *lines]).encode()
                if file.write(data) == len(data):  # else the disk is full, and we try again later
                    saved = set(lines)
                    self._unsaved = [line for line in self._unsaved if line not in saved]

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        """Hide our own file operations from the hook, and our errors from the user's code."""
        self._thread.is_busy = True
        try:
            with suppress(OSError, ValueError, TypeError):
                yield
        finally:
            self._thread.is_busy = False


@contextmanager
def watching(log: ReadLog | None) -> Iterator[Watch | None]:
    """Within this block, the user's modules are imported anew and all that is read is recorded."""
    if log is None:
        yield None
        return
    _install_hook()
    watch = Watch(log)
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
        if _watches and event in _EVENTS:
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
