"""`arckit kaggle build`: the notebooks that are pushed.

Kaggle accepts a single notebook. So the parameters are written into it, and the library and the
user's own files travel in collapsed cells.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arckit.kaggle.entry.evaluation import Evaluation
from arckit.kaggle.entry.extras import import_extra
from arckit.kaggle.entry.included import find_included
from arckit.kaggle.entry.library import PACKAGE, library_files
from arckit.kaggle.entry.notebooks import as_python, has_tag, pushed_cells
from arckit.kaggle.entry.own_code import own_modules
from arckit.kaggle.entry.pairs import KERNELSPEC, read_notebook, unused_name
from arckit.kaggle.entry.portable import is_program, is_text, portable_content
from arckit.kaggle.entry.project import METADATA, Project
from arckit.kaggle.entry.source_cells import Cargo, Files, layouts
from arckit.kaggle.entry.template import template_folder
from arckit.kaggle.kernel import PUBLIC_HASHES
from arckit.kaggle.written import WrittenFiles, writing_into
from arckit.run.solvers import describe_solver
from arckit.solver import Description
from arckit.support.errors import InputError, printable

_ABOUT = """\
## The source

A push uploads one notebook, so the collapsed cells below hold the parts of the arckit library that
it uses, one folder in each, and any files of your own. You can edit the sources or the parameters
above, and run all again. To use other tasks, another solver or another part of the library, build
the notebook anew."""
_COLLAPSED = {"jupyter": {"source_hidden": True}, "_kg_hide-input": True, "tags": []}
# The wheelhouse is built on the kernel's own image, and only a GPU gets the GPU image.
_IMAGE_KEYS = ("language", "kernel_type", "enable_gpu", "docker_image", "docker_image_pinning_type")
_MAX_BYTES = 1_000_000
_MOST_TO_PACK = 64 * _MAX_BYTES  # More than this is refused without being read.


@dataclass(frozen=True)
class Bundle:
    """One kernel's notebook, and all that travels in it."""

    cells: Sequence[Any]
    python: str  # This is the code of those cells, without magics.
    modules: Mapping[str, Path] = field(default_factory=dict)  # that the user's code imports
    own_files: Files = field(default_factory=dict)  # those modules, and all else of the user's
    solvers: Sequence[Description] = ()
    is_evaluation: bool = False
    is_plain: bool = False  # It only runs one built-in solver, by the cells that we ship.

    def text(self) -> str:
        """Return the notebook, packed only as far as it must be. It depends on nothing else."""
        for sources in layouts(self._library(), self.own_files):
            text = self._notebook(sources)
            size = _size_as_pushed(text)
            if size < _MAX_BYTES:
                return text
        sizes = {name: len(file.content) for name, file in self.own_files.items()}
        sizes["the notebook's cells"] = sum(len(cell.source.encode()) for cell in self.cells)
        kernel = "the evaluation kernel" if self.is_evaluation else "the kernel"
        raise _too_large(f"{kernel} has {size:,} bytes even when it is packed", sizes)

    def _library(self) -> Files:
        own_code = [file.content for name, file in self.own_files.items() if name.endswith(".py")]
        programs = [self.python.encode(), *own_code]
        files = library_files(programs, self.solvers, self.is_evaluation, self.is_plain)
        if self.is_evaluation:  # The hashes of the public sets tell which tasks a model has seen.
            files += PUBLIC_HASHES.glob("*.npy")
        return _library_cargo(files)

    def _notebook(self, sources: Sequence[str]) -> str:
        nbformat = import_extra("nbformat").v4
        cells = [_without_outputs(cell) for cell in self.cells]
        about = nbformat.new_markdown_cell(_ABOUT, metadata={"tags": []})
        collapsed = [nbformat.new_code_cell(text, metadata=_COLLAPSED) for text in sources]
        position = _position_of_sources(cells)
        cells[position:position] = [about, *collapsed]
        for index, cell in enumerate(cells):
            cell.id = f"cell-{index}"  # Random ids would make each build differ.

        notebook = nbformat.new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC})
        return str(nbformat.writes(notebook, split_lines=False))


def solving_bundle(project: Project, evaluation: Evaluation | None = None) -> Bundle:
    """Return the kernel that is submitted, or else the one for this evaluation."""
    changes = evaluation or Evaluation({})
    parameters = project.parameters | changes.parameters
    is_evaluation = bool(parameters.get("evaluate") or parameters.get("solutions"))
    cells = pushed_cells(project.script, parameters, is_evaluation)
    python = as_python(cells, project.script)

    included = find_included(project).files
    modules = own_modules(project, python, included.values())
    own_files = _own_cargo(project, modules, included)
    own_files |= {name: Cargo(content, is_source=False) for name, content in changes.files.items()}

    has_our_cells = _code_of(cells) <= _shipped_code()
    is_plain = has_our_cells and not is_evaluation and _has_plain_parameters(project)
    solvers = [describe_solver(stage.config) for stage in project.stages]
    return Bundle(cells, python, modules, own_files, solvers, is_evaluation, is_plain)


