"""These helpers edit, build and read an entry in the working folder."""

import subprocess
import sys
from pathlib import Path

import nbformat
from helpers import read, write

from arckit.cli import main

SCRIPT = Path("notebooks/submit.py")
BUILT = Path("build/submit.ipynb")


def build(*options):
    assert main(["kaggle", "build", *options]) == 0


def build_and_check(*options):
    build(*options)
    assert main(["kaggle", "check"]) == 0


def refusal(command, capsys):
    """Return the message with which `arckit kaggle` refuses the command."""
    capsys.readouterr()
    assert main(["kaggle", *command.split()]) == 2
    return capsys.readouterr().err


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def edit_line(old, new):
    edit(SCRIPT, f"\n{old}", f"\n{new}")


def add_cell(source):
    SCRIPT.write_text(f"{SCRIPT.read_text()}\n# %%\n{source}\n")


def change_json(path, changes):
    write(path, read(path) | changes)


def built_parameters(path=BUILT):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    [cell] = [cell for cell in notebook.cells if "parameters" in cell.metadata.tags]
    parameters = {}
    exec(cell.source, parameters)
    return parameters


def source_cells(notebook=BUILT):
    cells = nbformat.read(notebook, 4).cells
    return [cell.source for cell in cells if "jupyter" in cell.metadata]


def unpack(folder, code="", notebook=BUILT):
    """Run the collapsed cells and then `code` in a new IPython, which starts in `folder`."""
    program = f"""
from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in {[*source_cells(notebook), code]!r}:
    shell.run_cell(cell).raise_error()
"""
    Path(folder).mkdir(exist_ok=True)
    command = [sys.executable, "-"]
    return subprocess.run(command, input=program, cwd=folder, capture_output=True, text=True)


def put(files):
    """Write each text or bytes at its path."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def unpacked(folder, notebook=BUILT, code=""):
    """Return the content of each file that the notebook puts into a new working folder."""
    done = unpack(folder, code, notebook)
    assert done.returncode == 0, done.stdout + done.stderr
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in files
        if not {".written-by-arckit", "__pycache__"} & set(path.parts)
    }
