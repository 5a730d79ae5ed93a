"""This process runs a model's code. It is a script, and imports nothing of arckit.

It first gives up its rights for good. Then it answers requests, which are lines of JSON.
"""

import ast
import contextlib
import ctypes
import io
import json
import os
import signal
import struct
import sys
import traceback
from typing import Any

_KEPT_CHARACTERS = 6000  # of what a program prints
_LARGEST_FILE = 2**20  # bytes
_PROGRAM = "<program>"  # the file name of the model's code in a traceback

# These are options of prctl.
_SET_PARENT_DEATH_SIGNAL = 1
_SET_NO_NEW_PRIVILEGES = 38

# Landlock's system calls have these numbers on every architecture.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_PATH_BENEATH = 1  # a kind of rule

# These are rights over files, in Landlock's version 3.
_EVERY_RIGHT = 2**15 - 1
_READ_FILE = 0b100
_READ = 0b1100  # files and folders
_SCRATCH = _READ | 0b110000110110010  # write, remove, make a folder or a file, move and truncate

# These are seccomp's verdicts.
_ALLOW = 0x7FFF0000
_FAIL_WITH_EACCES = 0x0005000D

# They allow no sockets, processes, threads, signals to others, or changes to limits, owners
# and modes.
_SYSTEM_CALLS = """
read write readv writev pread64 pwrite64 lseek close open openat stat fstat lstat newfstatat statx
access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir dup dup2 dup3 ftruncate
mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 fsync poll ppoll select pselect6
mmap munmap mremap mprotect madvise brk futex getrandom uname sysinfo sched_getaffinity sched_yield
rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer restart_syscall
getpid gettid getuid geteuid getgid getegid getrusage times exit exit_group
clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time
"""


def limit_resources(memory: int) -> None:
    import resource  # Windows lacks it

    limits = {
        resource.RLIMIT_AS: memory,
        resource.RLIMIT_FSIZE: _LARGEST_FILE,
        resource.RLIMIT_NPROC: 0,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: 3600,
        resource.RLIMIT_NOFILE: 64,
    }
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already, or this system lacks it
            resource.setrlimit(kind, (limit, limit))


def confine(libraries: list[str]) -> None:
    """Use Landlock for the files and seccomp for the rest. Raise OSError if either is missing."""
    if sys.platform != "linux":
        raise OSError("this is not Linux")
    libc = ctypes.CDLL(None, use_errno=True)
    _call(libc.prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    _call(libc.prctl, _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    seccomp = ctypes.CDLL("libseccomp.so.2")  # while it can still be read, wherever it lies
    _restrict_files(libc, libraries)
    _restrict_system_calls(seccomp)


def _restrict_files(libc: ctypes.CDLL, libraries: list[str]) -> None:
    rights = dict.fromkeys(libraries, _READ)
    for root in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix):
        rights[f"{root}/lib"] = _READ
        rights[f"{root}/lib64"] = _READ
    rights["/etc/ld.so.cache"] = _READ_FILE
    rights["."] = _SCRATCH

    governed = struct.pack("Q", _EVERY_RIGHT)
    ruleset = _call(libc.syscall, _CREATE_RULESET, governed, len(governed), 0)
    for path in filter(os.path.exists, rights):
        descriptor = os.open(path, os.O_PATH)
        rule = struct.pack("=Qi", rights[path], descriptor)
        _call(libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(descriptor)
    _call(libc.syscall, _RESTRICT_SELF, ruleset, 0)


def _restrict_system_calls(seccomp: ctypes.CDLL) -> None:
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_FAIL_WITH_EACCES))
    for name in _SYSTEM_CALLS.split():
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:  # this architecture has it
            _call(seccomp.seccomp_rule_add, rules, _ALLOW, number, 0)
    _call(seccomp.seccomp_load, rules)


def _call(function: Any, *arguments: Any) -> int:
    """Call a C function that takes its integers at full width, and fails with a negative result."""
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = function(*wide)
    if result < 0:
        cause = os.strerror(ctypes.get_errno())
        raise OSError(f"Landlock or seccomp is not available ({cause})")
    return result


class Printed(io.StringIO):
    """This keeps only the beginning of what is printed."""

    def write(self, text: str) -> int:
        room = max(_KEPT_CHARACTERS - self.tell(), 0)
        super().write(text[:room])
        return len(text)


def execute(code: str, names: dict[str, Any]) -> None:
    """Run the code as a notebook runs a cell, which shows the value of a last expression."""
    statements = ast.parse(code, _PROGRAM).body
    shown = []
    if statements and isinstance(statements[-1], ast.Expr):
        shown.append(statements.pop())
    exec(compile(ast.Module(statements, []), _PROGRAM, "exec"), names)
    if shown:
        exec(compile(ast.Interactive(shown), _PROGRAM, "single"), names)


def explain(error: BaseException) -> str:
    message = f"{type(error).__name__}: {error}"[:300]
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == _PROGRAM]
    return f"{message} (line {lines[-1]})" if lines else message


def output_of(function: Any, grid: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    try:
        return {"value": json.loads(json.dumps(function(grid), default=plain))}
    except BaseException as error:
        return {"error": explain(error)}


class Interpreter:
    """A request names one of the methods `run` and `apply`, and has its arguments."""

    def __init__(self) -> None:
        self._names: dict[str, Any] = {"__name__": "program"}
        self._submitted: list[Any] = []

    def answer(self, method: str, **arguments: Any) -> dict[str, Any]:
        printed = Printed()
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            reply: dict[str, Any] = getattr(self, method)(**arguments)
        return reply | {"printed": printed.getvalue()}

    def run(self, code: str) -> dict[str, Any]:
        """Run the code, which submits a function by calling `check` or defining `transform`."""
        self._submitted.clear()
        self._names["check"] = self._submit
        earlier_transform = self._names.get("transform")
        problem = ""
        try:
            execute(code, self._names)
        except BaseException as error:
            problem = explain(error)
        if not self._submitted and self._names.get("transform") is not earlier_transform:
            self._submitted.append(self._names.get("transform"))
        return {"error": problem, "has_submitted": bool(self._submitted)}

    def apply(self, grids: list[Any], as_arrays: bool) -> dict[str, Any]:
        """Give each grid to the function that was submitted last."""
        if as_arrays:
            import numpy as np  # no thread may start before this process is confined

            grids = [np.array(grid) for grid in grids]
        function = self._submitted[-1]
        return {"outputs": [output_of(function, grid) for grid in grids]}

    def _submit(self, function: Any = None) -> None:
        self._submitted.append(function or self._names["transform"])


def main(memory: str, *libraries: str) -> None:
    # The pipes move out of the program's way. Standard error leads nowhere.
    requests = os.fdopen(os.dup(0))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 0)
    os.dup2(2, 1)

    sys.path += libraries
    try:
        limit_resources(int(memory))
        confine(list(libraries))
        obstacle = None
    except (ImportError, OSError) as error:
        obstacle = str(error)
    print(json.dumps({"obstacle": obstacle}), file=replies, flush=True)

    interpreter = Interpreter()
    for line in requests:
        reply = interpreter.answer(**json.loads(line))
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
