"""Which commands are the same job, and which values a resumed run has."""

import hashlib
import shutil
from pathlib import Path

import pytest
from helpers import read, small_tasks, write
from mirrors import RIGHT, TASKS, save, solve_with

import arckit
from arckit import InputError, lab
from arckit.llm.model_files import STARTER
from arckit.presets import PRESETS

ECHO = "class solve:\n    def __init__(self, setup): self.views = setup.config.search.views\n"
ECHO += "    def solve(self, task): return [[[[self.views % 10]]]]"


def lose_a_result(folder):
    min(Path(folder).glob("candidates/*")).unlink()


def forget_the_record(folder):
    """Leave the folder as a release did that recorded neither given settings nor reads."""
    manifest = read(f"{folder}/run.json")
    write(f"{folder}/run.json", {k: x for k, x in manifest.items() if k not in ("preset", "given")})
    Path(folder, "reads.jsonl").unlink(missing_ok=True)


def colors(run):
    return {first.item() for [(first, _)] in run.submission.values()}


def test_leaving_out_a_setting_is_another_job():
    first = solve_with(ECHO, settings={"search.views": 3})
    assert (colors(first), colors(solve_with(ECHO))) == ({3}, {6})
    with pytest.raises(InputError, match=r"search\.views = 3, not 16"):
        solve_with(ECHO, out=first.folder)


def test_a_retuned_preset_is_the_same_job_with_its_first_values(monkeypatch):
    first = solve_with(ECHO)
    lose_a_result(first.folder)
    monkeypatch.setitem(
        PRESETS, "starter", PRESETS["starter"] | {"search.views": 5, "train.layers": 1}
    )
    again = solve_with(ECHO)
    assert again.folder == first.folder and colors(again) == {6} and not again.report["warnings"]
    assert again.report["config"]["train"]["layers"] is None


def test_another_preset_is_another_job():
    solve_with(ECHO, preset="poe-2025", out="out")
    with pytest.raises(InputError, match="holds a run with"):
        solve_with(ECHO, out="out")


def test_a_run_without_the_record_says_which_stored_values_it_takes():
    solve_with(ECHO, settings={"search.views": 3}, out="out")
    forget_the_record("out")
    lose_a_result("out")
    with pytest.raises(InputError, match=r"search\.views = 3, not 4"):
        solve_with(ECHO, settings={"search.views": 4}, out="out")
    with pytest.raises(InputError, match="holds a run with"):
        solve_with(ECHO, preset="poe-2025", out="out")
    run = solve_with(ECHO, out="out")
    assert colors(run) == {3} and run.report["warnings"][0].endswith("stored: search.views=3")


def test_a_run_with_only_the_hash_of_its_files_resumes_until_one_changes():
    files = {
        "mine.py": f"import a, b\ndef solve(task): return {RIGHT}",
        "b.py": "",
        "a.py": "A = 1",
    }
    for name, text in files.items():
        save(name, text)
    solve_with(files["mine.py"], out="out")
    forget_the_record("out")
    digest = hashlib.sha256("".join(files.values()).encode()).hexdigest()[:12]
    assert read("out/run.json")["solver"] == f"mine.py:solve#{digest}"
    assert solve_with(files["mine.py"], out="out").score == 1
    save("a.py", "A = 2")
    with pytest.raises(InputError, match=r"holds a run with solver = mine\.py"):
        solve_with(files["mine.py"], out="out")


def test_code_that_a_folder_names_is_never_taken_from_it():
    save("rule.py", "def merit(candidate, rivals, task, test): return 0")
    solve_with(ECHO, settings={"score.rule": "rule.py:merit"}, out="out")
    forget_the_record("out")
    with pytest.raises(InputError, match=r"score\.rule = rule\.py:merit#"):
        solve_with(ECHO, out="out")


def test_a_reranked_run_is_not_resumed():
    lab.rerank(solve_with(ECHO), "votes", "out")
    with pytest.raises(InputError, match="reranked or merged"):
        solve_with(ECHO, out="out")


def test_an_own_solver_gets_the_models_preset_and_the_runs_settings():
    card = read(Path(shutil.copytree(STARTER, "published"), "arckit.json"))
    write("published/arckit.json", card | {"base": "someone/else"})
    code = "import arckit\nclass solve:\n    def __init__(self, setup):\n"
    code += "        train = arckit.load_model(setup).config.train\n"
    code += "        self.answer = [[[[train.lora_rank // 8, train.sequences]]]]\n"
    code += "    def solve(self, task): return self.answer"
    settings = {"train.sequences": 7, "model.nf4": False}
    run = solve_with(code, small_tasks(1), settings, model="published")
    [[(answer, _)]] = run.submission.values()
    assert run.report["preset"] == "architects-plus" and answer.tolist() == [[8, 7]]


@pytest.mark.parametrize("name", ["stages/1/notes.txt", "stages/1/checkpoints/mine", "stages/2/x"])
def test_stages_keep_the_users_files(name):
    save("mine.py", f"def solve(task): return {RIGHT}\ndef broken(task): 1 / 0")
    save(f"project/{name}", "mine")
    stages = [{"settings": {"solver": f"mine.py:{each}"}} for each in ("solve", "broken")]
    arckit.solve(TASKS, stages=stages, out="project", workers=0)
    run = arckit.solve(TASKS, stages=stages[:1] * 2, out="project", workers=0)
    assert Path("project", name).read_text() == "mine" and not run.report["incidents"]


@pytest.mark.parametrize("name", ["stages/1/report.json", "nodes/0.json", "reads.jsonl"])
def test_stages_refuse_to_overwrite_a_file_of_the_users(name):
    save("mine.py", f"def solve(task): return {RIGHT}")
    save(f"project/{name}", "mine")
    with pytest.raises(InputError, match="would overwrite"):
        arckit.solve(TASKS, stages=[{"settings": {"solver": "mine.py:solve"}}], out="project")
    assert Path("project", name).read_text() == "mine"


def test_an_own_stage_gets_the_runs_model():
    save("big/weights", "")
    save("mine.py", "class Mine:\n    def __init__(self, setup): assert setup.model == 'big'\n")
    with Path("mine.py").open("a") as file:
        file.write(f"    def solve(self, task): return {RIGHT}")
    stages = [{"settings": {"solver": "mine.py:Mine"}}]
    assert arckit.solve(TASKS, model="big", stages=stages, workers=0).score == 1
