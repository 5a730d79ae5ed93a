"""An online kernel builds the wheelhouse, from the packages that Kaggle's image lacks.

The image's torch and triton always stay, because they are matched to its GPU driver.
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from arckit.kaggle.wheels import WHEEL_LIST, pip
from arckit.kaggle.written import writing_into
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_json, write_versioned

REQUIREMENTS = (
    "transformers==5.17.0",
    "peft==0.22.0",
    "bitsandbytes==0.50.2",
    "accelerate==1.16.0",
)
UNSLOTH = ("unsloth==2026.10.9", "unsloth_zoo==2026.10.9", "trl==1.15.0", "datasets==4.8.5")
# unsloth declares these, but runs our models without them, and they would bring another torch.
_UNNEEDED = {"torchao", "torchvision", "xformers", "diffusers", "cut-cross-entropy"}
_MATCHED_TO_DRIVER = re.compile(r"torch|triton|(nvidia|cuda)-.*")


def build_wheelhouse(
    out: PathLike, requirements: Sequence[str] | None = None, unsloth: bool = True
) -> list[str]:
    """Download what this environment lacks of our pins and `requirements`, and name the wheels.

    A requirement takes the place of our pin for the same package.
    """
    own = [requirements] if isinstance(requirements, str) else requirements or []
    ours = [*REQUIREMENTS, *UNSLOTH] if unsloth else REQUIREMENTS
    pins = _missing_pins({_package(line): line for line in [*ours, *own]})
    for pin in pins:
        if _MATCHED_TO_DRIVER.fullmatch(_package(pin)):
            raise InputError(f"requirements: they would replace the image's torch ({pin})")

    with writing_into(Path(out)) as folder:
        if pins:
            pip("wheel", "--no-deps", "--wheel-dir", str(folder), *pins)
        names = sorted(wheel.name for wheel in folder.iterdir())
        write_versioned(folder / WHEEL_LIST, {"wheels": names}, indent=1)
    return names


def _missing_pins(wanted: dict[str, str]) -> list[str]:
    """Resolve the requirements. unsloth gets only those of its dependencies that it needs."""
    unsloth = [wanted.pop(name) for name in ("unsloth", "unsloth-zoo") if name in wanted]
    packages = _would_install(unsloth, "--no-deps")
    declared = [line for package in packages for line in package.get("requires_dist", [])]
    packages += _would_install([*wanted.values(), *filter(_is_needed, declared)])
    return [f"{package['name']}=={package['version']}" for package in packages]


def _package(requirement: str) -> str:
    """Return the package's name. A path or a URL has none, and stands for itself."""
    match = re.match(r"\s*([\w.-]+)\s*($|[\[(<>=!~;@])", requirement)
    return canonicalize_name(match[1]) if match else requirement


def _is_needed(requirement: str) -> bool:
    name = _package(requirement)
    if name in _UNNEEDED or name.startswith("unsloth"):
        return False
    return not _MATCHED_TO_DRIVER.fullmatch(name)


def _would_install(requirements: Sequence[str], *options: str) -> list[dict[str, Any]]:
    """Return the metadata of each package that pip would install."""
    if not requirements:
        return []
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")  # In a notebook, pip would color standard output.
        pip("install", "--dry-run", "--report", str(report), *options, "--", *requirements)
        return [package["metadata"] for package in read_json(report)["install"]]
