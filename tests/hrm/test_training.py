import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TINY_HRM, small_tasks, write
from safetensors.torch import load_file

from arckit import Arc1D, Arc2D, InputError, RunError, Task
from arckit.hrm.curriculum import finetune, pretrain
from arckit.hrm.model import Hrm
from arckit.hrm.stream import Stream
from arckit.hrm.training import Slots, Training
from arckit.hrm.voting import vote
from arckit.neural.devices import ProcessGroup
from arckit.presets import configure
from arckit.support.settings import flatten

TASKS = small_tasks(4)
OPTIONS = {"preset": "hrm-small", "settings": TINY_HRM}


def start(settings=None, checkpoint=None, tasks=TASKS):
    config = configure("hrm-small", flatten(TINY_HRM) | (settings or {}))
    return Training(Hrm(config), tasks, config.hrm.finetune, checkpoint)


def weights(training):
    model = training.model
    return torch.cat([tensor.flatten() for tensor in [model.table, *model.network.parameters()]])


@pytest.mark.parametrize(
    "settings",
    [{"hrm.look_ahead": True, "hrm.optimizer": "adam_atan2"}, {"model.dtype": "float16"}],
)
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path):
    (unbroken := start(settings)).run()
    for stop in (1, 3, 6):  # in the middle of the slots' examples
        (resumed := start(settings, tmp_path / "checkpoint")).run(until=stop)
        assert len(resumed.losses) == stop
    assert resumed.losses == unbroken.losses and weights(resumed).equal(weights(unbroken))


def test_smaller_passes_train_the_same():
    (whole := start()).run()
    (pieces := start({"train.at_once": 2})).run()
    assert pieces.losses == pytest.approx(whole.losses, rel=1e-4)


def test_it_learns_to_answer_and_to_halt():
    pairs = Arc1D(("move_1p",), max_width=8, tests=100).tasks(1)[0].test
    task = Task("move", pairs[20:], pairs[:20]).without_answers()
    shape = {"hrm.shape.width": 32, "hrm.shape.mlp_width": 64}
    stage = {"steps": 300, "batch_size": 16, "learning_rate": 0.01, "weight_decay": 0.1}
    (training := start(shape | {"hrm.variants": 1, "hrm.finetune": stage}, tasks=[task])).run()
    answers = zip(vote(training.model, task).candidates, pairs[:20], strict=True)
    right = [best for [best], pair in answers if np.array_equal(best.grid, pair.output)]
    assert sum(best.mass > 0.5 for best in right) >= 12  # six seeds gave 17 to 20


def test_a_slot_keeps_its_example_until_it_halts():
    model = start({"hrm.exploration": 0.5}).model
    slots = Slots(2000, Stream(model.enrol(TASKS), model.canvas, 0), model, ProcessGroup())
    slots.refill(0)
    never = np.zeros(2000, bool)
    slots.halt(np.arange(2000) >= 10, never, 0)
    assert slots.ages[:10].all() and slots.ages[10:].mean() == pytest.approx(0.5, abs=0.05)
    busy = slots.ages > 0
    slots.refill(1)
    assert (slots.examples == np.arange(2000) + 2000 * ~busy).all()
    for step in (1, 2, 3):
        slots.halt(never, never, step)
    assert (slots.ages == 3 * ~busy).all()


@pytest.mark.parametrize(
    ("seconds", "fill", "steps"), [(3, True, 3), (20, True, 20), (20, False, 6)]
)
def test_a_deadline_decides_the_steps(seconds, fill, steps, monkeypatch):
    training = start({"hrm.fill_time": fill})
    for module in ("hrm.training", "neural.loop"):
        clock = SimpleNamespace(time=lambda: len(training.losses))
        monkeypatch.setattr(f"arckit.{module}.time", clock)
    training.run(deadline=seconds)
    assert (len(training.losses), training.progress) == (steps, 1)


def test_a_deadline_between_passes_leaves_the_weights():
    training = start({"train.at_once": 1})
    before = weights(training)
    training.run(deadline=time.time() + 0.2, on_pass=lambda _: time.sleep(0.2))
    assert not training.losses and weights(training).equal(before)


