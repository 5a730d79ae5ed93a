"""What was begun with the starter of 0.2 can be opened and finished. Never regenerate its folder.

`python tests/stored/test_starter_of_0_2.py FOLDER` has written `made-with-0.2`, with that release.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import arckit
from arckit import lab
from arckit.llm.pretraining import pretrain

STORED = Path(__file__).resolve().parent
ROOT = STORED.parents[1]
QUICK = {"train.sequences": 4, "search.views": 1, "score.views": 1}
STAGES = [{"settings": QUICK}, {"settings": {"solver": "own.py:solve"}}]
JOBS = {"run": {"settings": QUICK}, "staged-run": {"stages": STAGES}}
OWN = "def solve(task):\n    return [[[[7]]]]\n"
PRETRAINING = {
    "shape": {"width": 8, "layers": 1, "heads": 2},
    "mix.re_arc": {"sequences": 0, "held_out": 0},
    "mix.training.sequences": 0,
    "sequences": 32,
    "validation.tasks": 2,
}


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED / "made-with-0.2", tmp_path, dirs_exist_ok=True)


@pytest.fixture
def earlier_starter():
    """Run the changelog's command."""
    [command] = re.findall(r"git archive .*", (ROOT / "docs/changelog.md").read_text())
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", "bec99ed"]).returncode:
        pytest.skip("this copy of the project lacks the history")
    subprocess.run(["sh", "-c", command.replace("git", 'git -C "$0"', 1), ROOT], check=True)
    return "starter-0.2"


def interrupt(name):
    first = Path(name, "stages/1") if name == "staged-run" else Path(name)
    min(first.glob("candidates/*")).unlink()


@pytest.mark.parametrize("name", JOBS)
def test_a_run_opens_scores_and_reranks(name):
    run = lab.open_run(name, "tasks.json")
    assert run.score == 1
    assert lab.rerank(run, "sum_log_prob", "reranked").score == 1


@pytest.mark.parametrize("name", JOBS)
def test_resuming_says_that_the_starter_has_changed(name):
    interrupt(name)
    with pytest.raises(arckit.InputError, match=r"the starter has changed.*docs/changelog\.md"):
        arckit.solve("tasks.json", out=name, workers=0, **JOBS[name])


@pytest.mark.parametrize("name", JOBS)
def test_the_changelog_finishes_a_run(name, earlier_starter):
    before = lab.open_run(name, "tasks.json")
    interrupt(name)
    jobs = {
        "run": {"settings": QUICK, "model": earlier_starter},
        "staged-run": {"stages": [STAGES[0] | {"model": earlier_starter}, STAGES[1]]},
    }
    after = arckit.solve("tasks.json", out=name, workers=0, **jobs[name])
    for task_id, result in before.results.items():
        [[old, *_]], [[new, *_]] = result.candidates, after.results[task_id].candidates
        assert new.grid.tolist() == old.grid.tolist()
        assert new.found == pytest.approx(old.found, abs=0.01)


def test_a_run_merges_with_a_new_one_and_reranks():
    new = arckit.solve("tasks.json", out="new", workers=0, **STAGES[1])
    merged = lab.merge([lab.open_run("run", "tasks.json"), new], "merged")
    assert lab.rerank(merged.run, "sum_log_prob", "reranked").score == 1


def test_the_model_of_a_run_takes_no_newer_setting_from_the_preset(earlier_starter):
    run = lab.open_run("run", "tasks.json")
    config = run.model(run.tasks[0].id, earlier_starter).config
    assert (config.train.context, config.search.context, config.train.muon_momentum) == (None,) * 3


def test_an_own_solver_resumes_and_is_told_of_the_change():
    interrupt("own-run")
    run = arckit.solve("tasks.json", out="own-run", workers=0, **STAGES[1])
    assert run.report["tasks_answered"] == 2
    assert any("the starter has changed" in warning for warning in run.report["warnings"])


def test_a_pretraining_keeps_the_recipe_of_its_release():
    losses = json.loads(Path("losses.json").read_text())
    assert pretrain("pretraining", recipe="starter", settings=PRETRAINING).losses == losses
    Path("pretraining/checkpoint.safetensors").unlink()
    again = pretrain("pretraining", recipe="starter", settings=PRETRAINING)
    assert again.losses == pytest.approx(losses, rel=1e-3)
    with pytest.raises(arckit.InputError, match=r"data\.pairs = 6, not 5"):
        pretrain("pretraining", recipe="starter", settings=PRETRAINING | {"data.pairs": 5})


def store():
    shutil.copy(STORED / "format-1/tasks.json", ".")
    Path("own.py").write_text(OWN)
    for name, job in (JOBS | {"own-run": STAGES[1]}).items():
        arckit.solve("tasks.json", out=name, workers=1, **job)
    losses = pretrain("pretraining", recipe="starter", settings=PRETRAINING).losses
    Path("losses.json").write_text(json.dumps(losses))
    for folder in [*Path().rglob("logs"), Path("pretraining/model")]:
        shutil.rmtree(folder)
    for lock in Path().rglob(".*lock*"):
        lock.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    store()
