"""A kernel is built from a notebook's cells, of which one assigns the parameters."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from arckit.kaggle.entry.extras import import_extra
from arckit.kaggle.entry.pairs import NotebookPair, read_notebook
from arckit.support.errors import InputError

# These are arckit's parameters, as the cell of submit.py has them for a run on the user's machine.
DEMO: dict[str, Any] = {
    "tasks": None,
    "solutions": None,
    "model": "starter",
    "preset": None,
    "settings": {},
    "stages": None,
    "out": None,
    "workers": 2,
    "time_limit": None,
    "limit": None,
    "seed": 0,
    "skip_faulty": False,
    "competition": None,
    "wheels": None,
    "evaluate": None,
}
# In a cell of one line, IPython takes these commands without their `%`.
_AUTOMAGIC = re.compile(r"(pip|conda|uv|cd|ls|cat|cp|mv|rm|mkdir|env|run) +[^=,( ].*\s*")


def read_cells(script: Path) -> list[Any]:
    """Read the cells of a pair, which may have an edit in its script but none in its notebook."""
    if not script.exists():
        raise InputError(f"{script}: no such file; `arckit sync` or `arckit init .` writes it")
    pair = NotebookPair(script)
    edited = pair.edited_half()
    if edited == pair.notebook:
        raise InputError(f"{pair.notebook}: has edits that {script.name} lacks; run `arckit sync`")
    # Of a pair in step we take the notebook, as a script cannot hold every magic exactly.
    notebook = pair.read_script() if edited else read_notebook(pair.notebook)
    cells = list(notebook.cells)
    if len([cell for cell in cells if has_tag(cell, "parameters")]) != 1:
        raise InputError(f"{script}: needs exactly one cell tagged parameters")
    return cells


def pushed_cells(
    script: Path, parameters: Mapping[str, Any], is_evaluation: bool = False
) -> list[Any]:
    """Return a kernel's cells, with its parameters written in.

    No kernel gets the cells tagged `local`, and only an evaluation gets those tagged `evaluation`.
    """
    cells = [cell for cell in read_cells(script) if not has_tag(cell, "local")]
    for cell in cells:
        if has_tag(cell, "parameters"):
            cell.source = _with_parameters(_without_magics(cell.source), parameters, script)
    return [cell for cell in cells if is_evaluation or not has_tag(cell, "evaluation")]


def has_tag(cell: Any, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def as_python(cells: list[Any], script: Path) -> str:
    """Return the code cells as one plain Python program, in which to look for imports."""
    pieces: list[str] = []
    for cell in cells:
        if cell.cell_type == "code":
            try:
                pieces += _python_in(cell.source)
            except SyntaxError as error:
                raise InputError(f"{script}: {describe_syntax_error(error)}") from None
    return "\n".join(pieces)


def describe_syntax_error(error: SyntaxError) -> str:
    line = (error.text or "").strip()
    return f"{error.msg}, at {line!r}"


def _without_magics(source: str) -> str:
    """Return the cell with each magic and shell command as the call that IPython makes of it."""
    transformer = import_extra("IPython.core.inputtransformer2").TransformerManager()
    return str(transformer.transform_cell(source)).removesuffix("\n")


def _python_in(source: str) -> Iterator[str]:
    """Yield the cell as IPython runs it, and then any code that it gives to a magic."""
    python = _without_magics(f"%{source}" if _AUTOMAGIC.fullmatch(source) else source)
    compile(python, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    yield python
    for node in ast.walk(ast.parse(python)):
        match node:
            case ast.Call(
                func=ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                args=[*_, ast.Constant(value=str(argument))],
            ):
                with suppress(SyntaxError):  # `%%time` takes Python, but `%%bash` does not.
                    yield from _python_in(argument)


def read_parameters(script: Path) -> dict[str, Any]:
    """Return the parameters cell's values. A computed one of the user's own has the value `...`."""
    [cell] = [cell for cell in read_cells(script) if has_tag(cell, "parameters")]
    values = {}
    for name, expression in _assignments(_without_magics(cell.source), script).items():
        try:
            values[name] = ast.literal_eval(expression)
        except (ValueError, TypeError):
            if name in DEMO:
                cause = f"{name} must be a plain value; compute it in a later cell"
                raise InputError(f"{script}: {cause}") from None
            values[name] = ...
    return values


def _with_parameters(source: str, values: Mapping[str, Any], script: Path) -> str:
    """Return the parameters cell with these values in place of its own. Its comments stay."""
    lines = source.encode().split(b"\n")  # ast counts columns in bytes.
    assignments = _assignments(source, script)

    def position(name: str) -> tuple[int, int]:
        return assignments[name].lineno, assignments[name].col_offset

    # Working from the end keeps the earlier positions true.
    for name in sorted(assignments.keys() & values.keys(), key=position, reverse=True):
        old = assignments[name]
        first = old.lineno - 1
        last = (old.end_lineno or old.lineno) - 1
        before = lines[first][: old.col_offset]
        after = lines[last][old.end_col_offset :]
        lines[first : last + 1] = [before + repr(values[name]).encode() + after]
    return b"\n".join(lines).decode()


def _assignments(source: str, script: Path) -> dict[str, ast.expr]:
    """Return the expression that a parameters cell assigns last to each name."""
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        raise InputError(f"{script}: parameters, line {error.lineno}: {error.msg}") from None

    assignments = {}
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                assignments[name] = value
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                assignments[name] = value
            case _:
                names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
                ours = names & DEMO.keys()
                if ours:
                    cause = f"give {min(ours)} by a plain assignment, so that it can be checked"
                    raise InputError(f"{script}: parameters, line {statement.lineno}: {cause}")
    return assignments
