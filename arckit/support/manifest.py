"""An output folder belongs to one job. The same job resumes there, and any other is refused."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from arckit.support.errors import InputError, OtherJob, RunError
from arckit.support.files import discard, read_versioned, write_versioned
from arckit.support.settings import OWN, Settings, flatten

# A job has these settings only if they are set.
_OPTIONAL = ("views.extra", "format.", "train.layers", "train.muon_")


@contextmanager
def holding(folder: Path, node: int = 0) -> Iterator[None]:
    """Make the folder, and keep any other command out of it."""
    lock = FileLock(folder / f".lock-{node}", blocking=False)
    make_folder(folder)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder}: another run is using this folder") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    try:
        yield
    finally:
        lock.release()


def claim(manifest: Path, job: Settings, outputs: Sequence[str]) -> None:
    """Give the folder to `job`, which is going to write files that match the patterns `outputs`."""
    with FileLock(manifest.with_name(".lock")):  # the nodes of a run all arrive at once
        if manifest.exists():
            _check_same(manifest, job)
        else:
            refuse_to_overwrite(manifest.parent, outputs)
            write_versioned(manifest, dict(job), indent=1)


def refuse_to_overwrite(folder: Path, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        for taken in folder.glob(pattern):
            name = taken.relative_to(folder)
            raise InputError(f"{folder}: would overwrite {name}; choose another folder")


@contextmanager
def claim_for_training(
    manifest: Path, job: Settings, out: str | Sequence[str], rate: str
) -> Iterator[None]:
    """A job that fails before its first checkpoint frees the folder. After NaN, lower `rate`."""
    with holding(manifest.parent, int(os.environ.get("RANK", 0))):
        claim(manifest, job, [out] if isinstance(out, str) else out)
        try:
            yield
        except (InputError, RunError, FloatingPointError) as error:
            if not any(manifest.parent.glob("*.safetensors")):
                manifest.unlink(missing_ok=True)
            if isinstance(error, FloatingPointError):
                raise RunError(f"{error}; lower {rate}, or set model.dtype") from None
            raise


def differences(stored: Settings, now: Settings) -> dict[str, str]:
    """Say in words, by dotted key, how a stored job differs from this one."""
    old = flatten(stored)
    new = flatten(json.loads(json.dumps(now)))
    found = {}
    for key in new | old:
        is_same = old.get(key) == new.get(key)
        if key.startswith(OWN):  # null is a value like any other there
            is_same = is_same and key in old and key in new
        if key != "format_version" and not is_same:
            found[key] = f"{key} = {old.get(key, 'unset')}, not {new.get(key, 'unset')}"
    return found


def make_folder(folder: Path) -> None:
    probe = folder / f".{uuid4().hex}"  # on Windows, `tempfile` retries a refusal almost for ever
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        discard(probe)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None


def _check_same(manifest: Path, job: Settings) -> None:
    stored = read_versioned(manifest)
    shared = flatten(stored).keys() & flatten(job)
    for key, difference in differences(stored, job).items():
        # A setting that is newer than the folder does not lock the folder's owner out.
        if key in shared or key.startswith(_OPTIONAL):
            cause = f"holds a run with {difference}"
            raise OtherJob(f"{manifest.parent}: {cause}; choose another folder")
