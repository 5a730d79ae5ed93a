"""`arckit init`: the files with which an entry begins."""

import os
from pathlib import Path

from arckit.kaggle.entry.pairs import NotebookPair, find_pairs
from arckit.kaggle.entry.project import METADATA, PARAMETERS
from arckit.support.files import PathLike
from arckit.support.manifest import make_folder

_GITIGNORE = """\
build/
runs/*
!runs/.gitkeep
__pycache__/
.ipynb_checkpoints/
"""
_JUPYTEXT = """\
formats = "ipynb,py:percent"
notebook_metadata_filter = "kernelspec,-jupytext"
cell_metadata_filter = "tags,-all"
"""


def init(folder: PathLike) -> list[Path]:
    """Write the notebooks and the kernel files, and return those that are new.

    No file of the user's is touched. If half of a pair is there, the other half is left out too,
    as it would not be the same notebook.
    """
    folder = Path(folder).expanduser()
    template = template_folder()
    for name in ("notebooks/.synced", "runs"):
        make_folder(folder / name)

    texts = {
        METADATA: (template / METADATA).read_text("utf-8"),
        PARAMETERS: (template / PARAMETERS).read_text("utf-8"),
        "runs/.gitkeep": "",
        ".gitignore": _GITIGNORE,
        "jupytext.toml": _JUPYTEXT,
    }
    new = {
        folder / name: text for name, text in texts.items() if not os.path.lexists(folder / name)
    }
    for ours in find_pairs(template / "notebooks"):
        theirs = NotebookPair(folder / "notebooks" / ours.script.name)
        if not os.path.lexists(theirs.script) and not os.path.lexists(theirs.notebook):
            new[theirs.script] = ours.script.read_text("utf-8")
            new[theirs.notebook] = ours.notebook.read_text("utf-8")
            new[theirs.record] = ours.record.read_text("utf-8")

    for path, text in new.items():
        path.write_text(text, "utf-8", newline="\n")
    return list(new)


def template_folder() -> Path:
    """An installed arckit has the template beside its package. A clone is its own template."""
    root = Path(__file__).parents[3]
    installed = root / "arckit_template"
    return installed if installed.exists() else root
