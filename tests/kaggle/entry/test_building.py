import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT, read, write

from arckit.cli import main
from arckit.kaggle.entry.notebooks import DEMO, cell_values
from arckit.kaggle.entry.project import SHIPPED, Project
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
        ({"code_file": "build/mine.ipynb"}, "notebooks/mine.py, which is missing"),
        ({"kernel_sources": []}, "lacks bitsandbytes"),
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
    assert "submit.py: remove limit" in refusal("check", capsys)
    edit("notebooks/submit.ipynb", "seed = 0", "seed = 1", modified=5e9)
    assert "arckit sync" in refusal("build", capsys)


def test_model_metadata(built, capsys):
    shutil.copytree(STARTER, "my model")
    assert main(["kaggle", "model", "my model", "--slug", "mine"]) == 0
    assert "my model'\narckit kaggle push --model someone/mine/Trans" in capsys.readouterr().out
    assert read("my model/model-metadata.json")["isPrivate"]
    assert main(["kaggle", "model", "my model", "--slug", "mine", "--owner", "SomeOne"]) == 0
    assert read("my model/model-metadata.json")["ownerSlug"] == "someone"
    for names in ("--slug a--b", "--slug mine-", "--owner a.b", "--owner _a"):
        assert main(["kaggle", "model", "my model", *names.split()]) == 2
    assert read("my model/model-instance-metadata.json")["modelSlug"] == "mine"


def in_cell(old, new):
    edit("notebooks/submit.py", f"\n{old}", f"\n{new}", modified=4e9)


def test_our_tables_hold_what_we_ship(clone):
    assert cell_values(Path("notebooks/submit.py")) == DEMO
    assert Project.read(Path()).parameters.items() >= SHIPPED.items()


def test_an_edit_in_the_cell_is_what_runs(built, capsys):
    in_cell("seed = 0", "seed = 7")
    in_cell("settings: dict[str, object] = {}", 'settings = {\n  "search": {"views": 3},  # é\n}')
    capsys.readouterr()
    assert main(["kaggle", "build", "--set", "score.views=2"]) == main(["kaggle", "check"]) == 0
    names, shown = parameters(), capsys.readouterr().out
    assert (names["seed"], names["settings"]) == (7, {"score.views": "2", "search.views": 3})
    assert "seed = 7, from notebooks/submit.py" in shown
    assert "score.views = '2', from kernel-parameters.json" in shown
    assert "search.views is 3 here, but '4' in kernel-p" in refusal(
        "build --set search.views=4", capsys
    )
    in_cell('preset = "starter"', 'preset = "poe-2025"')
    assert "submit.py: sets preset to 'poe-2025'" in refusal(
        "build --preset architects-plus", capsys
    )
    in_cell("seed = 7", "seed = 3 + len('four')")
    assert "seed must be a plain value" in refusal("build", capsys)


def test_a_saved_setting_can_be_taken_back(built, capsys):
    assert main(["kaggle", "build", "--set", "search.views=8", "score.views=2"]) == 0
    assert main(["kaggle", "build", "--unset", "search.views"]) == 0
    assert parameters()["settings"] == {"score.views": "2"}
    assert "has no search.views" in refusal("build --unset search.views", capsys)


def test_code_file_names_the_notebook_that_is_built(built):
    Path("notebooks/mine.py").write_text(
        '# %% tags=["parameters"]\nmodel = "starter"\n\n# %%\nown = 1\n'
    )
    write("kernel-metadata.json", read("kernel-metadata.json") | {"code_file": "build/mine.ipynb"})
    assert main(["kaggle", "build"]) == 0
    first, *_, last = nbformat.read("build/mine.ipynb", 4).cells
    assert first.source.startswith("model = 'dfranzen/") and last.source == "own = 1"


NVARC = "--model sorokin/qwen3_4b_grids15_sft139/Transformers/bfloat16/1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--preset nvarc-2025", "nvarc-2025 is not for the model dfranzen/"),
        ("--preset starter", "use architects-plus"),
        (NVARC, "use nvarc-2025"),
        (f"{NVARC} --preset nvarc-2025", "does not fit a T4"),
        (f"{NVARC} --preset nvarc-2025 --edition 2025", None),
        (f"{NVARC} --preset nvarc-2025 --set model.nf4=true train.optimizer=adamw8bit", None),
        ("--set train.gradient_checkpointing=false", "does not fit the card"),
        ("--set model.dtype=bfloat16", "a T4 has no bfloat16"),
        ("--set model.backend=unsloth", "wheels.py leaves it out"),
    ],
)
def test_what_cannot_work_is_refused(built, options, cause, capsys):
    edit("notebooks/wheels.py", "unsloth = True", "unsloth = False", modified=4e9)
    assert main(["kaggle", "build", *options.split()]) == 0
    assert cause in refusal("check", capsys) if cause else main(["kaggle", "check"]) == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"competition": None}, "remove competition"),
        ({"wheels": "someone/other"}, "remove wheels"),
        ({"stages": []}, "expected a list of stages"),
        ({"settings": {"solver": "mine.py:slove"}}, "the nearest is solve"),
        ({"settings": {"solver": "mine.py:solve"}}, "would not carry near"),
    ],
)
def test_parameters_that_cannot_work(built, change, cause, capsys):
    Path("mine.py").write_text("import sys\nsys.path.append('lib')\nimport near\nsolve = 1")
    write("kernel-parameters.json", read("kernel-parameters.json") | change)
    assert cause in refusal("check", capsys)


