import os
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from helpers import read, write

from arckit.cli import main

SCRIPT = Path("notebooks/submit.py")
NOTEBOOK = Path("notebooks/submit.ipynb")
RECORD = Path("notebooks/.synced/submit.json")


@pytest.fixture(autouse=True)
def two_pairs(clone):
    for path in Path("notebooks").glob("[!.]*.*"):
        if path.stem not in ("submit", "wheels"):
            path.unlink()


def edit_script(path=SCRIPT, text="\n# %%\nfrom_editor = 41\n"):
    path.write_text(path.read_text() + text)


def edit_notebook(source="from_browser = 42"):
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(source))
    nbformat.write(notebook, NOTEBOOK)


def run_in_jupyter():
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.metadata.kernelspec.display_name = "Python 3 (ipykernel)"
    notebook.metadata.language_info = {"name": "python"}
    notebook.cells[-1].outputs = [nbformat.v4.new_output("stream", text="an output")]
    notebook.cells[-1].execution_count = 7
    notebook.cells[-1].metadata.scrolled = True
    nbformat.write(notebook, NOTEBOOK)


def touch(path):
    os.utime(path, (5e9, 5e9))


def pair_on_disk():
    return {path: path.read_bytes() for path in Path("notebooks").rglob("submit*")}


def refusal(capsys, *command):
    capsys.readouterr()
    before = pair_on_disk()
    assert main(command) == 2
    assert pair_on_disk() == before
    return capsys.readouterr().err


def test_a_new_entry_is_in_step():
    before = pair_on_disk()
    assert RECORD in before
    assert main(["sync"]) == 0
    assert pair_on_disk() == before


def test_the_notebook_follows_an_edited_script_and_keeps_its_outputs():
    edit_script()
    script = SCRIPT.read_bytes()
    run_in_jupyter()
    touch(NOTEBOOK)
    assert main(["sync"]) == 0
    assert SCRIPT.read_bytes() == script
    *_, old, new = nbformat.read(NOTEBOOK, 4).cells
    assert old.outputs[0].text == "an output"
    assert new.source == "from_editor = 41"


def test_the_script_follows_an_edited_notebook_and_keeps_its_layout():
    edit_script(text='\n# %% A title\nx = 1\n\n# %% [markdown]\n"""\nProse\n"""\n')
    assert main(["sync"]) == 0
    script = SCRIPT.read_text()
    edit_notebook()
    notebook = NOTEBOOK.read_bytes()
    touch(SCRIPT)
    assert main(["sync"]) == 0
    assert SCRIPT.read_text() == script + "\n# %%\nfrom_browser = 42\n"
    assert NOTEBOOK.read_bytes() == notebook


@pytest.mark.parametrize(
    ("converted", "edit", "text"),
    [(SCRIPT, edit_notebook, "from_browser"), (NOTEBOOK, edit_script, "from_editor")],
)
def test_line_ends_and_a_byte_order_mark_are_no_edit(converted, edit, text):
    converted.write_text(converted.read_text(), "utf-8-sig", newline="\r\n")
    edit()
    assert main(["sync"]) == 0
    assert text in SCRIPT.read_text()
    assert text in NOTEBOOK.read_text()


@pytest.mark.parametrize("command", [["sync"], ["kaggle", "build"], ["kaggle", "check"]])
def test_nothing_changes_if_both_were_edited(command, capsys):
    edit_script()
    edit_notebook()
    message = refusal(capsys, *command)
    assert "both were edited" in message
    assert "--keep" in message


def test_one_conflict_does_not_hold_up_the_other_pairs(capsys):
    edit_script()
    edit_notebook()
    edit_script(Path("notebooks/wheels.py"))
    refusal(capsys, "sync")
    assert "from_editor" in Path("notebooks/wheels.ipynb").read_text()


@pytest.mark.parametrize("spoil", [RECORD.unlink, lambda: RECORD.write_text("<<<<<<< HEAD")])
def test_without_a_record_only_equal_halves_are_taken(spoil, capsys):
    record = RECORD.read_bytes()
    spoil()
    assert main(["sync"]) == 0
    assert RECORD.read_bytes() == record
    spoil()
    edit_script()
    assert "no record" in refusal(capsys, "sync")


def test_a_record_of_a_later_release_is_not_replaced(capsys):
    write(RECORD, read(RECORD) | {"format_version": 2})
    assert "upgrade" in refusal(capsys, "sync")


def test_the_same_edit_in_both_is_no_conflict():
    edit_script()
    edit_notebook("from_editor = 41")
    assert main(["sync"]) == 0
    edit_notebook()
    assert main(["sync"]) == 0
    assert "from_browser" in SCRIPT.read_text()


