"""An entry as Windows keeps it gives the very kernel that it gives here."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from entries import add_cell, build, built_parameters, put, refusal
from helpers import ROOT, read, write

from arckit.cli import main

FILES = {
    "sub/mine.py": "from sub import near\n\ndef solve(task, table):\n    return 'é→'\n",
    "sub/near.py": "def merit(*arguments):\n    return 0\n",
    "sub/data/Table.txt": "one\ntwo é\n",
    "sub/data/search.sh": "#!/bin/sh\necho\n",
    "sub/data/weights": b"\0\r\n\n",
}


def make_entry(separator):
    """Write an entry into the working folder, and return the options that build it."""

    def path(name):
        return name.replace("/", separator)

    put(FILES)
    own = {"solver": path("sub/mine.py:solve"), "my.table": path("sub/data/Table.txt")}
    write("sub/stages.json", [{}, {"settings": own}])
    add_cell("import os\nprint('é→')")
    assert main(["sync"]) == 0
    options = ["--owner", "someone", "--evaluate", "--stages", path("sub/stages.json")]
    options += ["--include", path("./sub/data/"), "--set", path("score.rule=./sub/near.py:merit")]
    return options


def save_with_crlf(folder):
    for path in Path(folder).rglob("*"):
        if path.suffix in (".py", ".txt", ".sh", ".json", ".ipynb", ".toml"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def built_files():
    return {path: path.read_bytes() for path in Path("build").rglob("*") if path.is_file()}


@pytest.mark.parametrize("mode", [0o666, pytest.param(0o777, marks=pytest.mark.slow)], ids=oct)
def test_windows_paths_and_line_ends_give_the_same_kernel(mode, tmp_path, monkeypatch):
    for name in ("here", "windows"):
        assert main(["init", name]) == 0
    monkeypatch.chdir(tmp_path / "here")
    options = make_entry("/")
    Path("sub/data/search.sh").chmod(0o755)
    build(*options)
    expected = built_files()
    saved = read("kernel-parameters.json")

    checkout = tmp_path / "checkout"
    ignored = shutil.ignore_patterns("__pycache__", "starter")
    for name in ("arckit", "notebooks"):
        shutil.copytree(ROOT / name, checkout / name, ignore=ignored)
    save_with_crlf(checkout)
    monkeypatch.chdir(tmp_path / "windows")
    options = make_entry("\\")
    save_with_crlf(".")
    for path in filter(Path.is_file, Path().rglob("*")):
        path.chmod(mode)
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = os.environ | ascii_locale | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-m", "arckit", "kaggle", "build", *options]
    subprocess.run(command, env=environment, check=True)

    assert built_files() == expected
    assert read("kernel-parameters.json") == saved


def test_line_ends_within_a_notebooks_cells_change_nothing(built):
    expected = built_files()
    notebook = nbformat.read("notebooks/submit.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace("\n", "\r\n")
    nbformat.write(notebook, "notebooks/submit.ipynb")
    assert main(["sync"]) == 0
    build()
    assert built_files() == expected


def test_a_backslash_that_is_no_path_stays(built):
    put({"mine.py": "def solve(task, pattern): ..."})
    build("--set", "solver=mine.py:solve", "my.pattern=a\\d+")
    assert built_parameters()["settings"]["my.pattern"] == "a\\d+"


def test_a_mistake_in_the_stages_names_their_file(built, capsys):
    write("sub/stages.json", [{"settings": {"solver": "sub\\gone.py:solve"}}])
    message = refusal("build --stages sub\\stages.json", capsys)
    assert "sub/stages.json: stage 1: " in message
    assert "sub/gone.py" in message
