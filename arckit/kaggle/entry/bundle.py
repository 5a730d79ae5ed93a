"""The notebooks that are pushed.

Kaggle accepts a single notebook, so the parameters are written into it, and the library and the
user's own modules travel as text, in collapsed cells.
"""

import ast
import base64
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from arckit.kaggle.entry.extras import import_extra
from arckit.kaggle.entry.notebooks import assignments, read_cells
from arckit.kaggle.entry.pairs import KERNELSPEC
from arckit.kaggle.entry.project import METADATA, Project
from arckit.support.errors import InputError
from arckit.support.files import replacing, write_json
from arckit.support.imports import imported_files, is_library
from arckit.support.plugins import as_plugin

_PACKAGE = Path(__file__).parents[2]
_TEXT, _DATA = ("**/*.py", "support/*.json", "tasks/*.txt"), "llm/public/*.npy"
_ABOUT = """\
## The source

A push uploads one notebook, so the collapsed cells below hold the arckit library, one folder in
each, and any modules of your own. You can edit them or the parameters above, and run all again."""
_SETUP = """\
# `%%source PATH` saves its cell as a module. In a folder's cell, a heading begins each file.
import base64, pathlib, re, sys, tempfile
from IPython.core.inputtransformer2 import PromptStripper
from IPython.core.magic import no_var_expand, register_cell_magic

_library = pathlib.Path(tempfile.mkdtemp(prefix="arckit-"))
sys.path.insert(0, str(_library))
_steps = get_ipython().input_transformer_manager.cleanup_transforms  # they would strip ">>> "
_steps[:] = [step for step in _steps if not isinstance(step, PromptStripper)]


def _save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@register_cell_magic("source")
@no_var_expand
def _source(path, text):
    if path.endswith("/"):
        _, *parts = re.split(r"(?m)^# ==> (.+) <==\\n", text)
        for name, content in zip(parts[::2], parts[1::2]):
            _save(_library / path / name, content.encode())
    else:
        _save(pathlib.Path(path), text.encode())
    package = re.split("[/.]", path)[0]  # forget what an earlier run of this cell imported
    for module in [name for name in sys.modules if name.split(".")[0] == package]:
        del sys.modules[module]"""
# The wheelhouse is built on the kernel's own image, and only a GPU gets the GPU image.
_IMAGE = ("language", "kernel_type", "enable_gpu", "docker_image", "docker_image_pinning_type")
_COLLAPSED = {"jupyter": {"source_hidden": True}, "_kg_hide-input": True}


def build(project: Project, evaluation: Mapping[str, Any] | None = None) -> list[Path]:
    """Write the kernel, the one for its wheelhouse, and one with the parameters `evaluation`."""
    written = [_write(project.notebook, submit_notebook(project))]
    if project.wheels:
        metadata = {key: x for key, x in project.metadata.items() if key in _IMAGE}
        text = _bundle(project.folder / "notebooks" / "wheels.py", {"out": "."}, {})
        written.append(_write_kernel(project, "wheels", text, metadata | {"enable_internet": True}))
    if evaluation:
        if "evaluate" not in project.parameters:
            raise InputError(
                f"{project.script}: has no parameter evaluate to give to Kernel, as submit.py has"
            )
        text = submit_notebook(project, evaluation)
        written.append(_write_kernel(project, "evaluate", text, project.metadata))
    return written


def kernel_id(project: Project, kind: str) -> str:
    own = str(project.metadata.get("id"))
    if kind == "wheels" and not project.wheels:
        raise InputError(f"{METADATA}: kernel_sources names no wheels kernel")
    if kind == "wheels":
        return "/".join(f"{project.wheels}/".split("/")[:2])
    owner, _, slug = own.partition("/")
    return own if kind == "submit" else f"{owner}/{slug[:41].rstrip('-')}-{kind}"  # 50 at most


def _write_kernel(project: Project, kind: str, text: str, metadata: dict[str, Any]) -> Path:
    path = _write(project.folder / "build" / kind / f"{kind}.ipynb", text)
    name = kernel_id(project, kind)
    own = {"id": name, "title": name.partition("/")[2].replace("-", " "), "code_file": path.name}
    write_json(path.with_name(METADATA), {"is_private": True} | metadata | own, indent=2)
    return path


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_text(text, "utf-8")
    return path


def submit_notebook(project: Project, changes: Mapping[str, Any] | None = None) -> str:
    return _bundle(project.script, {**project.parameters, **(changes or {})}, own_files(project))


