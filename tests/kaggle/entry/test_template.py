from pathlib import Path

import nbformat
from entries import SCRIPT
from helpers import read

from arckit.cli import main


def test_init_keeps_what_is_there_and_a_plain_script_becomes_a_notebook(built):
    script = "# %%\nprint('mine')\n"
    SCRIPT.write_text(script)
    Path("notebooks/submit.ipynb").unlink()
    Path("notebooks/helper.py").write_text("x = 1")
    assert main(["init", "."]) == 0
    assert read("kernel-metadata.json")["id"].startswith("someone/")

    assert main(["sync"]) == 0
    assert SCRIPT.read_text() == script
    assert not Path("notebooks/helper.ipynb").exists()
    notebook = nbformat.read("notebooks/submit.ipynb", 4)
    assert notebook.metadata.kernelspec.name == "python3"
    assert [cell.source for cell in notebook.cells] == ["print('mine')"]


def test_init_writes_nothing_through_a_link():
    Path("kernel-metadata.json").symlink_to("elsewhere.json")
    assert main(["init", "."]) == 0
    assert not Path("elsewhere.json").exists()
