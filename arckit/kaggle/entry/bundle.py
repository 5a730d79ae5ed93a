"""`arckit kaggle build`: the notebooks that are pushed.

Kaggle accepts a single notebook. So the parameters are written into it, and the library and the
user's own modules travel as text, in collapsed cells.
"""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from arckit.kaggle.entry.extras import import_extra
from arckit.kaggle.entry.library import PACKAGE, library_files
from arckit.kaggle.entry.notebooks import as_python, has_tag, pushed_cells
from arckit.kaggle.entry.own_code import own_files
from arckit.kaggle.entry.pairs import KERNELSPEC, read_notebook, unused_name
from arckit.kaggle.entry.project import METADATA, Project
from arckit.kaggle.entry.template import template_folder
from arckit.kaggle.kernel import PUBLIC_HASHES
from arckit.kaggle.written import WrittenFiles, writing_into
from arckit.run.solvers import describe_solver
from arckit.solver import Description
from arckit.support.errors import InputError, printable

_ABOUT = """\
## The source

A push uploads one notebook, so the collapsed cells below hold the parts of the arckit library that
it uses, one folder in each, and any modules of your own. You can edit them or the parameters above,
and run all again. To use another solver or another part of the library, build the notebook anew."""
_UNPACKING_CELL = Path(__file__).with_name("unpacking_cell.txt")
_COLLAPSED = {"jupyter": {"source_hidden": True}, "_kg_hide-input": True, "tags": []}
# The wheelhouse is built on the kernel's own image, and only a GPU gets the GPU image.
_IMAGE_KEYS = ("language", "kernel_type", "enable_gpu", "docker_image", "docker_image_pinning_type")


@dataclass(frozen=True)
class Bundle:
    """One kernel's notebook, and all that travels in it."""

    cells: Sequence[Any]
    python: str  # This is the code of those cells, without magics.
    own_files: Mapping[str, Path] = field(default_factory=dict)  # by path in the kernel
    solvers: Sequence[Description] = ()
    is_evaluation: bool = False
    is_plain: bool = False  # It only runs one built-in solver, by the cells that we ship.

    def text(self) -> str:
        """Return the notebook as Kaggle's client sends it. The same inputs give the same text."""
        nbformat = import_extra("nbformat").v4
        cells = [_without_outputs(cell) for cell in self.cells]
        about = nbformat.new_markdown_cell(_ABOUT, metadata={"tags": []})
        sources = [nbformat.new_code_cell(text, metadata=_COLLAPSED) for text in self._sources()]
        position = _position_of_sources(cells)
        cells[position:position] = [about, *sources]
        for index, cell in enumerate(cells):
            cell.id = f"cell-{index}"  # Random ids would make each build differ.

        notebook = nbformat.new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC})
        return str(nbformat.writes(notebook, split_lines=False))

    def _sources(self) -> Iterator[str]:
        """Yield the text of each collapsed cell."""
        own = {name: decode_source(path.read_bytes()) for name, path in self.own_files.items()}
        yield _UNPACKING_CELL.read_text("utf-8").rstrip()
        programs = [self.python, *own.values()]
        files = library_files(programs, self.solvers, self.is_evaluation, self.is_plain)
        yield from _library_cells(files)
        if self.is_evaluation:
            yield _hashes_cell()
        for name, source in own.items():
            body = source.rstrip() or "#"  # IPython refuses a cell with nothing below its magic.
            yield f"%%source {name}\n{body}\n"


def solving_bundle(project: Project, changes: Mapping[str, Any] | None = None) -> Bundle:
    """Return the kernel that is submitted, or the one with these changes to its parameters."""
    parameters = {**project.parameters, **(changes or {})}
    is_evaluation = bool(parameters.get("evaluate") or parameters.get("solutions"))
    cells = pushed_cells(project.script, parameters, is_evaluation)
    python = as_python(cells, project.script)
    return Bundle(
        cells,
        python,
        own_files=own_files(project, python),
        solvers=[describe_solver(stage.config) for stage in project.stages],
        is_evaluation=is_evaluation,
        is_plain=_has_plain_parameters(project) and _code_of(cells) <= _shipped_code(),
    )


def _has_plain_parameters(project: Project) -> bool:
    parameters = project.parameters
    has_own_code = any(stage.config.plugins for stage in project.stages)
    return not (has_own_code or parameters.get("stages") or parameters.get("workers") == 0)


