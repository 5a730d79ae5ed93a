"""Paired notebooks: reading their cells and parameters, and keeping each pair in sync."""

import ast
import json
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from arckit.support.errors import InputError, one_line

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
# Our parameters, as the cell of submit.py has them.
DEMO: dict[str, Any] = {"model": "starter", "preset": "starter", "settings": {}, "workers": 2}
DEMO |= {"seed": 0, "skip_faulty": False} | dict.fromkeys(["tasks", "solutions", "out", "limit"])
DEMO |= dict.fromkeys(["time_limit", "competition", "wheels", "evaluate", "stages"])


def read_cells(script: Path) -> list[Any]:
    """Always from the script. An edit that only the paired notebook has must not be lost."""
    jupytext = needed("jupytext")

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
        raise InputError(f"{paired}: has edits that {script.name} lacks; run `arckit sync`")
    if sum("parameters" in tags for *_, tags in content(cells)) != 1:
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


def needed(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"this needs {package}, which arckit's extra [kaggle] installs") from None


def sync(folder: Path = Path("notebooks")) -> None:
    """The newer file of each pair wins. A script without cells is a module, and is left alone."""
    scripts = {path for path in folder.glob("[!.]*.py") if re.search(rb"# ?%%", path.read_bytes())}
    paired = {path.with_suffix(".py") for path in folder.glob("[!.]*.ipynb")}
    if not scripts | paired:
        raise InputError(f"{folder}: no notebooks here; `arckit init .` writes them")
    for script in sorted(scripts | paired):
        path = script if script.exists() else script.with_suffix(".ipynb")
        kernel = ["--update-metadata", json.dumps({"kernelspec": KERNELSPEC})]
        options = [] if b"kernelspec" in path.read_bytes() else kernel
        jupytext = needed("jupytext.cli").jupytext
        try:
            jupytext(["--sync", *options, str(path)])
        except Exception as error:  # jupytext and nbformat have no common type
            raise InputError(f"{path}: cannot sync this pair ({one_line(error)})") from None
