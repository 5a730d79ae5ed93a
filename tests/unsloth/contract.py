"""Our unsloth backend against the real unsloth. `test_unsloth.py` runs this in `.venv-unsloth`."""

from arckit.llm.model import load_model
from arckit.solver import Setup

import pretend_t4  # noqa: F401  # isort: skip

import inspect
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import grid, read, write
from networks import our_pass
from torch.autograd.graph import saved_tensors_hooks
from unsloth import FastLanguageModel

from arckit import InputError, Pair, Task, View
from arckit.format import Example
from arckit.llm.architectures import ARCHITECTURES
from arckit.llm.forward import Recompute
from arckit.llm.pretraining import pretrain
from arckit.llm.solver import LanguageModelSolver
from arckit.neural.checkpoints import read_checkpoint
from arckit.presets import configure
from arckit.solver import Budget

MODELS = Path(os.environ["MODELS"])
TASK = Task("task", (Pair(grid([1]), grid([2])),), (Pair(grid([1])),))
LOOP = {
    "model.backend": "unsloth",
    "model.dtype": "float16",
    "model.nf4": False,
    "train.optimizer": "adamw",
    "train.lora_rank": 4,
    "train.batch_size": 1,
    "train.accumulation": 1,
    "train.max_tokens": 512,  # from here on, unsloth's default would write into the model folder
    "train.warmup": 0,
    "train.learning_rate": 3e-3,
    "train.embedding_learning_rate": 3e-3,
    "views.colors": "none",
}
SEARCH = {"search.views": 1, "search.greedy_fallback": True, "score.views": 1}
CONFIG = configure("architects-2024", LOOP | SEARCH | {"train.sequences": 2})


def load(folder, settings=None):
    settings = LOOP | {"train.sequences": 2} | (settings or {})
    return load_model(MODELS / folder, preset="architects-2024", settings=settings)


def test_unsloth_knows_every_argument_that_we_give(monkeypatch):
    """Both functions take `**kwargs`, so a misspelt name would pass without a word."""
    given = {}
    for name in ("from_pretrained", "get_peft_model"):
        real = getattr(FastLanguageModel, name)

        def spy(*arguments, real=real, **options):
            given[real] = options
            return real(*arguments, **options)

        monkeypatch.setattr(FastLanguageModel, name, spy)
    load("llama").add_adapter()
    unnamed = [set(given[real]) - set(inspect.signature(real).parameters) for real in given]
    # It reads these two from `kwargs`. The stand-in with a long tokenizer shows the first at work.
    assert unnamed == [{"tokenizer_name", "local_files_only"}, set()]


@pytest.mark.parametrize("name", [*ARCHITECTURES, "released", "nf4", "nvarc", "merged"])
def test_our_decoder_gives_transformers_logits_beyond_the_training_length(name):
    model = load(name)
    tokens, positions, expected = read(MODELS / f"{name}.json")
    assert model.describe()["backend"] == "unsloth" and max(positions) > CONFIG.train.max_tokens
    ours = our_pass(model.network, tokens, positions, torch.float16)
    np.testing.assert_allclose(ours, expected, atol=0.03)


@pytest.mark.parametrize("name", ["llama", "nf4", "nvarc", "merged"])
def test_train_search_and_reset(name):
    files = sorted((MODELS / name).rglob("*"))
    solver = LanguageModelSolver(Setup(str(MODELS / name), CONFIG))
    model = solver.model
    trains = list(model.trainable)
    assert sum("lora_" in name for name in trains) == 2 * 7 * 2 == len(trains) - 2
    assert sum("modules_to_save" in name for name in trains) == 2
    assert {weight.dtype for weight in model.trainable.values()} == {torch.float32}

    def scores():
        return [c.scores for c in solver.solve(TASK).candidates[0]]

    before = {name: weight.clone() for name, weight in model.trainable.items()}
    untrained = scores()
    losses = solver.prepare([TASK])
    assert losses[-1] < losses[0] and scores() != untrained
    assert not any(torch.equal(before[name], weight) for name, weight in model.trainable.items())
    tokens = list(range(12))
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        theirs = model.network(input_ids=torch.tensor([tokens])).logits[0].float().log_softmax(-1)
    ours = our_pass(model.network, tokens, tokens, torch.float16)
    np.testing.assert_allclose(ours, theirs, atol=0.03)
    solver.prepare([TASK], Budget(adapt=False))
    assert scores() == untrained
    assert sorted((MODELS / name).rglob("*")) == files and not list(Path().glob("unsloth*"))


def example_for(model, length):
    """It lacks the pad token, to whose row unsloth gives no gradient."""
    tokens = np.random.default_rng(0).choice(model.format.digits, length).tolist()
    return Example(tokens, range(length), [True] * length)


