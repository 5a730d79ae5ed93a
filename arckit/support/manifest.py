"""An output folder belongs to one job: the same job resumes there, any other is refused."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from filelock import FileLock, Timeout

from arckit.support.errors import InputError, OtherJob, RunError
from arckit.support.files import read_versioned, write_versioned
from arckit.support.settings import Settings, flatten

# A job has these settings only if they are set.
_OPTIONAL = (
    "views.extra",
    "format.",
    "train.layers",
    "train.muon_rounds",
    "train.refine",
    "stages",
)


@contextmanager
def claim(manifest: Path, job: Settings, outputs: list[str], node: int = 0) -> Iterator[None]:
    """Hold the folder of `manifest` for `job`, which is going to write `outputs` there."""
    folder = manifest.parent
    lock = FileLock(folder / f".lock-{node}", blocking=False)
    make_folder(folder)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder}: another run is using this folder") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    try:
        with FileLock(folder / ".lock"):  # the nodes of a run all arrive at once
            if manifest.exists():
                _check_same(manifest, job)
            elif taken := [name for name in outputs if (folder / name).exists()]:
                raise InputError(f"{folder}: would overwrite {taken[0]}; choose another folder")
            else:
                write_versioned(manifest, dict(job), indent=1)
        yield
    finally:
        lock.release()


@contextmanager
def claim_for_training(path: Path, job: Settings, out: str, rate: str) -> Iterator[None]:
    """A job that fails before its first checkpoint frees the folder. After NaN, lower `rate`."""
    with claim(path, job, [out], int(os.environ.get("RANK", 0))):
        try:
            yield
        except (InputError, RunError, FloatingPointError) as error:
            if not any(path.parent.glob("*.safetensors")):
                path.unlink(missing_ok=True)
            if isinstance(error, FloatingPointError):
                raise RunError(f"{error}; lower {rate}, or set model.dtype") from None
            raise


def holds(manifest: Path, job: Settings) -> bool:
    """Whether the folder was claimed for exactly this job."""
    return manifest.exists() and not differences(read_versioned(manifest), job)


def differences(before: Settings, now: Settings) -> dict[str, str]:
    """Between a stored job and this one, by dotted key and in words."""
    old, new = flatten(before), flatten(json.loads(json.dumps(now)))
    values = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in new | old}
    values.pop("format_version", None)
    return {key: f"{key} = {a}, not {b}" for key, (a, b) in values.items() if a != b}


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None


def _check_same(manifest: Path, job: Settings) -> None:
    shared = flatten(before := read_versioned(manifest)).keys() & flatten(job)
    for key, difference in differences(before, job).items():
        # A setting that is newer than the folder does not lock the folder's owner out.
        if key in shared or key.startswith(_OPTIONAL):
            cause = f"holds a run with {difference}"
            raise OtherJob(f"{manifest.parent}: {cause}; choose another folder")
