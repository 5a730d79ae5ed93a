"""These tests are about what surrounds a rehearsal, so a stand-in runs the notebook."""

import os
import shutil
from pathlib import Path

import papermill
import pytest
from entries import build, refusal
from helpers import read, small_tasks, write

from arckit.cli import main
from arckit.kaggle import input_path
from arckit.llm.model_files import STARTER

ROOT = Path("build/rehearsal")
MOUNTED_TASKS = ROOT / "input/competitions/arc-prize-2024/arc-agi_test_challenges.json"


@pytest.fixture(autouse=True)
def runs(clone, monkeypatch):
    """Return the list that gets the parameters of each run of the notebook."""
    runs = []

    def execute(notebook, out, parameters, cwd, **_):
        runs.append(parameters)
        [sample] = Path(os.environ["ARCKIT_KAGGLE_ROOT"]).glob("input/*/*/sample_submission.json")
        shutil.copyfile(sample, cwd / "submission.json")
        write(cwd / "run/candidates/one.json", len(runs))
        shutil.copytree(STARTER, cwd / "tuned")

    monkeypatch.setattr(papermill, "execute_notebook", execute)
    return runs


def rehearse(*arguments):
    assert main(["kaggle", "rehearse", *map(str, arguments)]) == 0


def files():
    return {path: path.is_file() and path.read_bytes() for path in ROOT.rglob("*")}


def test_a_rehearsal_replaces_the_last_and_keeps_what_lies_beside_it():
    tasks = write(ROOT / "tasks.json", small_tasks(2).to_json())
    rehearse(tasks)
    notes = write(ROOT / "notes/later.json", "mine")
    rehearse(tasks)
    assert read(ROOT / "rerun/run/candidates/one.json") == 4
    assert read(notes) == "mine"
    assert not Path("build/rehearsal-2").exists()


def test_an_interrupted_rehearsal_is_replaced_too(monkeypatch):
    def interrupt(notebook, out, *_, **__):
        out.write_text("half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(papermill, "execute_notebook", interrupt)
        assert main(["kaggle", "rehearse"]) == 130
    rehearse()
    assert (ROOT / "rerun").exists()
    assert not (ROOT / "commit-run/__notebook__.ipynb").exists()


@pytest.mark.parametrize("is_later", [False, True])
@pytest.mark.parametrize(
    "name", ["working/mine.json", "input/a/b/mine.json", "rerun/run/candidates/one.json"]
)
def test_a_users_file_in_the_way_stays_where_it_is(name, is_later, capsys):
    if is_later:
        rehearse()
    write(ROOT / name, "mine")
    before = files()
    for _ in range(2):
        rehearse()
    assert files() == before
    assert f"{name} is not this command's to delete" in capsys.readouterr().out
    assert Path("build/rehearsal-2/rerun").exists()
    assert not Path("build/rehearsal-3").exists()


@pytest.mark.parametrize(
    "arguments", [[MOUNTED_TASKS], [MOUNTED_TASKS.parent], ["--model", ROOT / "rerun/tuned"]]
)
def test_an_input_is_kept_even_if_a_rehearsal_wrote_it(arguments):
    rehearse()
    before = files()
    rehearse(*arguments)
    assert files() == before


def test_the_starter_gets_the_preset_of_the_public_model_that_it_plays(runs):
    rehearse()
    assert runs[-1]["preset"] == "architects-plus"
    rehearse("--model", shutil.copytree(STARTER, "mine"))
    assert runs[-1]["preset"] is None
    build("--model", "someone/mine/Transformers/default/1")
    rehearse()
    assert runs[-1]["preset"] is None

    nvarc = "sorokin/qwen3_4b_grids15_sft139/Transformers/bfloat16/1"
    build("--stages", write("stages.json", [{"model": nvarc}, {"preset": "hrm"}]))
    rehearse()
    assert [stage["preset"] for stage in runs[-1]["stages"]] == ["nvarc-2025", "hrm"]


def test_a_mounted_folder_is_found_by_its_dataset_and_outlives_the_rehearsal(monkeypatch):
    table = write("tables/one.json", 1)
    build("--dataset", "someone/tables/2")
    for _ in range(2):
        rehearse("--mount", "SomeOne/tables=tables")
    monkeypatch.setenv("ARCKIT_KAGGLE_ROOT", str(ROOT))
    assert read(input_path("someone/tables") / "one.json") == 1
    rehearse()
    assert not (ROOT / "input/datasets").exists()
    assert read(table) == 1


@pytest.mark.parametrize(
    ("mount", "cause"),
    [
        ("someone/other=notebooks", "is not attached"),
        ("someone/tables", "expected OWNER/SLUG=DIR"),
        ("someone/tables=missing", "missing is not a folder"),
        ("someone/tables=.", "holds the rehearsal itself"),
    ],
)
def test_a_mount_that_kaggle_would_not_have_is_refused(mount, cause, capsys):
    build("--dataset", "someone/tables")
    assert cause in refusal(f"rehearse --mount {mount}", capsys)
