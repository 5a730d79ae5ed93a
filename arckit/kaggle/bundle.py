"""Building the single notebooks that Kaggle accepts: library embedded, parameters written in."""

import base64
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arckit.kaggle.project import METADATA, PARAMETERS, Project
from arckit.support.errors import InputError
from arckit.support.files import replacing, write_json
from arckit.support.settings import unknown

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
    source, cells = _source_cells(project.folder / "notebooks" / f"{name}.py"), []
    import nbformat  # it comes with jupytext

    for cell in source:
        if "local" not in (tags := cell.metadata.get("tags", [])):
            cells.append(cell)
        if "parameters" in tags:
            known = re.findall(r"^(\w+)\s*[:=]", cell.source, re.MULTILINE)
            if foreign := [key for key in parameters if key not in known]:
                problem = unknown("parameter", foreign[0], known)
                raise InputError(f"{project.folder / PARAMETERS}: {problem}")
            lines = (f"{key} = {value!r}" for key, value in parameters.items())
            cell.source = "\n".join([cell.source, "", "# On Kaggle", *lines])
            cells.append(nbformat.v4.new_code_cell(_UNPACK.format(_library())))
    for index, cell in enumerate(cells):  # random ids would make each build differ
        cell.update(id=f"cell-{index}", metadata={"tags": cell.metadata.get("tags", [])})
    return str(
        nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNELSPEC}))
    )


def _source_cells(script: Path) -> list[Any]:
    """Always from the script. An edit that only the paired notebook has must not be lost."""
    try:
        import jupytext
    except ImportError:
        raise InputError("building needs jupytext: pip install '.[kaggle]'") from None

    def read(path: Path) -> list[Any]:
        try:
            return list(jupytext.read(path).cells)
        except Exception as error:
            raise InputError(f"{path}: cannot read the notebook ({error})") from None

    def content(cells: list[Any]) -> list[Any]:
        return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in cells]

    cells, paired = read(script), script.with_suffix(".ipynb")
    is_newer = paired.exists() and paired.stat().st_mtime > script.stat().st_mtime
    if is_newer and content(read(paired)) != content(cells):
        raise InputError(f"{paired}: has edits that {script.name} lacks; run `make sync`")
    if sum("parameters" in tags for *_, tags in content(cells)) != 1:
        raise InputError(f"{script}: needs exactly one cell tagged parameters")
    return cells


def _library() -> str:
    """The sources, without weights. The same sources give the same bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("llm/public/*.npy")]):
            entry = zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()
