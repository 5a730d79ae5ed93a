import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, read, small_tasks, write
from huggingface_hub.utils import filter_repo_objects
from networks import (
    ALIGNED,
    FOREIGN,
    full_pass,
    load_plain,
    save_adapter_beside,
    save_base,
    save_nvarc_stand_in,
    save_released_stand_in,
)

from arckit import InputError, Setup, load_model, solve
from arckit.config import LoopConfig, ModelConfig
from arckit.format import VOCABULARY, Format
from arckit.llm import backends
from arckit.llm.backends import plain
from arckit.llm.model_files import STARTER, default_preset, find_model, fingerprint
from arckit.llm.pretraining import pretrain
from arckit.neural.devices import compute_dtype
from arckit.presets import configure

TOKENS = list(range(64))


@pytest.mark.parametrize("tied", [True, False])
def test_an_ordinary_model_keeps_the_rows_of_our_tokens(tied):
    base = save_base("base", tie_word_embeddings=tied)
    rows = [FOREIGN.ids[token] for token in VOCABULARY]
    before = torch.tensor(full_pass(base, rows, TOKENS))[:, rows].log_softmax(-1)
    network = load_plain("base", {"train.enabled": False}).network
    np.testing.assert_allclose(full_pass(network, TOKENS, TOKENS), before, atol=1e-4)
    assert network.lm_head.weight.data_ptr() != network.model.embed_tokens.weight.data_ptr()


@pytest.mark.slow
def test_a_run_warns_of_an_ordinary_model_and_leaves_its_folder_alone():
    save_base("base")
    before = sorted(Path("base").iterdir())
    run = solve(small_tasks(1), model="base", preset="poe-2025", settings=QUICK, workers=0)
    assert "not been pre-trained on ARC" in str(run) and "transformers, nf4" in str(run)
    assert sorted(Path("base").iterdir()) == before and not run.report["incidents"]


def test_an_adapter_beside_merged_weights_is_left_out():
    save_base("m")
    expected = full_pass(load_plain("m").network, TOKENS, TOKENS)
    identity = fingerprint(Path("m"))
    save_adapter_beside("m")
    files = sorted(Path("m").iterdir())
    np.testing.assert_array_equal(full_pass(load_plain("m").network, TOKENS, TOKENS), expected)
    assert sorted(Path("m").iterdir()) == files and fingerprint(Path("m")) == identity
    Path("m/model.safetensors").unlink()  # now the adapter names its own folder as its base
    with pytest.raises(InputError, match=r"m: no weights \(model\.safetensors"):
        load_plain("m")


def test_the_default_preset_follows_the_model():
    save_base("base")
    save_released_stand_in("released", nf4=False)
    save_nvarc_stand_in("nvarc")
    shutil.copytree(STARTER, "copy")
    presets = {
        "copy": "starter",
        "nvarc": "nvarc-2025",
        "released": "architects-plus",
        "base": "architects-plus",
    }
    tiny = {"sequences": 2, "shape.width": 24, "shape.layers": 1, "validation.tasks": 0}
    tiny |= {"model.nf4": False, "train.lora_rank": 0, "train.optimizer": "adamw"}
    for name, preset in {None: "starter", **presets}.items():
        pretrain(
            f"from-{name}",
            small_tasks(1),
            base=name,
            recipe="llama-rearc" if name else "starter",
            settings=tiny,
        )
        assert default_preset(f"from-{name}/model") == preset
    for name, preset in presets.items():
        assert load_model(name).config == configure(preset)
    with pytest.raises(InputError, match="not a model folder"):
        default_preset("from-base")


def test_the_preset_of_a_hub_model_takes_no_weights(monkeypatch):
    def download(name, allow_patterns, ignore_patterns):
        names = [path.name for path in Path("remote").iterdir()]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            shutil.copy(Path("remote", name), "hub")
        return "hub"

    save_nvarc_stand_in("remote")
    Path("hub").mkdir()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert default_preset("owner/model") == "nvarc-2025"
    assert not list(Path("hub").glob("*.safetensors"))
    assert load_model("owner/model").format.chat


def echo(task):
    return [[pair.input] for pair in task.test]


def test_a_setup_gives_the_runs_model(monkeypatch):
    events = []
    notes = []
    monkeypatch.setattr("sys.audit", lambda *event: events.append(event))
    shutil.copytree(STARTER, "m")
    config = configure("starter", {"train.sequences": 8, "solver": echo})
    setup = Setup("m", config, seed=5, on_progress=lambda note, _: notes.append(note.split()[0]))
    model = load_model(setup)
    assert ("arckit.load_model", str(Path("m").resolve())) in events
    task = small_tasks(1)[0]
    losses = model.finetune(task)
    model.search(task)
    assert set(notes) == {"training", "searching"}
    assert losses == load_model(settings={"train.sequences": 8}, seed=5).finetune(task)

    changed = load_model(setup, settings={"search.views": 3}, seed=6)
    assert (changed.config.search.views, changed.config.train.sequences) == (3, 8)
    assert changed.setup.seed == 6
    with pytest.raises(InputError, match="preset: a Setup has the run's"):
        load_model(setup, preset="poe-2025")


