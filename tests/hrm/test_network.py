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

ORACLE_SHAPE = {"hrm.shape": {"width": 32, "heads": 2, "blocks": 2, "mlp_width": 256}}


def test_the_papers_preset_has_its_size_and_its_starting_weights():
    network = Hrm(configure("hrm")).network
    assert sum(weight.numel() for weight in network.parameters()) == 27_276_290
    standardized = network.low[0].down.weight.detach() * 1536**0.5
    assert standardized.std() == pytest.approx(1, abs=0.01)
    assert 2.2 < standardized.abs().max() <= 2 / 0.8795
    assert not network.halting.weight.any()
    assert network.halting.bias.tolist() == [-5, -5]


@pytest.fixture
def oracle(shared):
    return load_file(shared / "oracles/hrm_tiny.safetensors")


def save_official(oracle, path, prefix=""):
    weights = {prefix + name: oracle[name] for name in oracle if name.startswith("model.")}
    torch.save(weights, path)
    return path


@pytest.mark.parametrize("prefix", [None, "", "_orig_mod."])
def test_three_steps_equal_the_official_models(oracle, prefix, shared, tmp_path):
    path = shared / "oracles/hrm_tiny.safetensors"
    if prefix is not None:
        path = save_official(oracle, tmp_path / "checkpoint", prefix)
    model = Hrm(configure("hrm", ORACLE_SHAPE), start=path)
    tokens = oracle["case.tokens"].long()
    embeddings = read_official(path)["table"][oracle["case.ids"].long()]
    states = model.network.fresh(tokens)
    for number in (1, 2, 3):
        states, logits, halt, q_continue = model.step(states, tokens, embeddings)
        outputs = {"logits": logits, "q_halt_logits": halt, "q_continue_logits": q_continue}
        for name, ours in outputs.items():
            assert (ours - oracle[f"case.step{number}.{name}"]).abs().max() < 1e-4


def test_official_weights_of_another_shape_are_refused(oracle, tmp_path):
    path = save_official(oracle, tmp_path / "checkpoint")
    with pytest.raises(InputError, match=r"checkpoint: start has shape \[2, 32\].* \[2, 64\]"):
        Hrm(configure("hrm-small"), start=path)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_pickled_code_is_not_run(tmp_path):
    path = tmp_path / "checkpoint"
    torch.save({"model.inner.H_init": Trap()}, path)
    with pytest.raises(InputError, match="holds more than tensors"):
        Hrm(configure("hrm-small"), start=path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_only_the_last_two_updates_carry_gradient(dtype):
    def note_update(stack, inputs, output):
        letter = "l" if stack is network.low else "h"
        updates.append(letter.upper() if output.requires_grad else letter)

    model = Hrm(configure("hrm-small", TINY_HRM | {"model.dtype": dtype, "hrm.high_cycles": 2}))
    network = model.network
    updates = []
    network.low.register_forward_hook(note_update)
    network.high.register_forward_hook(note_update)
    tokens = torch.arange(12).view(2, 6)
    embeddings = torch.zeros(2, 16, requires_grad=True)
    states = network.fresh(tokens).clone().requires_grad_()
    step = model.step(states, tokens, embeddings)
    assert "".join(updates) == "llhlLH"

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

    logits = torch.tensor([[-1.0, 2, 0], [0, 2, -1]]).expand(2, 2, 3)
    labels = torch.tensor([[1, 0], [1, 2]])  # right, with padding; wrong in one cell
    ones = torch.ones(2)
    is_last = torch.tensor([False, True])
    step = Step(None, logits, halt=ones, q_continue=2 * ones)
    alone = [math.log(9 / 6) + softplus(-1) / 2, math.log(9 / 6 * 9) / 2 + softplus(1) / 2]
    assert losses(step, labels, None, is_last).tolist() == pytest.approx(alone)

    ahead = Step(None, None, halt=0 * ones, q_continue=3 * ones)
    targets = [1 / (1 + math.exp(-3)), 0.5]
    continuing = [(softplus(2) - 2 * target) / 2 for target in targets]
    both = [alone[0] + continuing[0], alone[1] + continuing[1]]
    assert losses(step, labels, ahead, is_last).tolist() == pytest.approx(both)


def test_adam_atan2_follows_its_formula():
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = AdamAtan2([weight], rate=0.1, decay=0.5)
    expected = 1
    mean = square = 0
    for step, gradient in enumerate([2.0, -0.5, 0.0], 1):
        weight.grad = torch.tensor([gradient])
        optimizer.step()
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.95 * square + 0.05 * gradient**2
        angle = math.atan2(mean, math.sqrt(square / (1 - 0.95**step)))
        expected = 0.95 * expected - 0.1 / (1 - 0.9**step) * angle
        assert weight.item() == pytest.approx(expected)


def test_sign_descent_pools_an_ids_slots_and_leaves_other_rows():
    table = torch.ones(3, 2)
    gradient = torch.tensor([[5.0, 1], [-1, -2], [0, -9]])
    descend_by_sign(table, torch.tensor([2, 2, 0]), gradient, rate=0.1, decay=0.5)
    assert table.flatten().tolist() == pytest.approx([0.95, 1.05, 1, 1, 0.85, 1.05])
