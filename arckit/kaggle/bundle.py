"""Building the single notebooks that Kaggle accepts: library embedded, parameters written in."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arckit.errors import InputError
from arckit.files import replacing, write_json
from arckit.kaggle.project import METADATA, PARAMETERS, Project
from arckit.settings import unknown

WHEELS = Path("build", "wheels")
_PACKAGE = Path(__file__).parents[1]
_KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
_UNPACK = """\
# The arckit library. A push uploads this notebook and nothing else.
import base64, io, sys, tempfile, zipfile

_library = tempfile.mkdtemp(prefix="arckit-")
zipfile.ZipFile(io.BytesIO(base64.b64decode("{}"))).extractall(_library)
sys.path.insert(0, _library)"""


def build(project: Project) -> list[Path]:
    """Write the kernel, and the one that builds its wheelhouse."""
    notebooks = {project.notebook: submit_notebook(project)}
    if project.wheels:
        notebooks[project.folder / WHEELS / "wheels.ipynb"] = _bundle(
            project, "wheels", {"out": "."}
        )
    for path, text in notebooks.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(text)
    if project.wheels:
        write_json(project.folder / WHEELS / METADATA, _wheels_metadata(project), indent=2)
    return list(notebooks)


def submit_notebook(project: Project) -> str:
    attached = {
        "competition": next(iter(project.sources("competition")), None),
        "model": next(iter(project.sources("model")), ""),
        "wheels": project.wheels,
        "workers": None,
    }
    return _bundle(project, "submit", attached | project.parameters)


def _wheels_metadata(project: Project) -> dict[str, Any]:
    owner, slug, *_ = f"{project.wheels}/".split("/")
    # The same image as the kernel, so that the wheels fit it; only a GPU gets the GPU image.
    same = ("language", "kernel_type", "enable_gpu", "docker_image", "docker_image_pinning_type")
    return {
        "id": f"{owner}/{slug}",
        "title": slug.replace("-", " "),
        "code_file": "wheels.ipynb",
        "is_private": True,
        "enable_internet": True,
        **{key: project.metadata[key] for key in same if key in project.metadata},
    }


def _bundle(project: Project, name: str, parameters: Mapping[str, Any]) -> str:
    cells = []
    for kind, source, tags in _source_cells(project.folder / "notebooks" / f"{name}.py"):
        if "parameters" in tags:
            known = re.findall(r"^(\w+)\s*[:=]", source, re.MULTILINE)
            if foreign := [key for key in parameters if key not in known]:
                problem = unknown("parameter", foreign[0], known)
                raise InputError(f"{project.folder / PARAMETERS}: {problem}")
            lines = (f"{key} = {value!r}" for key, value in parameters.items())
            cells.append((kind, "\n".join([source, "", "# On Kaggle", *lines]), tags))
            cells.append(("code", _UNPACK.format(_library()), []))
        elif "local" not in tags:
            cells.append((kind, source, tags))
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": _KERNELSPEC},
        "cells": [
            {"id": f"cell-{index}", "cell_type": kind, "metadata": {"tags": tags}, "source": source}
            | ({"outputs": [], "execution_count": None} if kind == "code" else {})
            for index, (kind, source, tags) in enumerate(cells)
        ],
    }
    return json.dumps(notebook, indent=1)


def _source_cells(script: Path) -> list[tuple[str, str, list[str]]]:
    """Always from the script. An edit that only the paired notebook has must not be lost."""
    try:
        import jupytext
    except ImportError:
        raise InputError("building needs jupytext: pip install '.[kaggle]'") from None

    def cells(path: Path) -> list[tuple[str, str, list[str]]]:
        try:
            read = jupytext.read(path).cells
        except Exception as error:
            raise InputError(f"{path}: cannot read the notebook ({error})") from None
        return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in read]

    ours, paired = cells(script), script.with_suffix(".ipynb")
    if (
        paired.exists()
        and paired.stat().st_mtime > script.stat().st_mtime
        and cells(paired) != ours
    ):
        raise InputError(f"{paired}: has edits that {script.name} lacks; run `make sync`")
    if sum("parameters" in tags for *_, tags in ours) != 1:
        raise InputError(f"{script}: needs exactly one cell tagged parameters")
    return ours


def _library() -> str:
    """The sources, without weights. The same sources give the same bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("llm/public/*.npy")]):
            entry = zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()