def own_files(project: Project) -> dict[str, Path]:
    """The user's modules that the settings name or the cells import, by path in the kernel."""
    root, files = project.folder.resolve(), dict[Path, Path]()
    plugins = [plugin for stage in project.stages for plugin in stage.config.plugins]
    for value in (x for stage in project.stages for x in stage.settings.values()):
        if re.search(r"(^|[\s,'\"\[])(/|~|\.\./)[^:,]*\.py:", str(value)):
            raise InputError(
                f"{project.place('settings')}: {value} must be a relative path within {root}"
            )
    for cell in _pushed_cells(project.script):
        if cell.cell_type == "code" and not cell.source.startswith("%%"):
            python = re.sub(r"(?m)^(\s*)[%!]\w.*", r"\1pass", cell.source)
            try:
                compile(python, root / "cell", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                # Jupyter starts in one, papermill in the other.
                for folder in (root / "notebooks", root):
                    files |= dict.fromkeys(imported_files(python, root / "cell", folder), folder)
            except SyntaxError as error:
                place = error.filename if Path(str(error.filename)).is_file() else project.script
                raise InputError(
                    f"{place}: {error.msg}, at {(error.text or '').strip()!r}"
                ) from None
            for name in re.findall(r"[\"']([\w/-]+\.py:\w+)[\"']", python):
                with suppress(InputError):  # it may be just text
                    plugins.append(as_plugin(name))
    files |= {
        Path(file): root for plugin in plugins for file in plugin.files if not is_library(file)
    }
    if outside := [file for file in files if not file.is_relative_to(root)]:
        raise InputError(
            f"{outside[0]}: the kernel imports it, but carries only files within {root}"
        )
    relative = (f.relative_to(top if f.is_relative_to(top) else root) for f, top in files.items())
    return dict(sorted(zip(map(Path.as_posix, relative), files, strict=True)))


def _pushed_cells(script: Path) -> list[Any]:
    return [cell for cell in read_cells(script) if "local" not in cell.metadata.get("tags", [])]


def _bundle(script: Path, parameters: Mapping[str, Any], own: Mapping[str, Path]) -> str:
    new, cells = import_extra("nbformat").v4, _pushed_cells(script)
    for cell in cells:
        cell.metadata = {"tags": cell.metadata.get("tags", [])}
        if "parameters" in cell.metadata["tags"]:
            cell.source = _assigned(cell.source, parameters, script)
    carried = [
        new.new_code_cell(text, metadata=_COLLAPSED | {"tags": []}) for text in _sources(own)
    ]
    code = [index for index, cell in enumerate(cells) if cell.cell_type == "code"]
    at = code[0] + ("parameters" in cells[code[0]].metadata["tags"])
    cells[at:at] = [new.new_markdown_cell(_ABOUT, metadata={"tags": []}), *carried]
    for index, cell in enumerate(cells):  # random ids would make each build differ
        cell.id = f"cell-{index}"
    notebook = new.new_notebook(cells=cells, metadata={"kernelspec": KERNELSPEC})
    return str(new.writes(notebook, split_lines=False))  # as the client sends it


def _assigned(source: str, values: Mapping[str, Any], script: Path) -> str:
    """The cell with these values in place of its own."""
    lines = source.encode().split(b"\n")  # ast counts in bytes
    nodes = sorted(
        assignments(source, script).items(), key=lambda x: (x[1].lineno, x[1].col_offset)
    )
    for name, node in reversed(nodes):
        if name in values:
            first, last = node.lineno - 1, node.end_lineno or node.lineno
            before, after = lines[first][: node.col_offset], lines[last - 1][node.end_col_offset :]
            lines[first:last] = [before + repr(values[name]).encode() + after]
    return b"\n".join(lines).decode()


def _sources(own: Mapping[str, Path]) -> Iterator[str]:
    yield _SETUP
    folders: dict[str, list[str]] = defaultdict(list)
    for path in sorted(path for pattern in _TEXT for path in _PACKAGE.glob(pattern)):
        folder = path.parent.relative_to(_PACKAGE.parent).as_posix()
        folders[folder].append(f"# ==> {path.name} <==\n{path.read_text('utf-8')}")
    yield from (f"%%source {folder}/\n{''.join(files)}" for folder, files in folders.items())
    lines = ["# Hashes of the public sets' pairs, for the warning about leakage."]
    for path in sorted(_PACKAGE.glob(_DATA)):
        name = path.relative_to(_PACKAGE.parent).as_posix()
        data = base64.encodebytes(path.read_bytes())
        lines.append(f'_save(_library / "{name}", base64.b64decode("""\n{data.decode()}"""))')
    yield "\n".join(lines)
    for name, path in own.items():  # IPython refuses a cell with nothing below its magic
        yield f"%%source {name}\n{decode_source(path.read_bytes()).rstrip() or '#'}\n"