def test_nothing_in_the_cell_gets_past_the_check(built, capsys):
    in_cell("seed = 0", "seed = 0\nif True: limit = 3")
    assert "give limit by a plain assignment" in refusal("build", capsys)


def test_another_kernel_of_wheels_is_never_taken_for_ours(built):
    metadata = read("kernel-metadata.json")
    metadata["kernel_sources"].insert(0, "someone/numba-wheels")
    write("kernel-metadata.json", metadata)
    assert main(["kaggle", "build"]) == 0
    assert read("build/wheels/kernel-metadata.json")["id"] == "someone/arckit-wheels"


def test_a_null_seed_is_refused(built, capsys):
    write("kernel-parameters.json", read("kernel-parameters.json") | {"seed": None})
    assert "kernel-parameters.json: seed: expected a whole number" in refusal("check", capsys)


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
    in_cell("import arckit", "import arckit, helper")
    assert (
        main(["kaggle", "build", "--set", "solver=mine.py:solve"]) == main(["kaggle", "check"]) == 0
    )
    cells = [c for c in nbformat.read("build/submit.ipynb", 4).cells if "jupyter" in c.metadata]
    assert max(len(line) for cell in cells for line in cell.source.splitlines()) < 200

    program = "".join(f"get_ipython().run_cell({cell.source!r})\n" for cell in cells)
    Path("empty").mkdir()
    Path("program.py").write_text(program + "print(_library)")
    command = [sys.executable, "-m", "IPython", "../program.py"]
    library = Path(subprocess.check_output(command, cwd="empty", text=True).split()[-1])
    sources = {p.relative_to(ROOT) for p in ROOT.glob("arckit/**/*.py")}
    carried = {p.relative_to(library) for p in library.rglob("*.*")}
    assert carried > sources and all(
        (library / p).read_bytes() == (ROOT / p).read_bytes() for p in carried
    )
    unpacked = {
        p.relative_to("empty").as_posix(): p.read_text() for p in Path("empty").rglob("*.py")
    }
    assert unpacked == {name.removeprefix("notebooks/"): text for name, text in own.items()}


def test_an_import_from_outside_the_project_is_refused(
    built, tmp_path_factory, monkeypatch, capsys
):
    (outside := tmp_path_factory.mktemp("elsewhere") / "far.py").write_text("def solve(task): ...")
    assert "must be a relative path" in refusal(f"build --set solver={outside}:solve", capsys)
    monkeypatch.syspath_prepend(outside.parent)
    in_cell("import arckit", "import arckit, far")
    assert "far.py: the kernel imports it, but carries only" in refusal("check", capsys)


def test_init_keeps_what_is_there_and_a_plain_script_becomes_a_notebook(built):
    Path("notebooks/submit.py").write_text(script := "# %%\nprint('mine')\n")
    Path("notebooks/submit.ipynb").unlink()
    Path("notebooks/helper.py").write_text("x = 1")
    assert main(["init", "."]) == 0 and Path("notebooks/submit.py").read_text() == script
    assert read("kernel-metadata.json")["id"].startswith("someone/")
    assert main(["sync"]) == 0 and not Path("notebooks/helper.ipynb").exists()
    notebook = nbformat.read("notebooks/submit.ipynb", 4)
    assert notebook.metadata.kernelspec.name == "python3"
    assert [cell.source for cell in notebook.cells] == ["print('mine')"]


def test_stages_travel_with_their_models_and_their_code(built, capsys):
    Path("mine.py").write_text("solve = None")
    chat = "someone/chat/Transformers/default/1"
    stages = [
        {"time": 0.5},
        {"preset": "programs", "model": chat},
        {"settings": {"solver": "mine.py:solve"}},
    ]
    assert main(["kaggle", "build", "--stages", write("stages.json", stages)]) == 0
    assert parameters()["stages"] == stages and "Carried mine.py" in capsys.readouterr().out
    assert "stage 2: model must be" in refusal("check", capsys)
    assert (
        main(["kaggle", "build", "--model", SHIPPED["model"], chat])
        == main(["kaggle", "check"])
        == 0
    )
