import math
import os

import pytest
import torch
from helpers import TINY_HRM
from safetensors.torch import load_file

from arckit import InputError
from arckit.hrm.model import Hrm
from arckit.hrm.network import Step, losses, stablemax
from arckit.hrm.official import read_official
from arckit.hrm.optimizers import AdamAtan2, descend_by_sign
from arckit.presets import configure

ORACLE = {"hrm.shape": {"width": 32, "heads": 2, "blocks": 2, "mlp_width": 256}}


def test_the_papers_preset_has_its_size_and_its_starting_weights():
    network = Hrm(configure("hrm")).network
    assert sum(weight.numel() for weight in network.parameters()) == 27_276_290
    down = network.low[0].down.weight.detach() * 1536**0.5
    assert down.std() == pytest.approx(1, abs=0.01) and 2.2 < down.abs().max() <= 2 / 0.8795
    assert not network.halting.weight.any() and network.halting.bias.tolist() == [-5, -5]


@pytest.fixture
def oracle(shared):
    return load_file(shared / "oracles/hrm_tiny.safetensors")


def official(oracle, path, prefix=""):
    torch.save({prefix + k: v for k, v in oracle.items() if k.startswith("model.")}, path)
    return path


@pytest.mark.parametrize("prefix", [None, "", "_orig_mod."])
def test_three_steps_equal_the_official_models(oracle, prefix, shared, tmp_path):
    path = shared / "oracles/hrm_tiny.safetensors"
    if prefix is not None:
        path = official(oracle, tmp_path / "checkpoint", prefix)
    model, tokens = Hrm(configure("hrm", ORACLE), start=path), oracle["case.tokens"].long()
    embeddings = read_official(path)["table"][oracle["case.ids"].long()]
    states = model.network.fresh(tokens)
    for number in (1, 2, 3):
        states, *outputs = model.step(states, tokens, embeddings)
        for name, ours in zip(
            ("logits", "q_halt_logits", "q_continue_logits"), outputs, strict=True
        ):
            assert (ours - oracle[f"case.step{number}.{name}"]).abs().max() < 1e-4


def test_official_weights_of_another_shape_are_refused(oracle, tmp_path):
    with pytest.raises(InputError, match=r"checkpoint: start has shape \[2, 32\].* \[2, 64\]"):
        Hrm(configure("hrm-small"), start=official(oracle, tmp_path / "checkpoint"))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_pickled_code_is_not_run(tmp_path):
    torch.save({"model.inner.H_init": Trap()}, path := tmp_path / "checkpoint")
    with pytest.raises(InputError, match="holds more than tensors"):
        Hrm(configure("hrm-small"), start=path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_only_the_last_two_updates_carry_gradient(dtype):
    model = Hrm(configure("hrm-small", TINY_HRM | {"model.dtype": dtype, "hrm.high_cycles": 2}))
    network, updates = model.network, []
    for name, stack in (("L", network.low), ("H", network.high)):
        stack.register_forward_hook(lambda _, __, out, name=name: updates.append((name, out)))
    tokens, embeddings = torch.arange(12).view(2, 6), torch.zeros(2, 16, requires_grad=True)
    states = network.fresh(tokens).clone().requires_grad_()
    step = model.step(states, tokens, embeddings)
    assert "".join(n if out.requires_grad else n.lower() for n, out in updates) == "llhlLH"
    (step.logits.float().square().sum() + step.halt.sum()).backward()
    assert states.grad is None and not step.states.requires_grad
    assert all(weight.grad.any() for weight in [embeddings, *network.parameters()])


def test_stablemax():
    logits = torch.tensor([[2.0, 0, -1], [1, 1, 1]], requires_grad=True)
    assert stablemax(logits)[0].tolist() == pytest.approx([6 / 9, 2 / 9, 1 / 9])
    stablemax(logits)[:, 0].sum().backward()
    assert logits.grad.isfinite().all()


def test_the_loss_by_hand():
    def softplus(x):
        return math.log1p(math.exp(x))

    logits, ones = torch.tensor([[-1.0, 2, 0], [0, 2, -1]]).expand(2, 2, 3), torch.ones(2)
    labels = torch.tensor([[1, 0], [1, 2]])  # right, with padding; wrong in one cell
    step, ahead = Step(None, logits, ones, 2 * ones), Step(None, None, 0 * ones, 3 * ones)
    alone = [math.log(9 / 6) + softplus(-1) / 2, math.log(9 / 6 * 9) / 2 + softplus(1) / 2]
    is_last = torch.tensor([False, True])
    assert losses(step, labels, None, is_last).tolist() == pytest.approx(alone)
    worth = [1 / (1 + math.exp(-3)), 0.5]
    both = [loss + (softplus(2) - 2 * q) / 2 for loss, q in zip(alone, worth, strict=True)]
    assert losses(step, labels, ahead, is_last).tolist() == pytest.approx(both)


def test_adam_atan2_follows_its_formula():
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer, theta, m, v = AdamAtan2([weight], 0.1, 0.5), 1, 0, 0
    for t, gradient in enumerate([2.0, -0.5, 0.0], 1):
        weight.grad = torch.tensor([gradient])
        optimizer.step()
        m, v = 0.9 * m + 0.1 * gradient, 0.95 * v + 0.05 * gradient**2
        theta = 0.95 * theta - 0.1 / (1 - 0.9**t) * math.atan2(m, (v / (1 - 0.95**t)) ** 0.5)
        assert weight.item() == pytest.approx(theta)


def test_sign_descent_pools_an_ids_slots_and_leaves_other_rows():
    table, gradient = torch.ones(3, 2), torch.tensor([[5.0, 1], [-1, -2], [0, -9]])
    descend_by_sign(table, torch.tensor([2, 2, 0]), gradient, 0.1, 0.5)
    assert table.flatten().tolist() == pytest.approx([0.95, 1.05, 1, 1, 0.85, 1.05])
