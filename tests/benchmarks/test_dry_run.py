"""The dry run against real runs, and then the full-size presets against their cards."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torchgen
from helpers import small_tasks
from pretend_gpu import pretend_gpu
from simulation import SPEEDS
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM

from arckit.format import Format
from arckit.hrm.model import Hrm
from arckit.hrm.training import Training
from arckit.llm.decoder import Decoder
from arckit.llm.forward import Forward
from arckit.llm.layers import rms_norm
from arckit.presets import PRESETS, configure
from arckit.tasks.task import Pair, Task
from benchmarks.dry_run import GIB, GPUS, SHAPES, DryRun, dry_run, random_model
from benchmarks.meter import Meter, fused_norms
from benchmarks.training import FITS, count_fit, count_steps

SMALL = SHAPES["8b"] | {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1}
ROOM = 1.2  # GiB, for CUDA's own memory and for fragmentation


def test_a_dry_step_counts_what_a_real_one_does():
    config = configure("architects-2024", {"model.nf4": False, "train.optimizer": "adamw"})
    gpu = GPUS["L4"]._replace(dtype=torch.float32)
    with dry_run(SMALL, config, gpu) as run:
        dry = run.step(800)
    with Meter(is_dry=False) as meter:
        real = DryRun(random_model(SMALL, config, gpu.dtype), config, gpu, meter).step(800)
    assert vars(dry) == pytest.approx(vars(real), rel=0.01)


def test_flops_are_those_that_torch_counts():
    layer, x = torch.nn.Linear(300, 500), torch.ones(400, 300, requires_grad=True)
    with FlopCounterMode(display=False) as theirs:
        layer(x).sum().backward()
    with Meter() as ours:
        layer(x).sum().backward()
    assert ours.work.flops == theirs.get_total_flops() > 0


@pytest.mark.parametrize("name", ["_fused_rms_norm", "_fused_rms_norm_backward"])
def test_torch_has_the_cuda_kernels_that_the_meter_counts_as_one(name):
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    assert re.search(rf"func: {name}\(.*\n  dispatch:\n    CUDA: ", table.read_text())


def test_a_norm_in_16_bits_is_one_operation_each_way():
    x = torch.ones(4, 8, dtype=torch.float16, requires_grad=True)
    weight = torch.ones(8, dtype=torch.float16)
    with fused_norms(), Meter(is_dry=False) as meter:
        torch.autograd.grad(rms_norm(x, weight, 1e-6), x, x)
    assert meter.work.operations == 2


def test_the_operations_of_a_layer_in_search():
    """Over 32 tokens, k and v are dequantized, over 64 q, o and down too, and over 128 all."""

    def operations(layers):
        shape = SHAPES["8b"] | {"num_hidden_layers": layers}
        with dry_run(shape, configure("architects-2024"), GPUS["T4"]) as run:
            drafts = [(1, 1), (4, 8), (4, 16), (4, 32), (4, 33)]
            return np.array([run.drafts(rows, tokens).operations for rows, tokens in drafts])

    dequantized = np.array([0, 0, 2, 5, 7])
    assert list(operations(2) - operations(1)) == list(31 + 3 * dequantized)


@pytest.mark.parametrize(("nf4", "spare_tokens"), [(True, 96), (False, 256)])
def test_a_gpu_drafts_less_for_weights_in_4_bits(nf4, spare_tokens):
    config = configure("architects-2024", {"model.nf4": nf4})
    network = random_model(SMALL, config, torch.float16).network
    with pretend_gpu(network):
        assert Decoder(network, torch.float16).spare_tokens == spare_tokens


def test_unsloth_recomputes_few_layers_of_the_8b_model():
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(**SHAPES["8b"]))
    stock = Forward(network, Format(), torch.float16, is_stock=True)
    unsloth = replace(stock, is_fused=True)
    assert unsloth.kept_values.lean == 55_808
    assert unsloth.plan_recomputation(2000, 8.4 * GIB).layers == 3
    assert stock.plan_recomputation(2000, 8.4 * GIB).layers == 17


@pytest.mark.slow
@pytest.mark.parametrize("fit", FITS, ids=lambda fit: f"{fit[0]}-{fit[2]}")
def test_every_preset_fits_its_card(fit):
    counted = count_fit(*fit)
    assert 4 < counted["training GiB"] < GPUS[fit[2]].gib - ROOM
    assert 4 < counted["search GiB"] < GPUS[fit[2]].gib - ROOM
    assert counted["operations a search pass"] <= 1300
    if speeds := SPEEDS.get((fit[0], fit[2])):
        calculated = counted["calculated ms a token in training"], counted["in a prompt"]
        assert speeds == pytest.approx(calculated, rel=0.15)


def test_every_preset_for_a_large_model_has_a_card():
    large = {name for name in PRESETS if configure(name).train.gradient_checkpointing}
    assert large == {preset for preset, *_ in FITS}


@pytest.mark.slow
def test_the_hrm_fits_a_t4():
    config = configure("hrm", {"model.dtype": "float16", "hrm.variants": 1})
    with Meter() as meter, suppress(KeyboardInterrupt):
        training = Training(Hrm(config), small_tasks(1), replace(config.hrm.finetune, steps=1))
        training.run(on_pass=Mock(side_effect=[None, KeyboardInterrupt]))
    assert 5 < meter.work.peak / GIB < GPUS["T4"].gib - ROOM


@pytest.mark.slow
def test_a_median_task_takes_a_fifth_less_work_than_the_stock_way():
    pair = Pair(*np.zeros((2, 17, 17), np.int8))
    ours, stock = count_steps([Task("median", (pair,) * 3, (pair,))], lengths=1)
    assert ours["TFLOP a step"] < 0.8 * stock["TFLOP a step"]
    assert ours["GB moved a step"] < 0.8 * stock["GB moved a step"]
