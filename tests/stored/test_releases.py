"""What users stored with a release must open in every later one. Never regenerate `format-1`.

For a new format version, `python tests/stored/test_releases.py FOLDER` writes the same jobs anew.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import arckit
from arckit import lab
from arckit.hrm import curriculum
from arckit.hrm.training import Training
from arckit.llm.pretraining import pretrain

LLM = {"shape": {"width": 8, "layers": 1, "heads": 2}, "sequences": 8, "validation.tasks": 1}
STAGES = {stage: {"steps": 4, "batch_size": 2} for stage in curriculum.STAGES}
SHAPE = {"width": 8, "heads": 2, "mlp_width": 8}
HRM = {"preset": "hrm-small", "settings": {"hrm": {"shape": SHAPE, "variants": 2, **STAGES}}}
JOINT = {"train": {"mode": "joint", "sequences": 2}, "search.views": 1, "score.views": 1}
RUNS = {"llm-run": {"model": "llm/model", "settings": JOINT}, "hrm-run": {"model": "hrm", **HRM}}
OWN = {"train": {"mode": "per_task", "sequences": 4, "keep_adapters": True}}
STAGED = [
    {"model": "llm/model", "settings": JOINT | OWN},
    {"settings": {"solver": "writer.py:solve"}, "tasks": 0.5},
]
WRITER = """from arckit import Candidate, Result
from arckit.candidates import Program


def solve(task):
    return Result(task.id, [[Candidate([[7]], {0: 0.0}, programs=[Program("pass", True)])]])
"""


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("format-*")), ids=os.path.basename
)
def stored(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def contents(folder, pattern="**/*.safetensors"):
    return {path: path.read_bytes() for path in Path(folder).glob(pattern)}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_and_resumes_with_its_checkpoint(name):
    before, checkpoints = lab.open_run(name, "tasks.json"), contents(name)
    min(Path(name).glob("candidates/*")).unlink()
    after = arckit.solve("tasks.json", out=name, workers=0, **RUNS[name])
    assert not after.report["incidents"] and checkpoints and contents(name) == checkpoints
    for task_id, result in before.results.items():
        [[old, *_]], [[new, *_]] = result.candidates, after.results[task_id].candidates
        assert new.grid.tolist() == old.grid.tolist()
        assert new.found == pytest.approx(old.found, abs=0.01)


def test_stages_open_and_resume_with_their_adapters_and_programs():
    before, adapters = lab.open_run("staged-run", "tasks.json"), contents("staged-run")
    min(Path("staged-run/stages/1/candidates").iterdir()).unlink()
    after = arckit.solve("tasks.json", stages=STAGED, out="staged-run", workers=0)
    assert after.submission.to_json() == before.submission.to_json()
    assert len(adapters) == 2 and contents("staged-run") == adapters
    assert "training" not in Path("staged-run/stages/1/logs/worker-0.log").read_text()
    assert sum(c.verified for r in before.results.values() for c in r.candidates[0]) == 1


def test_the_trainings_resume():
    losses = json.loads(Path("losses.json").read_text())
    assert pretrain("llm", settings=LLM).losses == losses["llm"]
    resumed = curriculum.pretrain("half", "tasks.json", **HRM).losses
    assert resumed[:2] == losses["hrm"][:2] and resumed == pytest.approx(losses["hrm"], rel=1e-3)


def store():
    tasks = arckit.Arc1D(("move_1p", "fill"), max_width=8).tasks(2)
    Path("tasks.json").write_text(json.dumps(tasks.to_json()))
    llm, hrm = pretrain("llm", settings=LLM), curriculum.pretrain("hrm", tasks, **HRM)
    Path("losses.json").write_text(json.dumps({"llm": llm.losses, "hrm": hrm.losses}))
    for name, options in RUNS.items():
        arckit.solve(tasks, out=name, workers=1, **options)
        shutil.rmtree(f"{name}/logs")
    store_stages()
    run = Training.run
    Training.run = lambda training, **options: run(training, until=2, **options)
    curriculum.pretrain("half", tasks, **HRM)
    for lock in Path().rglob(".*lock*"):
        lock.unlink()


def store_stages():
    Path("writer.py").write_text(WRITER)
    arckit.solve("tasks.json", stages=STAGED, out="staged-run", workers=1)
    for logs in list(Path("staged-run").rglob("logs")):
        shutil.rmtree(logs)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    store()
