"""Pushing a kernel, asking after it and fetching its output, with Kaggle's own client."""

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


@contextmanager
def _api(action: str) -> Iterator[Any]:
    api = import_extra("kaggle").api  # late, because importing it authenticates
    if not api.config_values.get("username"):
        raise InputError("no Kaggle credentials: run `kaggle auth login`, or set KAGGLE_API_TOKEN")
    try:
        yield api
    except (OSError, ValueError) as error:
        raise RunError(f"{action} failed: {error}") from None


def push(folder: Path) -> tuple[str, int]:
    """Returns the kernel's address and version."""
    with _api("the push") as api:
        response = api.kernels_push(str(folder))
    # The client exits 0 on all of these, and does not even print a rejected model.
    if response.error:
        raise RunError(f"Kaggle refused the kernel: {response.error}")
    for kind in ("competition", "dataset", "kernel", "model"):
        if rejected := getattr(response, f"invalid_{kind}_sources"):
            advice = "; has `arckit kaggle push --wheels` run?" if kind == "kernel" else ""
            raise RunError(f"Kaggle rejected the {kind} source {', '.join(rejected)}{advice}")
    return response.url, response.version_number


def status(kernel: str) -> tuple[str, str | None]:
    """Its state in words, and what went wrong if anything did."""
    with _api(f"asking after {kernel}") as api:
        response = api.kernels_status(kernel)
    state = response.status.name.lower().replace("_", " ")
    is_well = state in ("complete", *_UNFINISHED)
    return state, None if is_well else response.failure_message or "Kaggle gives no reason"


def fetch(kernel: str, out: Path) -> str | None:
    """Make `out` the kernel's run folder, with its log. Returns why it failed, if it did."""
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out}: is not empty; choose another folder")
    state, failure = status(kernel)
    if state in _UNFINISHED:
        raise RunError(f"{kernel}: {state}, so there is nothing to fetch yet")
    make_folder(out)
    # Only a whole download is moved in, so that a broken one can simply be repeated.
    with TemporaryDirectory(dir=out.parent) as folder, _api(f"fetching {kernel}") as api:
        api.kernels_output(kernel, folder, force=True, page_size=100)
        run, rest = Path(folder, "run"), out / "kernel"
        if run.is_dir():
            shutil.copytree(run, out, copy_function=shutil.move, dirs_exist_ok=True)
            shutil.rmtree(run)
        shutil.copytree(folder, rest, copy_function=shutil.move)
    return failure
