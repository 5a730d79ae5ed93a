"""Pre-training, fine-tuning and the experiment each have a folder of their own."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_HRM, read, small_tasks, write
from safetensors.torch import load_file

from arckit import Arc1D, Arc2D, InputError, RunError
from arckit.hrm.curriculum import finetune, pretrain
from arckit.hrm.experiment import run_experiment
from arckit.support.settings import flatten

TASKS = small_tasks(4)
OPTIONS = {"preset": "hrm-small", "settings": TINY_HRM}


def experiment(out):
    training = Arc1D(max_width=12, families=("move_2p",)).tasks(2)
    evaluation = small_tasks(2, tests=2)
    settings = flatten(TINY_HRM) | {"hrm.finetune.steps": 12, "hrm.overfit.steps": 2}
    options = {"preset": "hrm-small", "settings": settings, "branches": 1}
    return run_experiment(out, training, evaluation, **options)


def test_each_stage_extends_the_last_ones_table():
    pretrain("first", TASKS[:2], **OPTIONS)
    finetune("second", TASKS[1:], model="first", **OPTIONS)
    first = load_file("first/hrm.safetensors")
    second = load_file("second/hrm.safetensors")
    assert len(first["weights/table"]) == 8
    assert len(second["weights/table"]) == 16
    assert second["weights/ids"][:8].equal(first["weights/ids"])
    is_unchanged = (second["weights/table"][:8] == first["weights/table"]).all(1)
    assert is_unchanged[:4].all() and not is_unchanged[4:].all()
    assert len(second["weights/pairs"]) == 5 + 5 + 3 + 3


def test_a_finished_stage_is_not_trained_again_and_another_job_is_refused(steps):
    assert pretrain("out", TASKS, seed=np.int64(0), **OPTIONS) == pretrain("out", TASKS, **OPTIONS)
    assert steps.count == 6
    with pytest.raises(InputError, match="holds a run with stage = pretrain"):
        finetune("out", TASKS, **OPTIONS)
    with pytest.raises(InputError, match=r"hrm.safetensors: has hrm.shape.width = 16, not 64"):
        finetune("next", TASKS, model="out", preset="hrm-small")


def test_any_change_to_the_starting_model_makes_another_job(monkeypatch):
    monkeypatch.setattr("arckit.hrm.curriculum.sampled_hash", lambda paths: "the same samples")
    pretrain("start", TASKS, **OPTIONS)
    finetune("out", TASKS, model="start", **OPTIONS)
    shutil.rmtree("start")
    pretrain("start", TASKS, seed=1, **OPTIONS)
    with pytest.raises(InputError, match="holds a run with model_content"):
        finetune("out", TASKS, model="start", **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "starter"}, "is not for the HRM"),
        ({"model": "nowhere"}, "nowhere: not an HRM checkpoint"),
        ({"settings": {"hrm.pretrain.steps": 0}}, "nothing to train"),
        ({"settings": {"hrm.rows": 1, "hrm.columns": 2}}, "nothing to train on: 4 of 4 tasks"),
        ({"settings": {"hrm.shape.heads": 5}}, "even multiple"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        pretrain("out", TASKS, **OPTIONS | options)


@pytest.mark.parametrize("name", ["hrm.safetensors", "stage.json"])
def test_a_stage_leaves_alone_a_file_that_it_did_not_write(name):
    path = write(f"out/{name}", {"mine": True})
    with pytest.raises(InputError, match=name):
        pretrain("out", TASKS, **OPTIONS)
    assert read(path) == {"mine": True}


def test_a_stage_never_overwrites_its_starting_model():
    pretrain("out", TASKS, **OPTIONS)
    before = Path("out/hrm.safetensors").read_bytes()
    with pytest.raises(InputError, match="out: would overwrite the starting model"):
        finetune("out", TASKS, model="out", **OPTIONS)
    assert Path("out/hrm.safetensors").read_bytes() == before


def test_a_wider_canvas_gets_a_warning(caplog):
    pretrain("first", Arc2D(sides=(4,), families=("fall",)).tasks(1), **OPTIONS)
    finetune("second", TASKS, model="first", **OPTIONS)
    assert "the canvas width changed (4 x 4 to 4 x 1" in caplog.text


def test_divergence_is_an_error_that_leaves_the_folder_to_the_next_try():
    settings = flatten(TINY_HRM) | {"hrm.pretrain.learning_rate": 1e30}
    with pytest.raises(RunError, match=r"went NaN .* lower hrm\.pretrain\.learning_rate"):
        pretrain("out", TASKS, preset="hrm-small", settings=settings)
    assert len(pretrain("out", TASKS, **OPTIONS).losses) == 6


def test_the_experiment_resumes_to_the_same_points_and_overwrites_nothing_else(steps):
    points = experiment("whole")
    one_trunk = [point for point in points if point.pretrained and not point.on_all]
    stops = [(point.finetuning, point.overfitting) for point in one_trunk]
    assert stops == [(6, 0), (6, 2), (6, 4), (8, 0), (10, 0), (12, 0)]
    assert len(points) == 24

    steps.fails_at = steps.count + 40
    with pytest.raises(KeyboardInterrupt):
        experiment("broken")
    assert experiment("broken") == points
    name = "pretrained-all.safetensors"
    assert Path("whole", name).read_bytes() == Path("broken", name).read_bytes()

    outputs = [path.name for path in Path("whole").glob("[!.]*")]
    assert len(outputs) == 7
    for number, name in enumerate(outputs):
        path = write(f"taken{number}/{name}", {"mine": True})
        with pytest.raises(InputError, match=name):
            experiment(f"taken{number}")
        assert read(path) == {"mine": True}


@pytest.mark.slow
def test_two_processes_train_as_one_and_one_resumes_their_checkpoint():
    write("tasks.json", TASKS.to_json())
    Path("job.py").write_text(f"""
from arckit.hrm.curriculum import pretrain
from arckit.hrm.training import Training
run = Training.run
Training.run = lambda self, **options: run(self, until=3, **options)
pretrain("team", "tasks.json", **{OPTIONS})
""")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    subprocess.run([*launch, "--master-addr", "127.0.0.1", "job.py"], check=True, timeout=300)
    assert "weights/slots.states" in load_file("team/hrm.safetensors")
    together = pretrain("team", "tasks.json", **OPTIONS)
    alone = pretrain("alone", "tasks.json", **OPTIONS)
    assert together.losses == pytest.approx(alone.losses, rel=1e-4)
