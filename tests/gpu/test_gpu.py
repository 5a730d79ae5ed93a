"""`make test-gpu`. The same code runs on the CPU at a tiny size, so that it cannot go stale."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import QUICK, small_tasks, write
from networks import full_pass, load_bare, load_plain, our_pass, save_base, save_released_stand_in
from safetensors.torch import save_file

from arckit import Arc2D, solve
from arckit.format import Format
from arckit.llm.architectures import ARCHITECTURES
from arckit.llm.model_files import Card
from arckit.llm.vocabulary import special_ids
from arckit.neural.devices import best_device
from arckit.support.libraries import is_installed
from benchmarks.training import PLANS, gradient_error

on_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
no_unsloth = pytest.mark.skipif(not is_installed("unsloth"), reason="pip install '.[unsloth]'")
MINITRON = {"hidden_size": 4096, "intermediate_size": 11520, "num_hidden_layers": 40}
MINITRON |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
USABLE_GIB = 14.2  # a T4 has 14.74, and CUDA's context takes the rest
SPARE_GIB = 0.5  # for fragmentation
HERE = [pytest.param("cuda", marks=on_gpu), *([] if torch.cuda.is_available() else ["cpu"])]
IN_FLOAT16 = {"model.dtype": "float16", "train.lora_rank": 4}
TINY = dict(zip(MINITRON, (64, 64, 1, 2, 1, 16), strict=True))


def example_for(model):
    return model.format.example(small_tasks(1)[0].train, 256)


def save_random_model(folder, shape):
    """A matrix at a time, so that 14 GiB of weights need no such memory."""
    limits = {"vocab_size": 64, "max_position_embeddings": 8192, "sliding_window": None}
    config = transformers.MistralConfig(**shape, **limits, **special_ids(Format()))
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.MistralForCausalLM(config).state_dict()
    for name, like in weights.items():
        values = torch.ones(like.shape, device=best_device())
        if like.ndim == 2:
            values.normal_(std=0.01)
        save_file({name: values.half()}, folder / f"{name}.safetensors", {"format": "pt"})
    index = {"metadata": {}, "weight_map": {name: f"{name}.safetensors" for name in weights}}
    write(folder / "model.safetensors.index.json", index)
    Card(Format()).save(folder)


@pytest.fixture(scope="module")
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_random_model(folder, request.param)
    yield folder
    for weights in folder.glob("*.safetensors"):
        weights.unlink()


@pytest.mark.parametrize(
    ("model", "backend", "train", "search"),
    [
        pytest.param(TINY, "transformers", 264, 512, id="tiny", marks=pytest.mark.slow),
        pytest.param(MINITRON, "transformers", 4224, 8192, id="8b", marks=on_gpu),
        pytest.param(MINITRON, "unsloth", 4224, 8192, id="8b-unsloth", marks=[*on_gpu, no_unsloth]),
    ],
    indirect=["model"],
)
def test_the_longest_work_fits_a_t4(model, backend, train, search):
    script = Path(__file__).with_name("longest_work.py")
    command = [sys.executable, script, model, backend, str(train), str(search), str(USABLE_GIB)]
    outcome = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    print(outcome)
    assert (outcome["backend"], outcome["quantization"]) == (backend, "nf4")
    assert outcome["dtype"] == "float16"
    assert outcome["peak_gib"] < USABLE_GIB - SPARE_GIB and outcome["refusals"] == 0
    first, second, *later = outcome["losses"]  # without a warm-up, later steps overshoot
    assert second < first and np.isfinite([*later, outcome["log_prob"]]).all()


@pytest.mark.parametrize(
    ("model", "sides"),
    [
        pytest.param(TINY, (4, 6), id="tiny", marks=pytest.mark.slow),
        pytest.param(MINITRON, (8, 30), id="8b", marks=on_gpu),
    ],
    indirect=["model"],
)
def test_two_workers_solve_in_a_t4_each(model, sides, monkeypatch):
    """A large GPU holds both workers."""
    if torch.cuda.is_available():
        gib = torch.cuda.mem_get_info()[1] / 2**30
        if torch.cuda.device_count() * (gib // USABLE_GIB) < 2:
            pytest.skip("no room for two workers")
        cap = f"expandable_segments:True,per_process_memory_fraction:{USABLE_GIB / gib}"
        monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", cap)
    settings = {"model.dtype": "float16", "train.sequences": 4, "train.warmup": 0}
    settings |= {"search.views": 2, "score.views": 2}
    tasks = Arc2D(sides=sides).tasks(4)
    report = solve(
        tasks, model=model, preset="architects-2024", settings=settings, workers=2
    ).report
    assert (report["quantization"], report["dtype"]) == ("nf4", "float16")
    assert (report["incidents"], report["skipped"]) == ([], [])
    assert (report["workers"], len(report["training"])) == (2, 2)
    if torch.cuda.is_available():  # with a tiny model, the first to load may take both shards
        assert sum(bool(each["training_tokens"]) for each in report["measurements"]) == 2


@pytest.mark.parametrize("nf4", [False, True])
@pytest.mark.parametrize("kind", [pytest.param(kind, marks=on_gpu) for kind in ARCHITECTURES])
def test_our_decoder_equals_transformers_in_float16(kind, nf4):
    save_base("m", kind)
    network = load_bare("m", {"model.nf4": nf4, "model.dtype": "float16"})
    tokens = list(range(50))
    ours = our_pass(network, tokens, tokens, torch.float16)
    np.testing.assert_allclose(ours, full_pass(network, tokens, tokens), atol=0.05)


@pytest.mark.parametrize("nf4", [False, True])
@pytest.mark.parametrize("device", HERE)
def test_our_gradients_equal_stock_ones_in_float16(device, nf4):
    save_base("m", "qwen3")
    model = load_plain("m", IN_FLOAT16 | {"model.nf4": nf4})
    assert model.describe()["device"] == device
    assert gradient_error(model.add_adapter(), [example_for(model)], PLANS) < 0.02


@pytest.mark.parametrize("device", HERE)
def test_a_checkpoint_in_4_bits_scores_and_trains_in_float16(device):
    """It asks for bfloat16, which a T4 lacks."""
    save_released_stand_in("m")
    model = load_plain("m", IN_FLOAT16)
    assert (model.describe()["device"], model.describe()["quantization"]) == (device, "nf4")
    tokens = list(range(50))
    network = load_bare("m", IN_FLOAT16)
    ours = our_pass(network, tokens, tokens, torch.float16)
    np.testing.assert_allclose(ours, full_pass(network, tokens, tokens), atol=0.05)
    assert gradient_error(model.add_adapter(), [example_for(model)], PLANS) < 0.02


@pytest.mark.parametrize("dtype", [pytest.param(d, marks=on_gpu) for d in ("auto", "float16")])
def test_the_starter_solves(dtype):
    run = solve(small_tasks(2), settings=QUICK | {"model.dtype": dtype})
    assert (run.report["device"], run.score, run.report["incidents"]) == ("cuda", 1, [])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu)])
def test_the_hrm_trains_and_votes_in_float16(device):
    """On a GPU, the paper's network and canvas."""
    stages = {f"hrm.{stage}": {"steps": 8, "batch_size": 16} for stage in ("finetune", "overfit")}
    settings = stages | {"model.dtype": "float16", "hrm.variants": 4, "hrm.finetune.warmup": 2}
    preset = "hrm" if device == "cuda" else "hrm-small"
    report = solve(small_tasks(1), preset=preset, settings=settings).report
    assert (report["dtype"], report["incidents"]) == ("float16", [])
    assert report["training"][0]["last_loss"] < report["training"][0]["first_loss"]
