import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TINY_HRM, small_tasks
from safetensors.torch import load_file

from arckit import Arc1D, Task
from arckit.hrm.model import Hrm
from arckit.hrm.stream import Stream
from arckit.hrm.training import Slots, Training
from arckit.hrm.voting import vote
from arckit.neural.group import ProcessGroup
from arckit.presets import configure
from arckit.support.settings import flatten

TASKS = small_tasks(4)


def start(settings=None, checkpoint=None, tasks=TASKS):
    config = configure("hrm-small", flatten(TINY_HRM) | (settings or {}))
    return Training(Hrm(config), tasks, config.hrm.finetune, checkpoint)


def finished(settings=None, tasks=TASKS):
    training = start(settings, tasks=tasks)
    training.run()
    return training


def weights(training):
    model = training.model
    return torch.cat([tensor.flatten() for tensor in [model.table, *model.network.parameters()]])


@pytest.mark.parametrize(
    "settings",
    [{"hrm.look_ahead": True, "hrm.optimizer": "adam_atan2"}, {"model.dtype": "float16"}],
)
def test_a_resumed_run_equals_an_unbroken_one(settings, tmp_path):
    unbroken = finished(settings)
    for stop in (1, 3, 6):  # in the middle of the slots' examples
        resumed = start(settings, tmp_path / "checkpoint")
        resumed.run(until=stop)
        assert len(resumed.losses) == stop
    assert resumed.losses == unbroken.losses
    assert weights(resumed).equal(weights(unbroken))


def test_smaller_passes_train_the_same():
    assert finished({"train.at_once": 2}).losses == pytest.approx(finished().losses, rel=1e-4)


def test_it_learns_to_answer_and_to_halt():
    [generated] = Arc1D(("move_1p",), max_width=8, tests=100).tasks(1)
    held_out = generated.test[:20]
    task = Task("move", generated.test[20:], held_out).without_answers()
    stage = {"steps": 300, "batch_size": 16, "learning_rate": 0.01, "weight_decay": 0.1}
    settings = {"hrm.shape.width": 32, "hrm.shape.mlp_width": 64, "hrm.variants": 1}
    model = finished(settings | {"hrm.finetune": stage}, [task]).model
    right_and_sure = [
        best
        for [best], pair in zip(vote(model, task).candidates, held_out, strict=True)
        if np.array_equal(best.grid, pair.output) and best.mass > 0.5
    ]
    assert len(right_and_sure) >= 12  # six seeds gave 17 to 20


def test_a_slot_keeps_its_example_until_it_halts():
    model = start({"hrm.exploration": 0.5}).model
    stream = Stream(model.enrol(TASKS), model.canvas, 0)
    slots = Slots(2000, stream, model, ProcessGroup())
    numbers = np.arange(2000)
    none = np.zeros(2000, bool)
    slots.refill(0)
    slots.halt(wants_to_halt=numbers >= 10, overflowed=none, step=0)
    assert slots.ages[:10].all()
    assert slots.ages[10:].mean() == pytest.approx(0.5, abs=0.05)

    busy = slots.ages > 0
    slots.refill(1)
    assert (slots.examples == np.where(busy, numbers, 2000 + numbers)).all()
    for step in (1, 2, 3):
        slots.halt(none, none, step)
    assert (slots.ages == np.where(busy, 0, 3)).all()


@pytest.mark.parametrize(
    ("seconds", "fill_time", "taken"), [(3, True, 3), (20, True, 20), (20, False, 6)]
)
def test_a_deadline_decides_the_steps(seconds, fill_time, taken, monkeypatch):
    training = start({"hrm.fill_time": fill_time})
    clock = SimpleNamespace(time=lambda: len(training.losses))
    monkeypatch.setattr("arckit.hrm.training.time", clock)
    monkeypatch.setattr("arckit.neural.loop.time", clock)
    training.run(deadline=seconds)
    assert len(training.losses) == taken
    assert training.progress == 1


def test_a_deadline_between_passes_leaves_the_weights():
    training = start({"train.at_once": 1})
    before = weights(training)
    training.run(deadline=time.time() + 0.2, on_pass=lambda _: time.sleep(0.2))
    assert not training.losses
    assert weights(training).equal(before)


def test_overfitting_a_copy_leaves_the_model_and_inherits_its_optimizer():
    def optimizer_steps(model):
        return model.optimizers[0].state[model.network.head.weight]["step"]

    trunk = finished()
    before = weights(trunk)
    copy = trunk.model.only(TASKS[2])
    assert copy.table.equal(trunk.model.table[8:12])
    Training(copy, [TASKS[2]], copy.config.hrm.overfit).run()
    assert weights(trunk).equal(before)
    assert optimizer_steps(trunk.model) == 6
    assert optimizer_steps(copy) == 12


def test_one_overflow_in_float16_costs_one_step():
    training = start({"model.dtype": "float16"})
    training.run(until=1)
    training._slots.states[0] = torch.inf
    training.run()
    assert np.isnan(training.losses).tolist() == [False, True, False, False, False, False]
    assert weights(training).isfinite().all()


def test_a_timed_run_resumes_without_its_slots(tmp_path):
    checkpoint = tmp_path / "timed"
    start(checkpoint=checkpoint).run(until=2, deadline=time.time() + 0.5)
    assert "weights/slots.states" not in load_file(checkpoint)
    resumed = start(checkpoint=checkpoint)
    resumed.run()
    assert resumed.progress == 1


@pytest.mark.slow
def test_compiled_training_equals_eager():
    compiled = finished({"train.compile": True})
    assert compiled.losses == pytest.approx(finished().losses, rel=1e-3)
    copy = compiled.model.only(TASKS[0])
    Training(copy, TASKS[:1], replace(copy.config.hrm.overfit, steps=1)).run()
    assert not copy.network.head.weight.equal(compiled.model.network.head.weight)
