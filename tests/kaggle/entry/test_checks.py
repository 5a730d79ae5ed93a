from pathlib import Path

import pytest
from entries import (
    add_cell,
    build,
    build_and_check,
    built_parameters,
    change_json,
    edit,
    edit_line,
    refusal,
)
from helpers import read, write

NVARC = "--model sorokin/qwen3_4b_grids15_sft139/Transformers/bfloat16/1"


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
        ({"code_file": "build/mine.ipynb"}, "notebooks/mine.py, which is missing"),
        ({"kernel_sources": []}, "lacks bitsandbytes"),
        ({"model_sources": ["a/b/Transformers/default/2"]}, "out of date"),
    ],
)
def test_mistakes_in_the_metadata(built, change, cause, capsys):
    metadata = read("kernel-metadata.json") | change
    present = {key: value for key, value in metadata.items() if value is not None}
    write("kernel-metadata.json", present)
    assert cause in refusal("check", capsys)


def test_the_hrm_needs_no_model_and_takes_no_language_model(built, capsys):
    build("--preset", "hrm")
    assert "give --model ''" in refusal("check", capsys)
    build_and_check("--model", "")
    assert built_parameters()["model"] == ""
    assert read("kernel-metadata.json")["model_sources"] == []
    build("--set", "hrm.training_tasks=mine")
    assert "hrm.training_tasks must be a path under /kaggle/" in refusal("check", capsys)


@pytest.mark.parametrize(
    ("name", "value"), [("limit", 4), ("model", "starter"), ("tasks", "mine.json"), ("workers", 0)]
)
def test_parameters_for_a_local_run_are_refused(built, name, value, capsys):
    change_json("kernel-parameters.json", {name: value})
    build()
    message = refusal("check", capsys)
    assert "kernel-parameters.json: " in message
    assert f" {name}" in message


def test_a_refusal_names_the_cell_if_the_value_is_from_there(built, capsys):
    edit_line("limit = None", "limit = 5")
    build()
    assert built_parameters()["limit"] == 5
    assert "submit.py: remove limit" in refusal("check", capsys)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--preset nvarc-2025", "nvarc-2025 is not for the model dfranzen/"),
        ("--preset starter", "use architects-plus"),
        (f"{NVARC} --preset architects-plus", "use nvarc-2025"),
        (f"{NVARC} --preset nvarc-2025", "does not fit a T4"),
        (NVARC, "preset nvarc-2025 does not fit a T4"),
        ("--set train.gradient_checkpointing=false", "does not fit the card"),
        ("--set model.dtype=bfloat16", "a T4 has no bfloat16"),
        ("--set model.backend=unsloth", "wheels.py leaves it out"),
    ],
)
def test_what_cannot_work_is_refused(built, options, cause, capsys):
    edit("notebooks/wheels.py", "unsloth = True", "unsloth = False")
    build(*options.split())
    assert cause in refusal("check", capsys)


@pytest.mark.parametrize(
    "options", ["--edition 2025", "--set model.nf4=true train.optimizer=adamw8bit"]
)
def test_the_advice_for_nvarcs_model_passes(built, options):
    build_and_check(*NVARC.split(), *options.split())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"competition": None}, "remove competition"),
        ({"wheels": "someone/other"}, "remove wheels"),
        ({"stages": []}, "expected a list of stages"),
        ({"seed": None}, "kernel-parameters.json: seed: expected a whole number"),
        ({"settings": {"solver": "mine.py:slove"}}, "the nearest is solve"),
        ({"settings": {"solver": "mine.py:solve"}}, "would not carry near"),
    ],
)
def test_parameters_that_cannot_work(built, change, cause, capsys):
    Path("mine.py").write_text("import sys\nsys.path.append('lib')\nimport near\nsolve = 1")
    change_json("kernel-parameters.json", change)
    assert cause in refusal("check", capsys)


def test_an_import_from_outside_the_entry_is_refused(built, tmp_path_factory, monkeypatch, capsys):
    outside = tmp_path_factory.mktemp("elsewhere") / "far.py"
    outside.write_text("def solve(task): ...")
    assert "must be a relative path" in refusal(f"build --set solver={outside}:solve", capsys)
    monkeypatch.syspath_prepend(outside.parent)
    add_cell("import far")
    assert "far.py: the kernel imports it, but carries only" in refusal("check", capsys)
