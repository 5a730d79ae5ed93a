"""A kernel runs on Linux, and is the same wherever it was built.

So what Windows does to paths, line ends and run bits is undone here.
"""

import codecs
import os
import re
import stat
from pathlib import Path
from typing import Any

_ENDS_IN_OWN_CODE = re.compile(r"\.py:\w+[\s'\"\]]*$")
_CURRENT_FOLDER = re.compile(r"(?<![^\s,'\"\[])\./")
# Text has no control character but tabs, line ends, page breaks and the escape of colored output.
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]|\r(?!\n)")
_PROGRAM_OPENINGS = (b"#!", b"\x7fELF")


def with_slashes(path: str) -> str:
    return re.sub(r"\\+", "/", path)


def portable_value(value: Any, folder: Path) -> Any:
    """Rewrite each text in a parameter that names own code, or a file in the entry's `folder`.

    Any other backslash stays, as it may be part of a pattern or a prompt.
    """
    if isinstance(value, dict):
        return {key: portable_value(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(portable_value(item, folder) for item in value)
    if not isinstance(value, str):
        return value
    text = with_slashes(value)
    is_path = text != value and not text.startswith("/") and os.path.lexists(folder / text)
    if is_path or _ENDS_IN_OWN_CODE.search(value):
        return _CURRENT_FOLDER.sub("", text) or value
    return value


def portable_content(path: Path) -> bytes:
    """Return Python and UTF-8 text with Linux's line ends, and any other file as it is."""
    content = path.read_bytes()
    if path.suffix == ".py":
        return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return content.replace(b"\r\n", b"\n") if is_text(content) else content


def is_text(content: bytes) -> bool:
    is_utf8 = content.decode(errors="ignore").encode() == content
    return is_utf8 and not _BINARY.search(content)


def is_program(path: Path, plain_file: Path) -> bool:
    """Say whether the file has a run bit, or begins like a program on Linux.

    Some file systems give the bit to every file, even to `plain_file`, and Windows gives it by
    the name's ending. There it says nothing.
    """
    has_run_bits = os.name != "nt" and not _has_run_bit(plain_file)
    with path.open("rb") as file:
        opening = file.read(4)
    return opening.startswith(_PROGRAM_OPENINGS) or (has_run_bits and _has_run_bit(path))


def _has_run_bit(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)
