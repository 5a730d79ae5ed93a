"""The process that runs a model's code. It is a script, and imports nothing of arckit.

It first gives up its rights for good. Then it answers requests, which are lines of JSON.
"""

import ast
import contextlib
import ctypes
import io
import json
import os
import resource
import signal
import struct
import sys
import traceback
from typing import Any

_OUTPUT, _FILE = 6000, 2**20  # characters of printed text that are kept; bytes in a scratch file
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # Landlock, on every architecture
_EVERYTHING, _READ, _READ_FILE = 2**15 - 1, 0b1100, 0b100  # its rights over files, in version 3
_SCRATCH = _READ | 0b110000110110010  # write, remove, make a folder or a file, move and truncate
_ALLOW, _EACCES = 0x7FFF0000, 0x0005000D  # seccomp's verdicts
# No sockets, processes, threads, signals to others, or changes to limits, owners and modes.
_SYSTEM_CALLS = """
read write readv writev pread64 pwrite64 lseek close open openat stat fstat lstat newfstatat statx
access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir dup dup2 dup3 ftruncate
mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 fsync poll ppoll select pselect6
mmap munmap mremap mprotect madvise brk futex getrandom uname sysinfo sched_getaffinity sched_yield
rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack alarm setitimer restart_syscall
getpid gettid getuid geteuid getgid getegid getrusage times exit exit_group
clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time
"""


def confine(libraries: list[str]) -> None:
    """With Landlock for the files and seccomp for the rest. Raises OSError if either is missing."""
    if sys.platform != "linux":
        raise OSError("this is not Linux")
    libc = ctypes.CDLL(None, use_errno=True)

    def call(function: Any, *arguments: Any) -> int:
        wide = (ctypes.c_long(x) if isinstance(x, int) else x for x in arguments)
        if (result := function(*wide)) < 0:
            raise OSError(
                f"Landlock or seccomp is not available ({os.strerror(ctypes.get_errno())})"
            )
        return int(result)

    call(libc.prctl, 1, signal.SIGKILL, 0, 0, 0)  # die with the parent
    call(libc.prctl, 38, 1, 0, 0, 0)  # gain no new privileges
    seccomp = ctypes.CDLL("libseccomp.so.2")
    rules = call(libc.syscall, _CREATE_RULESET, struct.pack("Q", _EVERYTHING), 8, 0)
    roots = ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
    readable = [*libraries, *(f"{root}/{name}" for root in roots for name in ("lib", "lib64"))]
    rights = dict.fromkeys(readable, _READ) | {".": _SCRATCH, "/etc/ld.so.cache": _READ_FILE}
    for path in filter(os.path.exists, rights):
        rule = struct.pack("=Qi", rights[path], place := os.open(path, os.O_PATH))
        call(libc.syscall, _ADD_RULE, rules, 1, rule, 0)
        os.close(place)
    call(libc.syscall, _RESTRICT_SELF, rules, 0)
    seccomp.seccomp_init.restype = ctypes.c_void_p
    allowed = ctypes.c_void_p(seccomp.seccomp_init(_EACCES))
    for name in _SYSTEM_CALLS.split():
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:
            call(seccomp.seccomp_rule_add, allowed, _ALLOW, number, 0)
    call(seccomp.seccomp_load, allowed)


class Printed(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text[: max(_OUTPUT - self.tell(), 0)])
        return len(text)


def execute(code: str, names: dict[str, Any]) -> None:
    """As a notebook's cell: the value of a last expression is shown."""
    body = ast.parse(code, "<program>").body
    last = [body.pop()] if body and isinstance(body[-1], ast.Expr) else []
    exec(compile(ast.Module(body, []), "<program>", "exec"), names)
    if last:
        exec(compile(ast.Interactive(last), "<program>", "single"), names)


def explain(error: BaseException) -> str:
    lines = [
        f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == "<program>"
    ]
    return f"{type(error).__name__}: {error}"[:300] + (f" (line {lines[-1]})" if lines else "")


def apply(function: Any, grid: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    try:
        return {"value": json.loads(json.dumps(function(grid), default=plain))}
    except BaseException as error:
        return {"error": explain(error)}


def answer(request: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    """Runs the code. If that defines `transform` or calls `check`, the function gets the grids."""
    checked, before, reply = list[Any](), names.get("transform"), dict[str, Any]()
    names["check"] = lambda function=None: checked.append(function or names["transform"])
    with contextlib.redirect_stdout(printed := Printed()), contextlib.redirect_stderr(printed):
        try:
            execute(request["code"], names)
        except BaseException as error:
            reply["error"] = explain(error)
        if not checked and names.get("transform") is not before:
            checked.append(names.get("transform"))
        if checked:
            reply["outputs"] = [apply(checked[-1], grid) for grid in request["grids"]]
    return reply | {"printed": printed.getvalue()}


def main(memory: str, *libraries: str) -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for descriptor in (0, 1):
        os.dup2(2, descriptor)  # which leads nowhere
    sys.path += libraries
    limits = {"AS": int(memory), "FSIZE": _FILE, "NPROC": 0, "CORE": 0, "CPU": 3600, "NOFILE": 64}
    for name, limit in limits.items():
        with contextlib.suppress(ValueError):  # it is lower already, or this system lacks it
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))
    try:
        confine(list(libraries))
        obstacle = None
    except OSError as error:
        obstacle = str(error)
    print(json.dumps({"obstacle": obstacle}), file=replies, flush=True)
    names: dict[str, Any] = {"__name__": "program"}
    for line in requests:
        print(json.dumps(answer(json.loads(line), names)), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
