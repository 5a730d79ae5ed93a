"""Paired notebooks: reading their cells and parameters, and keeping each pair in sync."""

import ast
from pathlib import Path
from typing import Any

from arckit.kaggle.entry.pairs import NotebookPair, read_notebook
from arckit.support.errors import InputError

# Our parameters, as the cell of submit.py has them.
DEMO: dict[str, Any] = {"model": "starter", "preset": "starter", "settings": {}, "workers": 2}
DEMO |= {"seed": 0, "skip_faulty": False} | dict.fromkeys(["tasks", "solutions", "out", "limit"])
DEMO |= dict.fromkeys(["time_limit", "competition", "wheels", "evaluate", "stages"])


def read_cells(script: Path) -> list[Any]:
    """Always from the script. An edit that only the paired notebook has must not be lost."""
    pair = NotebookPair(script)
    if pair.edited_half() == pair.notebook:
        raise InputError(f"{pair.notebook}: has edits that {script.name} lacks; run `arckit sync`")
    cells = list(read_notebook(script).cells)
    if sum("parameters" in cell.metadata.get("tags", []) for cell in cells) != 1:
        raise InputError(f"{script}: needs exactly one cell tagged parameters")
    return cells


def assignments(source: str, script: Path) -> dict[str, ast.expr]:
    """The last one to each name in a parameters cell."""
    try:
        statements = ast.parse(source).body
    except SyntaxError as error:
        raise InputError(f"{script}: parameters, line {error.lineno}: {error.msg}") from None
    found = {}
    for line in statements:
        match line:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                found[name] = value
            case _ if (
                names := {n.id for n in ast.walk(line) if isinstance(n, ast.Name)} & DEMO.keys()
            ):
                cause = f"give {min(names)} by a plain assignment, so that it can be checked"
                raise InputError(f"{script}: parameters, line {line.lineno}: {cause}")
    return found


def cell_values(script: Path) -> dict[str, Any]:
    """A parameter of the user's own that is computed has the value `...`."""
    [cell] = [c for c in read_cells(script) if "parameters" in c.metadata.get("tags", [])]
    values = {}
    for name, node in assignments(cell.source, script).items():
        try:
            values[name] = ast.literal_eval(node)
        except (ValueError, TypeError):
            if name in DEMO:
                raise InputError(
                    f"{script}: {name} must be a plain value; compute it in a later cell"
                ) from None
            values[name] = ...
    return values