@pytest.mark.parametrize("name", ["llama", "qwen3", "nf4"])
def test_its_gradients_are_ours_with_layers_recomputed(name):
    model = load(name)
    assert model.describe()["quantization"] == ("nf4" if name == "nf4" else None)
    theirs = model.add_adapter()
    ours = replace(theirs, is_stock=False, is_fused=False)
    torch.manual_seed(0)
    for weight in theirs.weights.values():  # half of LoRA starts at zero
        weight.data += torch.randn_like(weight) / 50

    def gradients(forward, plan, is_training=True):
        model.network.train().zero_grad()
        loss = forward.summed_loss([example_for(model, 12)], plan)
        model.network.train(is_training)  # `Model.loss` has left that mode by the backward pass
        loss.backward()
        return [weight.grad for weight in forward.weights.values()]

    expected = gradients(ours, Recompute())
    for layers, is_training in [(0, True), (1, True), (2, False)]:
        actual = gradients(theirs, Recompute(True, layers), is_training)
        errors = [(a - b).norm() / b.norm() for a, b in zip(actual, expected, strict=True)]
        assert all(error < 0.01 for error in errors)


@pytest.mark.parametrize("name", ["mistral", "qwen2", "qwen3"])
def test_a_layer_keeps_what_the_plan_charges(name):
    model = load(name)
    forward = model.add_adapter()
    model.network.train()

    def kept_bytes(tokens, recomputed):
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with saved_tensors_hooks(keep, lambda tensor: tensor):
            forward.summed_loss([example_for(model, tokens)], Recompute(True, recomputed))
        return sum(storage.nbytes() for storage in kept.values())

    # Both differences leave out the weights, and the second all that lies outside the one layer.
    stored, recomputed = (kept_bytes(32, layers) - kept_bytes(16, layers) for layers in (0, 1))
    saving = (stored - recomputed) / 16 / model.dtype.itemsize
    charged = forward.kept_values
    # A T4 keeps a little more than this CPU, as it has to repeat the keys and values.
    assert saving <= charged.lean - charged.recomputed <= 1.15 * saving


def test_training_compiles_nothing(monkeypatch):
    monkeypatch.delenv("UNSLOTH_BLOCK_COMPILE", raising=False)
    model = load("llama")
    forward = model.add_adapter()
    model.network.train()
    forward.summed_loss([example_for(model, 8)], Recompute(True, 1)).backward()
    assert not torch._dynamo.utils.counters["frames"]


def test_it_compiles_its_layers_if_asked_to():
    network = load("mistral", {"train.compile": True}).add_adapter().network
    assert type(network.get_decoder().layers[0]).forward._unsloth_block_compiled


def test_the_embedding_is_never_offloaded():
    assert load("llama").network._unsloth_offload_embedding_mode is False


def test_the_library_works_on_it():
    model = load("llama")
    before = model.score(TASK, [[[2]]])
    assert model.finetune(TASK) and model.score(TASK, [[[2]]]) > before
    model.reset()
    assert model.score(TASK, [[[2]]]) == pytest.approx(before, abs=0.02)


def test_hooks_an_own_loop_and_a_saved_adapter_work_on_it():
    def weights(pair):
        return np.full(pair.output.shape, 9)

    model = load("nf4", {"train.weights": weights, "train.tasks": lambda task: [task]})
    answer = model.score(TASK, [[[2]]])
    loss = model.loss(TASK)
    plain = model.loss(TASK, weights=lambda pair: [[1]]).item()
    cell = model.surprise(replace(TASK, train=()), [[2]], View())[0].item()
    assert loss.item() == pytest.approx((3 * plain + 8 * cell) / 11, abs=0.02)
    loss.backward()
    torch.optim.AdamW(model.parameters(), lr=3e-3).step()
    model.network.zero_grad()
    assert model.finetune(TASK)[0] < loss.item()

    tuned = model.score(TASK, [[[2]]])
    loaded = load(model.save("tuned").resolve())
    assert loaded.describe()["backend"] == "unsloth" and tuned > answer
    assert loaded.score(TASK, [[[2]]]) == pytest.approx(tuned, abs=0.02)
    assert loaded.finetune(TASK)[0] < loss.item()


def test_pretraining_exports_a_model_folder():
    task = replace(TASK, train=TASK.train * 2)
    settings = LOOP | {"sequences": 2, "validation.tasks": 0}
    history = pretrain(
        "out", [task], base=MODELS / "llama", recipe="llama-rearc", settings=settings
    )
    assert history.losses[-1] < history.losses[0]
    assert load(Path("out/model").resolve()).network.config.vocab_size == 64


def test_inputs_that_unsloth_would_cut_are_refused():
    with pytest.raises(InputError, match=r"train\.max_tokens: unsloth takes at most 2048"):
        load("llama", {"train.max_tokens": 4096})


def test_missing_weights_are_refused():
    shutil.copytree(MODELS / "llama", "short")
    write("short/config.json", read("short/config.json") | {"num_hidden_layers": 3})
    with pytest.raises(InputError, match=r"do not fit config\.json, first at model\.layers\.2"):
        load(Path("short").resolve())


@pytest.mark.parametrize("name", ["llama", "nvarc"])
def test_an_adapter_of_the_plain_backend_loads(name):
    """The same names with the same meaning, so it loads the other way round too."""
    model = load(name)
    expected = read(MODELS / f"{name}-adapted.json")
    path = MODELS / f"{name}.safetensors"
    assert set(read_checkpoint(path).restore(model.trainable).weights) == set(model.trainable)
    ours = our_pass(model.network, expected["tokens"], expected["tokens"], torch.float16)
    np.testing.assert_allclose(ours, expected["log_probs"], atol=0.03)
