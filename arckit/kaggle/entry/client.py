"""Kaggle's own client pushes a kernel, asks after it and fetches its output."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from arckit.kaggle.entry.extras import import_extra
from arckit.support.errors import InputError, RunError
from arckit.support.manifest import make_folder

_UNFINISHED = ("queued", "running", "cancel requested", "new script")


def push(folder: Path) -> tuple[str, int]:
    """Upload the kernel in this folder, and return its address and version."""
    with _api("the push") as api:
        response = api.kernels_push(str(folder))
    # Kaggle's own command exits with 0 on all of these, and does not even print a rejected model.
    if response.error:
        raise RunError(f"Kaggle refused the kernel: {response.error}")
    for kind in ("competition", "dataset", "kernel", "model"):
        rejected = getattr(response, f"invalid_{kind}_sources")
        if rejected:
            advice = "; has `arckit kaggle push --wheels` run?" if kind == "kernel" else ""
            raise RunError(f"Kaggle rejected the {kind} source {', '.join(rejected)}{advice}")
    return response.url, response.version_number


def status(kernel: str) -> tuple[str, str | None]:
    """Return the kernel's state in words, and why it failed if it did."""
    with _api(f"asking after {kernel}") as api:
        response = api.kernels_status(kernel)
    state = response.status.name.lower().replace("_", " ")
    if state == "complete" or state in _UNFINISHED:
        return state, None
    return state, response.failure_message or "Kaggle gives no reason"


def fetch(kernel: str, out: Path) -> str | None:
    """Make `out` the kernel's run folder, with its log. Return why the kernel failed, if it did."""
    _check_empty(out)
    state, failure = status(kernel)
    if state in _UNFINISHED:
        raise RunError(f"{kernel}: {state}, so there is nothing to fetch yet")

    make_folder(out)
    # Only a whole download is moved in, so that a broken one can simply be repeated.
    with (
        TemporaryDirectory(dir=out.resolve().parent) as download,
        _api(f"fetching {kernel}") as api,
    ):
        api.kernels_output(kernel, download, force=True, page_size=100)
        _check_empty(out)  # The download may have taken long.
        run = Path(download, "run")
        if run.is_dir():
            shutil.copytree(run, out, copy_function=shutil.move, dirs_exist_ok=True)
            shutil.rmtree(run)
        shutil.copytree(download, out / "kernel", copy_function=shutil.move)
    return failure


def is_empty(folder: Path) -> bool:
    """Say whether the folder holds nothing, or does not exist."""
    return not folder.is_file() and not any(folder.glob("*"))


def _check_empty(out: Path) -> None:
    if not is_empty(out):
        raise InputError(f"{out}: is not empty; choose another folder")


@contextmanager
def _api(action: str) -> Iterator[Any]:
    api = import_extra("kaggle").api  # Importing it authenticates.
    if not api.config_values.get("username"):
        raise InputError("no Kaggle credentials: run `kaggle auth login`, or set KAGGLE_API_TOKEN")
    try:
        yield api
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise RunError(f"{action} failed: {error}") from None
