"""The wheelhouse, which gives the kernel its packages without internet.

An online kernel builds it on the same image, from what that image lacks. The image's torch and
triton always stay, because they are matched to its GPU driver.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from arckit.support.errors import InputError, RunError
from arckit.support.files import PathLike, read_json, read_versioned, write_versioned

MARKER = "wheelhouse.json"
REQUIREMENTS = (
    "transformers==5.17.0",
    "peft==0.22.0",
    "bitsandbytes==0.50.2",
    "accelerate==1.16.0",
)
UNSLOTH = ("unsloth==2026.10.9", "unsloth_zoo==2026.10.9", "trl==1.15.0", "datasets==4.8.5")
# unsloth declares these, but runs our models without them, and they would bring another torch.
_UNNEEDED = {"torchao", "torchvision", "xformers", "diffusers", "cut-cross-entropy"}
_THE_IMAGES = re.compile(r"torch|triton|(nvidia|cuda)-.*")
_PIP_SECONDS = 1200


def build_wheelhouse(
    out: PathLike, requirements: Sequence[str] | None = None, unsloth: bool = True
) -> list[str]:
    """Download what this environment lacks of our pins and `requirements`. Returns their names.

    A requirement takes the place of our pin for the same package.
    """
    (out := Path(out)).mkdir(parents=True, exist_ok=True)
    own = [requirements] if isinstance(requirements, str) else requirements or []
    wanted = {_name(line): line for line in (*REQUIREMENTS, *(UNSLOTH if unsloth else ()), *own)}
    bare = [wanted.pop(name) for name in ("unsloth", "unsloth-zoo") if name in wanted]
    packages = _lacking(bare, "--no-deps")
    needs = [need for package in packages for need in package.get("requires_dist", [])]
    packages += _lacking([*wanted.values(), *filter(_is_needed, needs)])
    pins = ["{name}=={version}".format(**package) for package in packages]
    if clashes := [pin for pin in pins if _THE_IMAGES.fullmatch(_name(pin))]:
        raise InputError(f"requirements: they would replace the image's torch ({clashes[0]})")
    with tempfile.TemporaryDirectory(dir=out) as fresh:
        if pins:
            _pip("wheel", "--no-deps", "--wheel-dir", fresh, *pins)
        names = [wheel.replace(out / wheel.name).name for wheel in sorted(Path(fresh).iterdir())]
    write_versioned(out / MARKER, {"wheels": names}, indent=1)
    return names


def install_wheelhouse(marker: Path) -> None:
    """Install beside the image's packages, not over them, and put ours first on the path.

    A wheel that fails does not keep out the others: the model may well run without it.
    """
    errors = []
    for name in read_versioned(marker)["wheels"]:
        try:
            sys.path.insert(0, _install(marker.with_name(name)))
        except (InputError, RunError) as error:
            errors.append(error)
    invalidate_caches()
    if errors:
        raise errors[0]


def _install(wheel: Path) -> str:
    if parse_wheel_filename(wheel.name)[3].isdisjoint(sys_tags()):
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise InputError(f"{wheel}: not for Python {python} here; push the wheels kernel again")
    site = tempfile.mkdtemp(prefix="arckit-site-")
    _pip("install", "--no-index", "--no-deps", "--no-compile", "--target", site, str(wheel))
    return site


def _name(requirement: str) -> str:
    """A path or a URL, which has no name, stands for itself."""
    match = re.match(r"\s*([\w.-]+)\s*($|[\[(<>=!~;@])", requirement)
    return canonicalize_name(match[1]) if match else requirement


def _is_needed(requirement: str) -> bool:
    name = _name(requirement)
    return not (name in _UNNEEDED or name.startswith("unsloth") or _THE_IMAGES.fullmatch(name))


def _lacking(requirements: Iterable[str], *options: str) -> list[dict[str, Any]]:
    """The metadata of what pip would install."""
    if not requirements:
        return []
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")  # not stdout, which pip colors in a notebook
        _pip("install", "--dry-run", "--report", str(report), *options, "--", *requirements)
        return [package["metadata"] for package in read_json(report)["install"]]


def _pip(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-color", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_PIP_SECONDS)
    if done.returncode:
        raise RunError(f"pip {arguments[0]} failed: {' '.join(done.stderr.split())[-500:]}")
