import os
import shutil
from pathlib import Path

import nbformat
import pytest
from helpers import read, write

from arckit.cli import main
from arckit.llm.model_files import STARTER


def parameters():
    notebook = nbformat.read("build/submit.ipynb", 4)
    nbformat.validate(notebook)
    [cell] = [cell for cell in notebook.cells if "parameters" in cell.metadata.tags]
    exec(cell.source, names := {})
    return names


def refusal(command, capsys):
    capsys.readouterr()
    assert main(["kaggle", *command.split()]) == 2
    return capsys.readouterr().err


def edit(path, old, new, modified):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))
    os.utime(path, (modified, modified))


def test_a_fresh_clone_builds_the_winners_run_but_has_no_owner(clone, capsys):
    assert main(["kaggle", "build"]) == 0
    names = parameters()
    assert (names["preset"], names["time_limit"]) == ("architects-plus", "11h30m")
    assert (names["competition"], names["workers"]) == ("arc-prize-2024", None)
    assert names["model"].startswith("dfranzen/")
    assert "placeholder" in refusal("check", capsys)


def test_options_stay_in_force(built):
    assert main(["kaggle", "build", "--edition", "2026", "--set", "search.views=8"]) == 0
    assert main(["kaggle", "build", "--time-limit", "2h"]) == main(["kaggle", "check"]) == 0
    names, metadata = parameters(), read("kernel-metadata.json")
    assert (names["settings"], names["time_limit"]) == ({"search.views": "8"}, "2h")
    assert names["competition"] == "arc-prize-2026-arc-agi-2"
    assert (metadata["machine_shape"], names["wheels"]) == ("NvidiaL4", "someone/arckit-wheels")


def test_the_hrm_needs_no_model_and_takes_no_language_model(built, capsys):
    assert main(["kaggle", "build", "--preset", "hrm"]) == 0
    assert "give --model ''" in refusal("check", capsys)
    assert main(["kaggle", "build", "--model", ""]) == main(["kaggle", "check"]) == 0
    assert parameters()["model"] == "" and read("kernel-metadata.json")["model_sources"] == []
    assert main(["kaggle", "build", "--set", "hrm.training_tasks=mine"]) == 0
    assert "hrm.training_tasks must be a path under /kaggle/" in refusal("check", capsys)


def test_parameters_stay_text(built):
    text = "'\"\nraise SystemExit # {}"
    assert main(["kaggle", "build", "--model", text]) == 0
    assert parameters()["model"] == text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"enable_internet": None, "enable_intrenet": False}, "the nearest is enable_internet"),
        ({"enable_internet": None}, "enable_internet must be false"),
        ({"id_no": 7}, "remove id_no"),
        ({"id": "someone/abc"}, "5 or more"),
        ({"title": "Another name"}, "title must spell the slug"),
        ({"machine_shape": "NvidiaT4"}, "machine_shape must be NvidiaTeslaT4"),
        ({"competition_sources": []}, "competition_sources must hold one"),
        ({"model_sources": ["a/b/transformers/default/1"]}, "owner/model/Framework"),
        ({"model_sources": []}, "exactly one model"),
        ({"kernel_sources": "a/wheels"}, "must be a list"),
        ({"code_file": "notebooks/submit.ipynb"}, "code_file must be build/"),
        ({"model_sources": ["a/b/Transformers/default/2"]}, "out of date"),
    ],
)
def test_check(built, change, cause, capsys):
    metadata = read("kernel-metadata.json") | change
    write("kernel-metadata.json", {key: v for key, v in metadata.items() if v is not None})
    assert cause in refusal("check", capsys)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--time-limit 13h", "at most 12h"),
        ("--time-limit 11.5", "a unit"),
        ("--set serch.views=1", "nearest"),
    ],
)
def test_a_bad_option_is_not_saved(built, option, cause, capsys):
    assert cause in refusal(f"build {option}", capsys)
    assert main(["kaggle", "check"]) == 0


@pytest.mark.parametrize("change", [{"limit": 4}, {"model": "starter"}, {"tasks": "mine.json"}])
def test_parameters_for_a_local_run_are_refused(built, change, capsys):
    write("kernel-parameters.json", read("kernel-parameters.json") | change)
    assert main(["kaggle", "build"]) == 0
    assert f" {next(iter(change))}" in refusal("check", capsys)


def test_the_size_limit(built, capsys):
    edit("notebooks/submit.py", "seed = 0", "seed = 0  # " + "x" * 1_000_000, modified=4e9)
    assert main(["kaggle", "build"]) == 0
    assert "Kaggle takes under" in refusal("check", capsys)


def test_a_stale_half_of_the_pair_is_never_built(built, capsys):
    edit("notebooks/submit.py", "limit = None  # only", "limit = 5  # only", modified=4e9)
    assert main(["kaggle", "build"]) == 0 and parameters()["limit"] == 5
    edit("notebooks/submit.ipynb", "seed = 0", "seed = 1", modified=5e9)
    assert "make sync" in refusal("build", capsys)


def test_model_metadata(built, capsys):
    shutil.copytree(STARTER, "my model")
    assert main(["kaggle", "model", "my model", "--slug", "mine"]) == 0
    assert "my model'\narckit kaggle push --model someone/mine/Trans" in capsys.readouterr().out
    assert read("my model/model-metadata.json")["isPrivate"]
    assert read("my model/model-instance-metadata.json")["modelSlug"] == "mine"
