"""Pushing a kernel with Kaggle's own client, and preparing a model for upload."""

import re
import shlex
from pathlib import Path

from arckit.errors import InputError, RunError
from arckit.files import write_json
from arckit.hrm.files import MODEL as HRM_MODEL
from arckit.kaggle.bundle import WHEELS
from arckit.kaggle.project import PLACEHOLDER, SLUG, Project
from arckit.llm.folder import read_card


def push_kernel(project: Project) -> str:
    """Returns what to do next."""
    url, version = _push(project.folder)
    submit = [
        *("kaggle", "competitions", "submit", project.sources("competition")[0]),
        *("-k", project.metadata["id"], "-v", str(version), "-f", "submission.json"),
        *("-m", f"arckit {project.parameters.get('preset', 'starter')}"),
    ]
    return f"Pushed {url}\nOnce its commit run has succeeded:\n{shlex.join(submit)}"


def push_wheels(project: Project) -> str:
    if not project.wheels:
        raise InputError("kernel-metadata.json: kernel_sources names no wheels kernel")
    url, _ = _push(project.folder / WHEELS)
    return f"Pushed {url}\nOnce it has run:\narckit kaggle push"


def describe_model(folder: Path, owner: str, slug: str, license: str) -> str:
    """Write the two files that `kaggle models` needs. Returns the commands to run."""
    if not (is_hrm := (folder / HRM_MODEL).exists()):
        read_card(folder)
    if owner == PLACEHOLDER or not re.fullmatch(SLUG, owner):
        raise InputError("owner: give --owner YOUR_KAGGLE_NAME")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]*", slug):
        raise InputError(f"slug: expected lower-case letters, digits and hyphens, got {slug!r}")
    model = {
        "ownerSlug": owner,
        "slug": slug,
        "title": slug,
        "isPrivate": True,
        "description": "A model for ARC tasks, to be run with arckit.",
    }
    instance = {
        "ownerSlug": owner,
        "modelSlug": slug,
        "instanceSlug": "default",
        "framework": "pyTorch" if is_hrm else "transformers",
        "licenseName": license,
    }
    try:
        write_json(folder / "model-metadata.json", model, indent=2)
        write_json(folder / "model-instance-metadata.json", instance, indent=2)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    framework = "PyTorch" if is_hrm else "Transformers"
    path = shlex.quote(str(folder.resolve()))
    return (
        f"kaggle models create -p {path}\n"
        f"kaggle models instances create -p {path}\n"
        f"arckit kaggle push --model {owner}/{slug}/{framework}/default/1"
    )


def _push(folder: Path) -> tuple[str, int]:
    try:
        import kaggle  # late, because importing it authenticates
    except ImportError:
        raise InputError("pushing needs Kaggle's client: pip install '.[kaggle]'") from None
    if not kaggle.api.config_values.get("username"):
        raise InputError("no Kaggle credentials: run `kaggle auth login`, or set KAGGLE_API_TOKEN")
    try:
        response = kaggle.api.kernels_push(str(folder))
    except (OSError, ValueError) as error:
        raise RunError(f"the push failed: {error}") from None
    # The client exits 0 on all of these, and does not even print a rejected model.
    if response.error:
        raise RunError(f"Kaggle refused the kernel: {response.error}")
    for kind in ("competition", "dataset", "kernel", "model"):
        if rejected := getattr(response, f"invalid_{kind}_sources"):
            advice = "; has `arckit kaggle push --wheels` run?" if kind == "kernel" else ""
            raise RunError(f"Kaggle rejected the {kind} source {', '.join(rejected)}{advice}")
    return response.url, response.version_number
