"""Finding a kernel's inputs. Kaggle has two layouts, so we go by marker files and not by paths."""

import os
from pathlib import Path

from arckit.errors import InputError


def kaggle_root() -> Path:
    return Path(os.environ.get("ARCKIT_KAGGLE_ROOT", "/kaggle"))


def find_input(marker: str, source: str = "") -> Path:
    """The one file named `marker`. Among several, the name of its `source` must decide."""
    inputs = kaggle_root() / "input"
    walk = os.walk(inputs, followlinks=True)
    found = sorted(Path(folder, marker) for folder, _, files in walk if marker in files)
    if not found:
        raise InputError(f"{inputs}: no {marker} in any input; is {source or 'it'} attached?")
    # Both layouts end in the source's name without the owner, and lower its case.
    parts = source.lower().split("/")
    ending = "/".join(["", *(parts[1:] or parts)])
    named = [path for path in found if path.parent.as_posix().lower().endswith(ending)]
    if len(matches := named or found) > 1:
        raise InputError(f"{inputs}: several inputs fit: {', '.join(map(str, matches))}")
    return matches[0]
