"""A kernel's two files in the project folder, and the notebooks that are built from them.

Kaggle accepts a single notebook, so the library is embedded and the parameters are written in.
"""

import base64
import io
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arckit.config import Config
from arckit.presets import configure
from arckit.support.errors import InputError
from arckit.support.files import read_json, replacing, write_json
from arckit.support.settings import unknown

METADATA, PARAMETERS = "kernel-metadata.json", "kernel-parameters.json"
PLACEHOLDER = "YOUR_USERNAME"
SLUG = r"[A-Za-z0-9][\w.-]*"
EDITIONS = {  # the competition, and its machine
    "2024": ("arc-prize-2024", "NvidiaTeslaT4"),
    "2025": ("arc-prize-2025", "NvidiaL4"),
    "2026": ("arc-prize-2026-arc-agi-2", "NvidiaL4"),
}
WHEELS = Path("build", "wheels")
_PACKAGE = Path(__file__).parents[1]
_CARRIED = ("**/*.py", "support/*.json", "llm/public/*.npy")
_KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
_UNPACK = """\
# The arckit library. A push uploads this notebook and nothing else.
import base64, io, sys, tempfile, zipfile
_library = tempfile.mkdtemp(prefix="arckit-")
zipfile.ZipFile(io.BytesIO(base64.b64decode("{}"))).extractall(_library)
sys.path.insert(0, _library)"""


@dataclass
class Project:
    folder: Path
    metadata: dict[str, Any]
    parameters: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Project":
        if not (folder / METADATA).exists():
            raise InputError(f"{folder / METADATA}: no such file; run this in a clone of arckit")
        return cls(folder, _read_object(folder / METADATA), _read_object(folder / PARAMETERS))

    def save(self) -> None:
        for name, data in ((METADATA, self.metadata), (PARAMETERS, self.parameters)):
            if data != read_json(self.folder / name):
                write_json(self.folder / name, data, indent=2)

    @property
    def config(self) -> Config:
        given = self.parameters
        return configure(str(given.get("preset", "starter")), given.get("settings"))

    @property
    def owner(self) -> str:
        return str(self.metadata.get("id")).partition("/")[0]

    @property
    def notebook(self) -> Path:
        name = self.metadata.get("code_file")
        # It is overwritten by each build, so it must never be a source.
        if not isinstance(name, str) or not re.fullmatch(rf"build/{SLUG}\.ipynb", name):
            raise InputError(f"{self.folder / METADATA}: code_file must be build/NAME.ipynb")
        return self.folder / name

    @property
    def wheels(self) -> str | None:
        return next((name for name in self.sources("kernel") if "wheel" in name), None)

    def sources(self, kind: str) -> list[str]:
        names = self.metadata.get(f"{kind}_sources", [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise InputError(f"{self.folder / METADATA}: {kind}_sources must be a list of names")
        return names

    def set_owner(self, owner: str) -> None:
        if not re.fullmatch(SLUG, owner):
            raise InputError(f"owner: expected a Kaggle user name, got {owner!r}")
        old = (f"{self.owner}/", f"{PLACEHOLDER}/")

        def owned(name: str) -> str:
            return f"{owner}/{name.partition('/')[2]}" if name.startswith(old) else name

        self.metadata["kernel_sources"] = list(map(owned, self.sources("kernel")))
        self.metadata["id"] = owned(str(self.metadata.get("id")))

    def set_edition(self, edition: str) -> None:
        competition, self.metadata["machine_shape"] = EDITIONS[edition]
        self.metadata["competition_sources"] = [competition]


def _read_object(path: Path) -> dict[str, Any]:
    if not isinstance(data := read_json(path), dict):
        raise InputError(f"{path}: expected a JSON object")
    return data


def build(project: Project) -> list[Path]:
    """Write the kernel, and the one that builds its wheelhouse."""
    notebooks = {project.notebook: submit_notebook(project)}
    if project.wheels:
        wheels = project.folder / WHEELS
        notebooks[wheels / "wheels.ipynb"] = _bundle(project, "wheels", {"out": "."})
    for path, text in notebooks.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_text(text)
    if project.wheels:
        write_json(wheels / METADATA, _wheels_metadata(project), indent=2)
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
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": _KERNELSPEC})
    return str(nbformat.writes(notebook))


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
        for path in sorted(path for pattern in _CARRIED for path in _PACKAGE.glob(pattern)):
            entry = zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()
