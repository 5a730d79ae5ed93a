from pathlib import Path

import nbformat
import pytest
from entries import (
    SCRIPT,
    build,
    build_and_check,
    built_parameters,
    change_json,
    edit_line,
    refusal,
)
from helpers import read, write

from arckit.cli import main
from arckit.kaggle.entry.notebooks import DEMO, read_parameters
from arckit.kaggle.entry.project import SHIPPED, Project


def test_a_fresh_clone_builds_the_winners_run_but_has_no_owner(clone, capsys):
    build()
    assert "follows the model, which should give 'architects-plus'" in capsys.readouterr().out
    parameters = built_parameters()
    assert parameters["model"].startswith("dfranzen/")
    assert parameters["preset"] is None
    assert parameters["time_limit"] == "11h30m"
    assert parameters["competition"] == "arc-prize-2024"
    assert parameters["workers"] is None
    assert "placeholder" in refusal("check", capsys)


def test_our_tables_hold_what_we_ship(clone):
    assert read_parameters(SCRIPT) == DEMO
    assert Project.read(Path()).parameters.items() >= SHIPPED.items()


def test_an_entry_that_pins_the_presets_builds_with_that_of_its_file(built):
    edit_line("preset = None", 'preset = "starter"')
    change_json("kernel-parameters.json", {"preset": "architects-plus"})
    build_and_check()
    assert built_parameters()["preset"] == "architects-plus"
    edit_line('preset = "starter"', 'preset = "poe-2025"')
    build_and_check()
    assert built_parameters()["preset"] == "poe-2025"


def test_the_cell_may_ask_for_the_starters_preset(built):
    edit_line("preset = None", 'preset = "starter"')
    build_and_check("--model", "someone/mine/Transformers/default/1")
    assert built_parameters()["preset"] == "starter"


def test_options_stay_in_force(built):
    build("--edition", "2026", "--set", "search.views=8")
    build_and_check("--time-limit", "2h")
    parameters = built_parameters()
    assert parameters["settings"] == {"search.views": "8"}
    assert parameters["time_limit"] == "2h"
    assert parameters["competition"] == "arc-prize-2026-arc-agi-2"
    assert parameters["wheels"] == "someone/arckit-wheels"
    assert read("kernel-metadata.json")["machine_shape"] == "NvidiaL4"


def test_parameters_stay_text(built):
    text = "'\"\nraise SystemExit # {}"
    build("--model", text)
    assert built_parameters()["model"] == text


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


def test_an_edit_in_the_cell_is_what_runs(built, capsys):
    edit_line("seed = 0", "seed = 7")
    edit_line("settings: dict[str, object] = {}", 'settings = {\n  "search": {"views": 3},  # é\n}')
    capsys.readouterr()
    build_and_check("--set", "score.views=2")
    shown = capsys.readouterr().out
    assert built_parameters()["seed"] == 7
    assert built_parameters()["settings"] == {"score.views": "2", "search.views": 3}
    assert "seed = 7, from notebooks/submit.py" in shown
    assert "score.views = '2', from kernel-parameters.json" in shown
    message = refusal("build --set search.views=4", capsys)
    assert "search.views is 3 here, but '4' in kernel-parameters.json" in message


def test_the_cell_does_not_silently_overrule_an_option(built, capsys):
    edit_line("preset = None", 'preset = "poe-2025"')
    message = refusal("build --preset architects-plus", capsys)
    assert "submit.py: sets preset to 'poe-2025'" in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("seed = 3 + len('four')", "seed must be a plain value"),
        ("seed = 0\nif True: limit = 3", "give limit by a plain assignment"),
    ],
)
def test_nothing_in_the_cell_gets_past_the_check(built, line, cause, capsys):
    edit_line("seed = 0", line)
    assert cause in refusal("build", capsys)


def test_a_saved_setting_can_be_taken_back(built, capsys):
    build("--set", "search.views=8", "score.views=2")
    build("--unset", "search.views")
    assert built_parameters()["settings"] == {"score.views": "2"}
    assert "has no search.views" in refusal("build --unset search.views", capsys)


def test_code_file_names_the_notebook_that_is_built(built):
    script = '# %% tags=["parameters"]\nmodel = "starter"\n\n# %%\nown = 1\n'
    Path("notebooks/mine.py").write_text(script)
    change_json("kernel-metadata.json", {"code_file": "build/mine.ipynb"})
    build()
    first, *_, last = nbformat.read("build/mine.ipynb", 4).cells
    assert first.source.startswith("model = 'dfranzen/")
    assert last.source == "own = 1"


def test_another_kernel_of_wheels_is_never_taken_for_ours(built):
    sources = ["someone/numba-wheels", "someone/arckit-wheels"]
    change_json("kernel-metadata.json", {"kernel_sources": sources})
    build()
    assert read("build/wheels/kernel-metadata.json")["id"] == "someone/arckit-wheels"


def test_stages_travel_with_their_models_and_their_code(built, capsys):
    Path("mine.py").write_text("solve = None")
    chat = "someone/chat/Transformers/default/1"
    stages = [
        {"time": 0.5},
        {"preset": "programs", "model": chat},
        {"settings": {"solver": "mine.py:solve"}},
    ]
    build("--stages", write("stages.json", stages))
    shown = capsys.readouterr().out
    assert built_parameters()["stages"] == stages
    assert "stage 1: llm, architects-plus, 'dfranzen/" in shown
    assert "Carried mine.py" in shown
    assert "stage 2: model must be" in refusal("check", capsys)
    build_and_check("--model", SHIPPED["model"], chat)