@pytest.mark.parametrize(
    ("kept", "other", "text"),
    [(SCRIPT, NOTEBOOK, "from_editor"), (NOTEBOOK, SCRIPT, "from_browser")],
)
def test_choosing_a_half_saves_the_other(kept, other, text):
    edit_script()
    edit_notebook()
    lost = other.read_bytes()
    for _ in range(2):
        assert main(["sync", "--keep", str(kept)]) == 0
    assert text in other.read_text()
    assert Path(f"{other}.1.bak").read_bytes() == lost
    assert main(["sync"]) == 0


def test_keep_takes_one_half_of_a_pair(capsys):
    assert "not both" in refusal(capsys, "sync", "--keep", str(SCRIPT), str(NOTEBOOK))
    assert "is not a notebook's" in refusal(capsys, "sync", "--keep", "kernel-metadata.json")


def test_a_broken_notebook_is_replaced_only_when_asked(capsys):
    NOTEBOOK.write_text("<<<<<<< HEAD\n" + NOTEBOOK.read_text())
    assert f"{NOTEBOOK}: line 1: the marker of a merge conflict" in refusal(capsys, "sync")
    assert main(["sync", "--keep", str(SCRIPT)]) == 0
    nbformat.validate(nbformat.read(NOTEBOOK, 4))


CONFLICT = "<<<<<<< HEAD\nx = 1\n=======\nx = 2\n>>>>>>> theirs"


@pytest.mark.parametrize("command", [["sync"], ["kaggle", "build"]])
@pytest.mark.parametrize(
    ("spoil", "place"),
    [
        (lambda: edit_script(text=f"\n# %%\n{CONFLICT}"), f"{SCRIPT}: line "),
        (lambda: edit_script(text=f"\n# %% [markdown]\n{CONFLICT}"), f"{SCRIPT}: line "),
        (lambda: edit_notebook(CONFLICT), f"{NOTEBOOK}: cell "),
    ],
)
def test_a_merge_conflict_is_blamed_on_its_own_half_and_never_copied(spoil, place, command, capsys):
    spoil()
    message = refusal(capsys, *command)
    assert place in message and "merge conflict" in message


@pytest.mark.parametrize(
    "source",
    [
        "cards = !echo none\nprint(cards)",
        "!echo one \\\n    two",
        "for name in 'ab':\n    found = !ls {name}\n    # other = !ls",
        "pip install numpy",
        f"prompt = '''\n{CONFLICT}\n'''",
    ],
)
def test_what_ipython_runs_survives_an_edit_of_the_script_and_a_build(source):
    edit_notebook(source)
    assert main(["sync"]) == 0
    edit_script()
    assert main(["kaggle", "build"]) == 0
    assert main(["sync"]) == 0
    for path in (NOTEBOOK, "build/submit.ipynb"):
        assert source in [cell.source for cell in nbformat.read(path, 4).cells]


def test_the_parameters_cell_may_hold_a_shell_command():
    SCRIPT.write_text(SCRIPT.read_text().replace("seed = 0", "# cards = !echo none\nseed = 3"))
    assert main(["kaggle", "build"]) == 0
    cells = nbformat.read("build/submit.ipynb", 4).cells
    [source] = [cell.source for cell in cells if "parameters" in cell.metadata.tags]
    values = {"get_ipython": lambda: SimpleNamespace(getoutput=str.split)}
    exec(source, values)
    assert (values["cards"], values["seed"], values["workers"]) == (["echo", "none"], 3, None)


def test_init_and_sync_write_the_same_bytes_with_the_defaults_of_windows(monkeypatch):
    def as_on_windows(path, text, encoding="cp1252", errors=None, newline="\r\n"):
        return write_text(path, text, encoding, errors, newline)

    edit_notebook("größe = '→'")
    write_text = Path.write_text
    monkeypatch.setattr(Path, "write_text", as_on_windows)
    assert main(["sync"]) == 0
    assert SCRIPT.read_bytes().endswith("\n# %%\ngröße = '→'\n".encode())
    assert main(["init", "new"]) == 0
    assert not any(b"\r" in path.read_bytes() for path in Path("new").rglob("*") if path.is_file())


@pytest.mark.parametrize("missing", [SCRIPT, NOTEBOOK])
def test_a_missing_half_is_written(missing):
    script = SCRIPT.read_text()
    missing.unlink()
    assert main(["sync"]) == 0
    assert SCRIPT.read_text() == script
    assert NOTEBOOK.exists()


def test_a_build_goes_by_content_too(capsys):
    edit_script()
    touch(NOTEBOOK)
    assert main(["kaggle", "build"]) == 0
    assert "from_editor" in Path("build/submit.ipynb").read_text()
    assert main(["sync"]) == 0
    edit_notebook()
    touch(SCRIPT)
    assert "has edits that submit.py lacks" in refusal(capsys, "kaggle", "build")


def test_init_writes_no_record_for_the_users_own_pair(capsys):
    edit_script()
    RECORD.unlink()
    assert main(["init", "."]) == 0
    assert "no record" in refusal(capsys, "sync")