def _own_cargo(
    project: Project, modules: Mapping[str, Path], included: Mapping[str, Path]
) -> dict[str, Cargo]:
    """An imported module travels as source, unless it needs its run bit or is not UTF-8."""
    paths = {**modules, **included}
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    if sum(sizes.values()) > _MOST_TO_PACK:
        raise _too_large("the kernel would have millions of bytes", sizes)

    cargo = {}
    for name, path in paths.items():
        try:
            content = portable_content(path)
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None
        is_executable = name in included and is_program(path, plain_file=project.folder / METADATA)
        is_source = name in modules and is_text(content) and not is_executable
        cargo[name] = Cargo(content, is_source, is_executable)
    return cargo


def _has_plain_parameters(project: Project) -> bool:
    parameters = project.parameters
    has_own_code = any(stage.config.plugins for stage in project.stages)
    has_own_input = parameters.get("stages") or parameters.get("tasks")
    return not (has_own_code or has_own_input or parameters.get("workers") == 0)


def _code_of(cells: Sequence[Any]) -> set[str]:
    code = (cell for cell in cells if cell.cell_type == "code")
    return {_source_of(cell) for cell in code if not has_tag(cell, "parameters")}


def _source_of(cell: Any) -> str:
    return str(cell.source).replace("\r\n", "\n")  # Editors on Windows save these within a cell.


def _shipped_code() -> set[str]:
    script = template_folder() / "notebooks" / "submit.py"
    return _code_of(read_notebook(script).cells)


def wheels_bundle(project: Project) -> Bundle:
    cells = pushed_cells(project.wheels_script, {"out": "."})
    return Bundle(cells, as_python(cells, project.wheels_script))


def build(project: Project, evaluation: Evaluation | None = None) -> list[Path]:
    """Write the kernel, the one for its wheelhouse, and one for any `evaluation`.

    Return the paths of their notebooks.
    """
    files = {project.notebook: solving_bundle(project).text()}
    if project.wheels:
        image = {key: value for key, value in project.metadata.items() if key in _IMAGE_KEYS}
        metadata = image | {"enable_internet": True}
        files |= _kernel_files(project, "wheels", wheels_bundle(project), metadata)
    if evaluation:
        _check_takes(project, evaluation)
        bundle = solving_bundle(project, evaluation)
        files |= _kernel_files(project, "evaluate", bundle, project.metadata)

    notebooks = [path for path in files if path.suffix == ".ipynb"]
    _set_aside_unrecorded(notebooks, project.build_folder)
    with writing_into(project.build_folder) as folder:
        for path, text in files.items():
            new = folder / path.relative_to(project.build_folder)
            new.parent.mkdir(exist_ok=True)
            new.write_bytes(text.encode())
    return notebooks


def _check_takes(project: Project, evaluation: Evaluation) -> None:
    for name in ("evaluate", "tasks", "solutions"):
        if evaluation.parameters.get(name) and name not in project.parameters:
            cause = f"has no parameter {name} to give to Kernel, as submit.py has"
            raise InputError(f"{project.script}: {cause}")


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
        if path.is_file() and path not in written and _is_build(path):
            copy = path.rename(unused_name(path))
            print(printable(f"Saved {path} as {copy}"))


def _is_build(notebook: Path) -> bool:
    content = notebook.read_bytes()
    return b'"%%source arckit/' in content or b'"%%packed library' in content


def _without_outputs(cell: Any) -> Any:
    """Return a copy that has only the cell's source and tags."""
    new_cell = getattr(import_extra("nbformat").v4, f"new_{cell.cell_type}_cell")
    return new_cell(_source_of(cell), metadata={"tags": cell.metadata.get("tags", [])})


def _position_of_sources(cells: Sequence[Any]) -> int:
    """The sources come before all code, except for a parameters cell at the top."""
    first = next(index for index, cell in enumerate(cells) if cell.cell_type == "code")
    return first + 1 if has_tag(cells[first], "parameters") else first


def _library_cargo(files: Iterable[Path]) -> dict[str, Cargo]:
    cargo = {}
    for path in files:
        content = portable_content(path)
        cargo[path.relative_to(PACKAGE.parent).as_posix()] = Cargo(content, is_text(content))
    return cargo


def _size_as_pushed(text: str) -> int:
    """Kaggle's client writes the notebook anew, with an escape for each letter beyond ASCII."""
    return max(len(text.encode()), len(json.dumps(json.loads(text))))


def _too_large(cause: str, sizes: Mapping[str, int]) -> InputError:
    """`cause` says how large the kernel is, and `sizes` how large the user's parts of it are."""
    largest = [f"{name} ({size:,} bytes)" for name, size in Counter(sizes).most_common(5)]
    total = sum(sizes.values())
    return InputError(
        f"{cause}, but Kaggle takes under {_MAX_BYTES:,}. Your part has {total:,} bytes, above "
        f"all {', '.join(largest)}. Upload large files as a Kaggle dataset, attach it with "
        "--dataset OWNER/SLUG, and find it with arckit.kaggle.input_path; --unset PATH takes back "
        "an --include"
    )
