from pathlib import Path

import nbformat
import pytest
from entries import (
    BUILT,
    add_cell,
    build,
    build_and_check,
    edit,
    refusal,
    source_cells,
    unpack,
)
from helpers import ROOT, read, write

from arckit.cli import main

WHEELS_METADATA = Path("build/wheels/kernel-metadata.json")


def test_the_kernel_unpacks_to_the_library_and_the_users_own_modules(built):
    own = {
        "mine.py": "from tools import deep\n\ndef solve(task):\n    return '$HOME {1}'\n",
        "tools/__init__.py": "#\n",
        "tools/deep.py": 'def f():\n  ...\nP = """\n>>> é\n# ==> other.py <==\n%magic\n"""\n',
        "notebooks/helper.py": "x = 1\n",
    }
    for name, text in (own | {"unused.py": "secret = 1"}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, "utf-8-sig", newline="\r\n")
    add_cell("import helper")
    build_and_check("--set", "solver=mine.py:solve", "--evaluate")
    notebook = "build/evaluate/evaluate.ipynb"
    assert max(len(line) for cell in source_cells(notebook) for line in cell.splitlines()) < 200

    library = Path(unpack("empty", "import helper, mine\nprint(_library)", notebook).stdout.strip())
    carried = [path.relative_to(library) for path in library.rglob("*.*")]
    assert {".py", ".txt", ".npy"} <= {path.suffix for path in carried}
    for path in carried:
        assert (library / path).read_bytes() == (ROOT / path).read_bytes()
    unpacked = {
        path.relative_to("empty").as_posix(): path.read_text()
        for path in Path("empty").rglob("*.py")
    }
    assert unpacked == own


def test_the_built_notebook_replaces_only_the_modules_that_it_wrote(built):
    first = b"solve = 1\r\n\r\n"
    Path("mine.py").write_bytes(first)
    build("--set", "solver=mine.py:solve")
    assert unpack(".").returncode == 0
    assert Path("mine.py").read_bytes() == first
    assert unpack("working").returncode == 0

    edit(BUILT, "solve = 1", "solve = 2")  # A user can do this in Kaggle's editor.
    assert unpack("working").returncode == 0
    assert Path("working/mine.py").read_text() == "solve = 2\n"
    assert "mine.py: differs from this notebook's copy" in unpack(".").stderr
    assert Path("mine.py").read_bytes() == first

    Path("working/mine.py").write_text("solve = 3")
    assert unpack("working").returncode == 1
    assert Path("working/mine.py").read_text() == "solve = 3"


@pytest.mark.parametrize(
    "cell",
    [
        "cards = !echo none\nimport helper",
        "!echo one \\\n    two\nimport helper",
        "for _ in range(2):\n    !echo one\nlen?\nimport helper",
        "if True:\n    cards = !echo none\nimport helper",
        "%%time\nimport helper",
        "%time import helper",
        "import asyncio, helper\nawait asyncio.sleep(0)",
    ],
)
def test_magics_are_kept_and_hide_no_import(clone, cell, capsys):
    Path("helper.py").write_text("x = 1")
    notebook = nbformat.read("notebooks/submit.ipynb", 4)
    notebook.cells += [nbformat.v4.new_code_cell(text) for text in ("%%bash\nls -l 'a'", cell)]
    nbformat.write(notebook, "notebooks/submit.ipynb")
    assert main(["sync"]) == 0
    build_and_check("--owner", "someone")
    assert "Carried helper.py" in capsys.readouterr().out
    assert nbformat.read(BUILT, 4).cells[-1].source == cell


def test_a_script_may_have_magics_both_commented_out_and_as_they_are(clone):
    add_cell("!echo one\n# !echo two")
    build()
    assert nbformat.read(BUILT, 4).cells[-1].source == "!echo one\n!echo two"


def test_outputs_are_not_pushed(built):
    notebook = nbformat.read("notebooks/submit.ipynb", 4)
    notebook.cells[-2].outputs = [nbformat.v4.new_output("stream", text="an output")]
    notebook.cells[-2].execution_count = 1
    nbformat.write(notebook, "notebooks/submit.ipynb")
    assert main(["kaggle", "check"]) == 0  # The build is not out of date.


def test_a_syntax_error_names_its_file(built, capsys):
    Path("helper.py").write_text("def f(:")
    add_cell("import helper")
    assert "helper.py: invalid syntax, at 'def f(:'" in refusal("build", capsys)
    add_cell("x = = 1")
    assert "submit.py: invalid syntax, at 'x = = 1'" in refusal("build", capsys)


def build_folder():
    return {path: path.read_bytes() for path in Path("build").rglob("*") if path.is_file()}


@pytest.mark.parametrize("path", [BUILT, WHEELS_METADATA, Path("build/wheels/wheels.ipynb")])
def test_a_build_replaces_no_file_that_was_edited(built, path, capsys):
    write(path, read(path) | {"mine": 1})
    before = build_folder()
    assert f"{path}: was edited" in refusal("build --owner other", capsys)
    assert build_folder() == before
    assert read("kernel-metadata.json")["id"].startswith("someone/")
    path.unlink()
    build_and_check("--owner", "other")


@pytest.mark.parametrize("path", [BUILT, WHEELS_METADATA])
@pytest.mark.parametrize("command", ["build", "rehearse"])
def test_a_build_replaces_no_file_that_the_user_made(clone, path, command, capsys):
    write(path, {"mine": 1})
    before = build_folder()
    assert f"{path}: is not arckit's" in refusal(command, capsys)
    assert build_folder() == before


def test_a_build_without_a_record_is_set_aside(built):
    Path("build/.written-by-arckit.json").unlink()
    before = BUILT.read_bytes()
    build_and_check("--time-limit", "2h")
    assert Path("build/submit.ipynb.1.bak").read_bytes() == before
