"""Kaggle keeps only 20 GB in the output folder, which holds a fraction of a run's adapters.

So while the kernel works, each `checkpoints` there is a link to a temporary folder. Every later
try at the run finds the link, and resumes with the adapters.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from arckit.kaggle.inputs import kaggle_root
from arckit.support.errors import InputError
from arckit.support.files import read_notes

_PREFIX = "arckit-checkpoints-"


def link_checkpoints(run: Path) -> None:
    """Make the link for a run in the output folder, unless it has checkpoints already."""
    link = run / "checkpoints"
    is_output = run.resolve().is_relative_to((kaggle_root() / "working").resolve())
    if not is_output:
        return
    with suppress(OSError):  # The run can do with less room.
        if link.is_symlink() and not link.exists():  # It is from a session that has ended.
            link.unlink()
        if link.exists():
            link.rmdir()  # This fails unless it is a folder, and empty.
        run.mkdir(parents=True, exist_ok=True)
        link.symlink_to(tempfile.mkdtemp(prefix=_PREFIX), target_is_directory=True)


@contextmanager
def removing_adapters() -> Iterator[None]:
    """After this block, folders take the place of the links, with all but the adapters in them."""
    try:
        yield
    finally:
        for link in list((kaggle_root() / "working").rglob("checkpoints")):
            folder = link.resolve()
            is_ours = link.is_symlink() and folder.name.startswith(_PREFIX)
            if is_ours and folder.exists():  # A session that has ended leaves only the link.
                _delete_adapters(folder)
                link.unlink()
                shutil.move(folder, link)


def _delete_adapters(folder: Path) -> None:
    for path in folder.glob("*.safetensors"):
        with suppress(InputError, SafetensorError, OSError):
            read_notes(path)  # This fails unless arckit wrote the file.
            path.unlink()
    for path in folder.glob(".*.safetensors.partial"):  # A worker was stopped as it saved one.
        path.unlink()
