"""Our training pass against stock transformers with peft."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import small_tasks
from networks import ALIGNED, LLAMA3_ROPE, SOME_PROJECTIONS, load_bare, save_base, with_lora_on

from arckit import RunError
from arckit.config import LoopConfig, ModelConfig
from arckit.llm import training
from arckit.llm.architectures import ARCHITECTURES
from arckit.llm.backends import plain
from arckit.llm.demonstrations import SequenceMaker
from arckit.llm.forward import Forward, Recompute
from arckit.llm.layers import rms_norm
from arckit.llm.linear import Linear
from arckit.llm.network import load_network, make_trainable
from arckit.presets import configure
from benchmarks.meter import Meter
from benchmarks.training import PLANS, gradient_error

STARTER = configure()
EXAMPLES = SequenceMaker(ALIGNED, STARTER.views, STARTER.train).examples(
    small_tasks(4), range(2), 0
)
LORA = LoopConfig(lora_rank=4, gradient_checkpointing=True, learning_rate=1e-2, accumulation=1)


def adapted(config=LORA, kind="llama", nf4=False, dtype="float32"):
    save_base("m", kind, **{"rope_parameters": LLAMA3_ROPE} if kind == "llama" else {})
    loading = ModelConfig(nf4, dtype=dtype)
    network, _ = load_network(Path("m"), ALIGNED, plain, loading, config)
    return make_trainable(network, ALIGNED, plain, getattr(torch, dtype), config, seed=0)


@pytest.mark.parametrize(("rank", "nf4"), [(4, False), (4, True), (0, False)])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_losses_and_gradients_equal_stock_ones_whatever_is_recomputed(kind, rank, nf4):
    model = adapted(replace(LORA, lora_rank=rank), kind, nf4)
    assert gradient_error(model, [EXAMPLES.make(n) for n in range(3)], PLANS) < 1e-4


@pytest.mark.parametrize("shape", [(96, 96), (96, 288), (64, 48), (96, 128)])
def test_4_bits_round_a_layer_alike_whether_or_not_its_rows_are_whole_blocks(shape):
    from bitsandbytes.nn import Params4bit

    torch.manual_seed(0)
    weight = torch.randn(shape)
    layer = Linear(Params4bit(weight, requires_grad=False, quant_type="nf4").to("cpu"), None)
    for rounded in (layer.dense_weight(), layer(torch.eye(shape[1])).T):
        assert 0.08 < (rounded - weight).std() < 0.1


@pytest.mark.parametrize(("dtype", "rounding"), [("float16", 0.02), ("bfloat16", 0.1)])
def test_they_agree_in_16_bits_too(dtype, rounding):
    model = adapted(kind="qwen3", nf4=True, dtype=dtype)
    assert 0 < gradient_error(model, [EXAMPLES.make(0)], PLANS) < rounding


@pytest.mark.parametrize("nf4", [False, True])
@pytest.mark.parametrize("projections", SOME_PROJECTIONS, ids="+".join)
def test_an_adapter_on_some_projections(projections, nf4):
    save_base("m")
    network = with_lora_on(load_bare("m", {"model.nf4": nf4}), projections)
    model = Forward(network, ALIGNED, torch.float32)
    assert gradient_error(model, [EXAMPLES.make(0)], PLANS) < 1e-4


def test_gradients_pass_through_a_frozen_adapter():
    save_base("m")
    network = with_lora_on(load_bare("m"), SOME_PROJECTIONS[0]).requires_grad_(False)
    network.get_input_embeddings().requires_grad_(True)
    model = Forward(network, ALIGNED, torch.float32)
    plans = [model.plan_recomputation(100, memory) for memory in (1e9, 1)]
    assert gradient_error(model, [EXAMPLES.make(0)], plans) < 1e-4


def test_the_norm_in_float32_moves_less_memory_than_torchs_on_a_cpu():
    def moved(norm):
        x = torch.randn(256, 128, requires_grad=True)
        weight = torch.ones(128, requires_grad=True)
        with Meter(is_dry=False) as meter:
            norm(x, weight).backward(x.detach())
        return meter.work.moved

    ours = moved(lambda x, weight: rms_norm(x, weight, 1e-6))
    theirs = moved(lambda x, weight: torch.rms_norm(x, weight.shape, weight, 1e-6))
    assert ours < theirs


def test_only_the_upper_layers_may_train():
    model = adapted(replace(LORA, layers=1))
    assert all("layers.1." in name or "lm_head" in name for name in model.weights)
    assert gradient_error(model, [EXAMPLES.make(0)], PLANS) < 1e-4


@pytest.mark.parametrize(
    ("dtype", "kept"), [("bfloat16", torch.bfloat16), ("float16", torch.float32)]
)
def test_nvarc_keeps_its_adapter_in_bfloat16_where_there_is_any(dtype, kept):
    config = replace(configure("nvarc-2025").train, lora_rank=4, learning_rate=1e-2)
    model = adapted(config, dtype=dtype)
    losses = training.train(model, EXAMPLES, config)
    assert {weight.dtype for weight in model.weights.values()} == {kept}
    assert losses[-1] < losses[0]


def test_less_memory_never_recomputes_less():
    model = adapted()
    plans = [model.plan_recomputation(100, 1.1**-n * 1e7) for n in range(99)]
    assert plans == sorted(plans) and set(plans) == set(PLANS)


def test_running_out_of_memory_recomputes_more_and_changes_nothing(monkeypatch):
    def cramped(model, batch, recompute, real=Forward.summed_loss):
        seen.append((len(batch), recompute))
        loss = real(model, batch, recompute)
        if recompute.layers < least:
            loss.backward()  # it leaves gradients behind
            raise torch.OutOfMemoryError
        return loss

    expected = training.train(adapted(), EXAMPLES, LORA)
    seen = []
    least = 2
    monkeypatch.setattr(Forward, "summed_loss", cramped)
    assert training.train(adapted(), EXAMPLES, LORA) == pytest.approx(expected, rel=1e-3)
    assert seen[0] == (2, Recompute()) and set(seen[2:]) == {(1, Recompute(True, 2))}
    least = 3
    with pytest.raises(RunError, match="too little memory"):
        training.train(adapted(), EXAMPLES, LORA)