def test_our_attention_repeats_keys_itself(monkeypatch):
    def spy(query, key, *arguments, **options):
        heads.append((query.shape[1], key.shape[1]))
        return real(query, key, *arguments, **options)

    save_base("m")
    heads = []
    real = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    full_pass(load_plain("m").network, TOKENS, TOKENS)
    assert heads == [(4, 4)] * 2


@pytest.mark.parametrize(("major", "dtype"), [(7, torch.float16), (8, torch.bfloat16)])
def test_precision_goes_by_the_gpu(major, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (major, 5))
    assert compute_dtype(ModelConfig()) == dtype


@pytest.mark.parametrize(
    ("cuda", "installed", "format", "rank", "expected"),
    [
        (True, True, Format(), 8, "unsloth"),
        (False, True, Format(), 8, "plain"),
        (True, False, Format(), 8, "plain"),
        (True, True, ALIGNED, 8, "plain"),
        (True, True, Format(), 0, "plain"),
    ],
)
def test_unsloth_is_the_default_where_it_can_work(
    cuda, installed, format, rank, expected, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(backends, "is_installed", lambda name: installed)
    monkeypatch.setattr(backends, "import_module", lambda name: name)
    train = LoopConfig(lora_rank=rank)
    assert backends.choose_backend(ModelConfig(), format, train).endswith(expected)
    if cuda and expected == "plain":
        with pytest.raises(InputError, match=r"model\.backend: unsloth"):
            backends.choose_backend(ModelConfig(backend="unsloth"), format, train)


def test_a_folder_named_unsloth_is_not_taken_for_the_package(monkeypatch, tmp_path):
    (tmp_path / "unsloth").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert backends.choose_backend(ModelConfig(), Format(), LoopConfig()) is plain


def test_only_a_name_that_is_no_folder_goes_to_the_hub(monkeypatch):
    def download(name, allow_patterns, ignore_patterns):
        asked.append(allow_patterns)
        names = ["model.safetensors", "consolidated.safetensors"]
        assert list(filter_repo_objects(names, ignore_patterns=ignore_patterns)) == names[:1]
        if name == "owner/missing":
            raise OSError("404\nmore")
        return Path(write("hub/config.json", {"model_type": "gemma"})).parent

    asked = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    Path("owner/mine").mkdir(parents=True)  # which must not hide the owner's other models
    assert find_model("owner/mine") == Path("owner/mine") and not asked
    with pytest.raises(InputError, match="model_type is gemma"):
        find_model("owner/foreign")
    assert asked == [["config.json", "adapter_config.json"]]
    with pytest.raises(InputError, match=r"owner/missing: neither a model folder nor .*\(404\)"):
        find_model("owner/missing")
    with pytest.raises(InputError, match="a Kaggle model"):
        find_model("dfranzen/wb55l_nemomini_fulleval/Transformers/default/1")


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"vocab_size": 70}, "vocab_size is 70, but arckit.json lists 64"),
        ("config.json", {"model_type": "gpt2"}, "model_type is gpt2"),
        ("config.json", {"model_type": "mistral"}, "sliding_window is 4096"),
        ("config.json", {"model_type": "qwen2", "use_sliding_window": True}, "sliding_window"),
        ("config.json", {"rope_parameters": {"rope_type": "dynamic"}}, "rope_type is dynamic"),
        ("config.json", {"rope_parameters": "long"}, "wrong type"),
        ("config.json", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("config.json", {"quantization_config": {"quant_method": "gptq"}}, "config is gptq"),
        ("config.json", {"num_hidden_layers": 9}, "do not fit config.json"),
        ("config.json", {"intermediate_size": 8}, "do not fit config.json"),
        ("config.json", {"hidden_size": "wide"}, "cannot load"),
        ("arckit.json", {"format_version": 2}, "upgrade"),
        ("arckit.json", {"format": {"vocabulary": ["0"]}}, "no token '1'"),
        ("model.safetensors", None, "no weights"),
        ("model.safetensors", "cut off", "cannot load"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused(file, change, cause):
    path = Path(shutil.copytree(STARTER, "m"), file)
    if change is None:
        path.unlink()
    else:
        write(path, read(path) | change if isinstance(change, dict) else change)
    with pytest.raises(InputError, match=cause):
        load_plain("m")