def test_overfitting_a_copy_leaves_the_model_and_inherits_its_optimizer():
    (trunk := start()).run()
    before, copy = weights(trunk), trunk.model.only(TASKS[2])
    assert copy.table.equal(trunk.model.table[8:12])
    Training(copy, [TASKS[2]], copy.config.hrm.overfit).run()
    assert weights(trunk).equal(before)
    for model, steps in ((trunk.model, 6), (copy, 12)):
        assert model.optimizers[0].state[model.network.head.weight]["step"] == steps


def test_each_stage_extends_the_last_ones_table():
    pretrain("first", TASKS[:2], **OPTIONS)
    finetune("second", TASKS[1:], model="first", **OPTIONS)
    first, second = (load_file(f"{name}/hrm.safetensors") for name in ("first", "second"))
    assert (len(first["weights/table"]), len(second["weights/table"])) == (8, 16)
    assert second["weights/ids"][:8].equal(first["weights/ids"])
    same = (second["weights/table"][:8] == first["weights/table"]).all(1)
    assert same[:4].all() and not same[4:].all()
    assert len(second["weights/pairs"]) == 5 + 5 + 3 + 3


def test_a_finished_stage_is_not_trained_again_and_another_job_is_refused():
    assert pretrain("out", TASKS, seed=np.int64(0), **OPTIONS) == pretrain("out", TASKS, **OPTIONS)
    with pytest.raises(InputError, match="holds a run with stage = pretrain"):
        finetune("out", TASKS, **OPTIONS)
    with pytest.raises(InputError, match=r"hrm.safetensors: has hrm.shape.width = 16, not 64"):
        finetune("next", TASKS, model="out", preset="hrm-small")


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


def test_one_overflow_in_float16_costs_one_step():
    (training := start({"model.dtype": "float16"})).run(until=1)
    training._slots.states[0] = torch.inf
    training.run()
    assert np.isnan(training.losses).tolist() == [False, True, False, False, False, False]
    assert weights(training).isfinite().all()


def test_a_timed_run_resumes_without_its_slots(tmp_path):
    start(checkpoint=tmp_path / "timed").run(until=2, deadline=time.time() + 0.5)
    assert "weights/slots.states" not in load_file(tmp_path / "timed")
    (resumed := start(checkpoint=tmp_path / "timed")).run()
    assert resumed.progress == 1


def test_a_wider_canvas_gets_a_warning(caplog):
    pretrain("first", Arc2D(sides=(4,), families=("fall",)).tasks(1), **OPTIONS)
    finetune("second", TASKS, model="first", **OPTIONS)
    assert "the canvas width changed (4 x 4 to 4 x 1" in caplog.text


def test_divergence_is_an_error_that_leaves_the_folder_to_the_next_try():
    with pytest.raises(RunError, match=r"went NaN .* lower hrm\.pretrain\.learning_rate"):
        settings = flatten(TINY_HRM) | {"hrm.pretrain.learning_rate": 1e30}
        pretrain("out", TASKS, preset="hrm-small", settings=settings)
    assert len(pretrain("out", TASKS, **OPTIONS).losses) == 6


@pytest.mark.slow
def test_compiled_training_equals_eager():
    (eager := start()).run()
    (compiled := start({"train.compile": True})).run()
    assert compiled.losses == pytest.approx(eager.losses, rel=1e-3)
    copy = compiled.model.only(TASKS[0])
    Training(copy, TASKS[:1], replace(copy.config.hrm.overfit, steps=1)).run()
    assert not copy.network.head.weight.equal(compiled.model.network.head.weight)


@pytest.mark.slow
def test_two_processes_train_as_one_and_one_resumes_their_checkpoint(tmp_path):
    write("tasks.json", TASKS.to_json())
    (tmp_path / "job.py").write_text(f"""
import pathlib, arckit
from arckit.hrm.curriculum import pretrain
from arckit.hrm.training import Training
run = Training.run
Training.run = lambda self, **options: run(self, until=3, **options)
pretrain("team", "tasks.json", **{OPTIONS})
""")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    subprocess.run([*launch, "--master-addr", "127.0.0.1", "job.py"], check=True, timeout=300)
    assert "weights/slots.states" in load_file("team/hrm.safetensors")
    together, alone = (pretrain(out, "tasks.json", **OPTIONS) for out in ("team", "alone"))
    assert together.losses == pytest.approx(alone.losses, rel=1e-4)
