"""The wheelhouse: built by a kernel with internet, and installed from by one without."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import invalidate_caches
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from arckit.support.errors import InputError, RunError
from arckit.support.files import PathLike, read_json, read_versioned, write_versioned

MARKER = "wheelhouse.json"
REQUIREMENTS = (
    "transformers==5.17.0",
    "peft==0.22.0",
    "bitsandbytes==0.50.2",
    "accelerate==1.16.0",
)
_THE_IMAGES = ("torch", "triton", "nvidia-", "cuda-")  # matched to its GPU driver
_PIP_SECONDS = 1200


def build_wheelhouse(out: PathLike, requirements: Sequence[str] | None = None) -> list[str]:
    """Download what this environment lacks of `requirements`. Returns the wheels' names."""
    out, requirements = Path(out), requirements or REQUIREMENTS
    out.mkdir(parents=True, exist_ok=True)
    lacking = _lacking(requirements)
    if clashes := [pin for pin in lacking if pin.lower().startswith(_THE_IMAGES)]:
        raise InputError(f"requirements: they would replace the image's torch ({clashes[0]})")
    with tempfile.TemporaryDirectory(dir=out) as fresh:
        if lacking:
            _pip("wheel", "--no-deps", "--wheel-dir", fresh, *lacking)
        names = [wheel.replace(out / wheel.name).name for wheel in sorted(Path(fresh).iterdir())]
    write_versioned(out / MARKER, {"wheels": names}, indent=1)
    return names


def install_wheelhouse(marker: Path) -> None:
    """Install beside the image's packages, not over them, and put ours first on the path."""
    wheels = [marker.with_name(name) for name in read_versioned(marker)["wheels"]]
    supported = set(sys_tags())
    for wheel in wheels:
        if supported.isdisjoint(parse_wheel_filename(wheel.name)[3]):
            python = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise InputError(f"{wheel}: not for Python {python} here; push the wheels kernel again")
    if wheels:
        site = tempfile.mkdtemp(prefix="arckit-site-")
        _pip("install", "--no-index", "--no-deps", "--target", site, *map(str, wheels))
        sys.path.insert(0, site)
        invalidate_caches()


def _lacking(requirements: Sequence[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")  # not stdout, which pip colors in a notebook
        _pip("install", "--dry-run", "--report", str(report), "--", *requirements)
        return ["{name}=={version}".format(**p["metadata"]) for p in read_json(report)["install"]]


def _pip(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-color", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_PIP_SECONDS)
    if done.returncode:
        raise RunError(f"pip {arguments[0]} failed: {' '.join(done.stderr.split())[-500:]}")