def _code_of(cells: Sequence[Any]) -> set[str]:
    code = (cell for cell in cells if cell.cell_type == "code")
    return {cell.source for cell in code if not has_tag(cell, "parameters")}


def _shipped_code() -> set[str]:
    script = template_folder() / "notebooks" / "submit.py"
    return _code_of(read_notebook(script).cells)


def wheels_bundle(project: Project) -> Bundle:
    cells = pushed_cells(project.wheels_script, {"out": "."})
    return Bundle(cells, as_python(cells, project.wheels_script))


def build(project: Project, evaluation: Mapping[str, Any] | None = None) -> list[Path]:
    """Write the kernel, the one for its wheelhouse, and one with the parameters `evaluation`.

    Return the paths of their notebooks.
    """
    files = {project.notebook: solving_bundle(project).text()}
    if project.wheels:
        image = {key: value for key, value in project.metadata.items() if key in _IMAGE_KEYS}
        metadata = image | {"enable_internet": True}
        files |= _kernel_files(project, "wheels", wheels_bundle(project), metadata)
    if evaluation:
        if "evaluate" not in project.parameters:
            cause = "has no parameter evaluate to give to Kernel, as submit.py has"
            raise InputError(f"{project.script}: {cause}")
        bundle = solving_bundle(project, evaluation)
        files |= _kernel_files(project, "evaluate", bundle, project.metadata)

    notebooks = [path for path in files if path.suffix == ".ipynb"]
    _set_aside_unrecorded(notebooks, project.build_folder)
    with writing_into(project.build_folder) as folder:
        for path, text in files.items():
            new = folder / path.relative_to(project.build_folder)
            new.parent.mkdir(exist_ok=True)
            new.write_text(text, "utf-8")
    return notebooks


def _kernel_files(
    project: Project, kind: str, bundle: Bundle, metadata: dict[str, Any]
) -> dict[Path, str]:
    """Return the notebook and the metadata of a kernel that has a folder of its own."""
    notebook = project.build_folder / kind / f"{kind}.ipynb"
    kernel = project.kernel_id(kind)
    title = kernel.partition("/")[2].replace("-", " ")
    names = {"id": kernel, "title": title, "code_file": notebook.name}
    metadata = {"is_private": True} | metadata | names
    return {
        notebook: bundle.text(),
        notebook.with_name(METADATA): json.dumps(metadata, indent=2) + "\n",
    }


def _set_aside_unrecorded(notebooks: Sequence[Path], folder: Path) -> None:
    """Rename each build of which there is no record, as it may have been edited or not."""
    written = WrittenFiles(folder)
    for path in notebooks:
        if path.is_file() and path not in written and b'"%%source arckit/' in path.read_bytes():
            print(printable(f"Saved {path} as {path.rename(unused_name(path))}"))


def _without_outputs(cell: Any) -> Any:
    """Return a copy that has only the cell's source and tags."""
    new_cell = getattr(import_extra("nbformat").v4, f"new_{cell.cell_type}_cell")
    return new_cell(cell.source, metadata={"tags": cell.metadata.get("tags", [])})


def _position_of_sources(cells: Sequence[Any]) -> int:
    """The sources come before all code, except for a parameters cell at the top."""
    first = next(index for index, cell in enumerate(cells) if cell.cell_type == "code")
    return first + 1 if has_tag(cells[first], "parameters") else first


def _library_cells(files: Sequence[Path]) -> Iterator[str]:
    folders: dict[str, list[str]] = defaultdict(list)
    for path in files:
        folders[_in_library(path.parent)].append(
            f"# ==> {path.name} <==\n{path.read_text('utf-8')}"
        )
    for folder, texts in folders.items():
        yield f"%%source {folder}/\n{''.join(texts)}"


def _hashes_cell() -> str:
    lines = ["# These hashes of the public sets' pairs tell which tasks a model has seen."]
    lines.append("import base64")
    for path in sorted(PUBLIC_HASHES.glob("*.npy")):
        data = base64.encodebytes(path.read_bytes()).decode()
        lines.append(f'_save(_library / "{_in_library(path)}", base64.b64decode("""\n{data}"""))')
    return "\n".join(lines)


def _in_library(path: Path) -> str:
    return Path("arckit", path.relative_to(PACKAGE)).as_posix()
