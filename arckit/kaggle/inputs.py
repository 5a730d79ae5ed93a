"""Kaggle mounts the attached inputs in one of two layouts, so we search for them."""

import os
import re
from pathlib import Path

from arckit.support.errors import InputError
from arckit.support.files import PathLike

ROOT_VARIABLE = "ARCKIT_KAGGLE_ROOT"  # A rehearsal names its stand-in for /kaggle here.
DATASET = r"\w[\w.-]*/\w[\w.-]*(/\d+)?"  # It may end in a version.
PUBLIC_FILE = "arc-agi_evaluation_challenges.json"


def kaggle_root() -> Path:
    return Path(os.environ.get(ROOT_VARIABLE, "/kaggle"))


def input_path(dataset: str, local: PathLike | None = None) -> Path:
    """Return the folder where Kaggle, or a rehearsal, has mounted the dataset `owner/slug`.

    On your own machine nothing is mounted, and the folder `local` is returned in its place.
    """
    if not re.fullmatch(DATASET, dataset):
        raise InputError(f"input_path: expected a dataset as OWNER/SLUG, got {dataset!r}")
    inputs = kaggle_root() / "input"
    if not inputs.is_dir():
        if local is None:
            advice = "give input_path its folder on this machine, as local=DIR"
            raise InputError(f"{dataset}: only Kaggle or a rehearsal mounts it; {advice}")
        return Path(local).expanduser().absolute()

    owner, slug, *_ = dataset.lower().split("/")
    for folder in (inputs / "datasets" / owner / slug, inputs / slug):
        if folder.is_dir():
            return folder.absolute()
    advice = f"build with --dataset {dataset}, and rehearse with --mount {dataset}=DIR"
    raise InputError(f"{inputs}: the dataset {dataset} is not there; {advice}")


def find_input(file_name: str, source: str = "") -> Path:
    """Return the one file of this name in the input `source`, or in any input if that is empty.

    Without a file name, return the source's folder.
    """
    inputs = kaggle_root() / "input"
    found = sorted(
        Path(folder, file_name)
        for folder, _, files in os.walk(inputs, followlinks=True)
        if not file_name or file_name in files
    )
    matches = [path for path in found if not source or _is_in(source, path.relative_to(inputs))]
    if not matches:
        cause = f"no {file_name or 'file'} in {source or 'any input'}; is it attached?"
        if found and file_name:
            cause += f" Others have one: {', '.join(map(str, found))}"
        raise InputError(f"{inputs}: {cause}")
    if file_name and len(matches) > 1:
        raise InputError(f"{inputs}: several inputs fit: {', '.join(map(str, matches))}")
    return matches[0]


def _is_in(source: str, path: Path) -> bool:
    """Both layouts use lower case. The old one leaves out the owner."""
    place = f"/{path.as_posix().lower()}/"
    without_owner = source.lower().partition("/")[2]
    return f"/{source.lower()}/" in place or place.startswith(f"/{without_owner}/")
