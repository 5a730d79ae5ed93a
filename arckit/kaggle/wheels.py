"""A kernel has no internet, so it installs its packages from an attached wheelhouse."""

import subprocess
import sys
import tempfile
from importlib import invalidate_caches
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from arckit.support.errors import InputError, RunError
from arckit.support.files import read_versioned

WHEEL_LIST = "wheelhouse.json"
_PIP_SECONDS = 1200


def install_wheelhouse(wheel_list: Path) -> None:
    """Install the wheels beside the image's packages, and put them first on the path.

    A wheel that fails does not keep out the others, as the model may well run without it.
    """
    errors = []
    for name in read_versioned(wheel_list)["wheels"]:
        try:
            sys.path.insert(0, _install(wheel_list.with_name(name)))
        except (InputError, RunError) as error:
            errors.append(error)
    invalidate_caches()
    if errors:
        raise errors[0]


def _install(wheel: Path) -> str:
    *_, tags = parse_wheel_filename(wheel.name)
    if tags.isdisjoint(sys_tags()):
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise InputError(f"{wheel}: not for Python {python} here; push the wheels kernel again")
    # By this name, a run knows that the files are a library and not the user's code.
    site = str(Path(tempfile.mkdtemp(prefix="arckit-"), "site-packages"))
    pip("install", "--no-index", "--no-deps", "--no-compile", "--target", site, str(wheel))
    return site


def pip(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-color", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_PIP_SECONDS)
    if done.returncode:
        raise RunError(f"pip {arguments[0]} failed: {' '.join(done.stderr.split())[-500:]}")
