"""In any process that has this folder on its path, arckit finds only what Windows offers.

Libraries keep the Unix names, because on Windows they take ways of their own that Linux lacks.
"""

import builtins
import errno
import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path

MODULES = {"fcntl", "grp", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
UNIX_OS = """fork forkpty killpg setsid getsid setpgid setpgrp getpgid getpgrp sched_getaffinity
sched_setaffinity getuid geteuid getgid uname sysconf nice getloadavg statvfs mkfifo openpty chown
fchmod wait wait3 wait4 waitid pread pwrite lockf sync fdatasync register_at_fork WNOHANG O_NONBLOCK
O_NOFOLLOW O_DIRECTORY O_CLOEXEC O_PATH"""
UNIX_SIGNAL = r"SIG(?!_DFL|_IGN|ABRT|FPE|ILL|INT|SEGV|TERM).*|.*itimer|ITIMER.*|alarm|pause"
UNIX_SIGNAL += r"|pthread_.*|sig(interrupt|pending|.*wait.*)"
UNIX_POPEN = {"process_group", "preexec_fn", "start_new_session", "pass_fds", "user", "umask"}
DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")


def module_of(frame):
    return frame.f_globals.get("__name__", "")


def is_ours(frame):
    return module_of(frame).partition(".")[0] == "arckit"


def is_for_us(frame):
    """Say whether arckit makes this call, perhaps through the standard library."""
    while frame and module_of(frame).partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and is_ours(frame)


def hide(module, names):
    hidden = {name: vars(module).pop(name) for name in names if name in vars(module)}

    def lookup(name):
        if name not in hidden or is_ours(sys._getframe(1)):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return hidden[name]

    module.__getattr__ = lookup


def import_module(name, *arguments, usual=builtins.__import__, **options):
    if name in MODULES and is_ours(sys._getframe(1)):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return usual(name, *arguments, **options)


def start_process(self, *arguments, usual=subprocess.Popen.__init__, **options):
    if UNIX_POPEN & options.keys() and is_for_us(sys._getframe(1)):
        raise ValueError(f"{UNIX_POPEN & options.keys()} is not supported on Windows")
    if options.pop("creationflags", 0) == subprocess.CREATE_NEW_PROCESS_GROUP:
        options["process_group"] = 0
    usual(self, *arguments, **options)


def is_open(name):
    """Only this process's descriptors and mappings are seen."""
    path = os.path.realpath(name)
    descriptors = map(os.path.realpath, Path("/proc/self/fd").iterdir())
    mappings = Path("/proc/self/maps").read_bytes()
    return path in descriptors or os.fsencode(f" {path}\n") in mappings


def refuse_as_windows_does(event, arguments):
    if event not in ("open", "os.mkdir", "os.symlink", "os.rename", "os.remove"):
        return
    if not is_for_us(sys._getframe().f_back):
        return
    given = arguments[:2] if event == "os.rename" else arguments[:1]
    names = [os.fsdecode(name) for name in given if not isinstance(name, int)]
    if event == "os.symlink":
        raise OSError(errno.EPERM, "A required privilege is not held by the client")
    if event in ("os.rename", "os.remove") and any(map(is_open, names)):
        raise PermissionError(errno.EACCES, "The file is being used by another process")
    for name in names:
        is_reserved = DEVICE.fullmatch(Path(name).name) or re.search(r'[<>:"|?*]', name)
        if is_reserved or name.startswith("/proc"):
            raise OSError(errno.EINVAL, "Invalid argument", name)


hide(os, UNIX_OS.split())
hide(signal, [name for name in vars(signal) if re.fullmatch(UNIX_SIGNAL, name)])
builtins.__import__ = import_module
subprocess.CREATE_NEW_PROCESS_GROUP = 0x200
subprocess.Popen.__init__ = start_process
sys.addaudithook(refuse_as_windows_does)
warnings.filterwarnings("error", category=EncodingWarning, module=r"arckit\b")
