"""Model folders as `model.save` writes them, and as people keep them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import JOINT, read, small_tasks, write
from networks import (
    full_pass,
    load_plain,
    our_pass,
    save_base,
    save_nvarc_stand_in,
    save_released_stand_in,
)

import arckit
from arckit import InputError
from arckit.llm.description import seen_tasks
from arckit.llm.model_files import default_preset, fingerprint

TASK, OTHER = small_tasks(2)
TOKENS = list(range(14))
LORA = {"train.lora_rank": 4, "train.sequences": 4, "train.warmup": 0, "train.learning_rate": 1e-2}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 81234\n"


def load_stock(folder, **options):
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, **options)
    for module in network.modules():  # on some CPUs, bitsandbytes would repack it for bfloat16
        module.support_avx512bf16_for_cpu = False
    return network


def predictions(network):
    return full_pass(network, TOKENS, TOKENS)


def ours(model):
    return our_pass(model.network, TOKENS, TOKENS, model.dtype)


@pytest.mark.parametrize(
    ("save", "settings"),
    [
        (None, {"train.sequences": 4}),
        (None, JOINT | LORA),
        (save_base, LORA),
        (save_base, LORA | {"model.nf4": True}),
        (save_released_stand_in, LORA),
        (save_nvarc_stand_in, LORA),
        (save_nvarc_stand_in, LORA | {"model.dtype": "float16"}),
    ],
)
def test_a_saved_model_stands_alone_and_others_open_it(save, settings):
    if save:
        save("m")
    model = load_plain("m", settings) if save else arckit.load_model(settings=settings)
    untrained = ours(model)
    model.finetune(TASK)
    expected = ours(model)
    model.save("tuned")
    np.testing.assert_array_equal(ours(model), expected)
    assert abs(expected - untrained).max() > 0.3
    shutil.rmtree("m", ignore_errors=True)

    if Path("tuned/adapter_config.json").exists():
        base = load_stock(read("tuned/adapter_config.json")["base_model_name_or_path"])
        stock = peft.PeftModel.from_pretrained(base, "tuned")
    else:
        stock = load_stock("tuned")
    np.testing.assert_allclose(predictions(stock), expected, atol=0.1)

    Path("tuned").rename("moved")
    loaded = load_plain("moved", {"model.dtype": settings.get("model.dtype", "auto")})
    np.testing.assert_allclose(ours(loaded), expected, atol=0.02)
    assert loaded.format == model.format
    assert seen_tasks(Path("moved"), [TASK, OTHER]) == [TASK.id]
    assert (default_preset("moved") == "starter") == (save is None)


def test_saving_replaces_only_an_earlier_save():
    model = arckit.load_model(settings={"train.sequences": 4})
    write("theirs/config.json", {})
    for folder in ("theirs", model.folder):
        with pytest.raises(InputError, match=r"holds files that model\.save did not write"):
            model.save(folder)
    again = arckit.load_model(model.save("tuned"), settings={"train.sequences": 4})
    mine = [Path("tuned", name) for name in ("model_best.safetensors", "adapter_v1/notes.txt")]
    for path in mine:
        write(path, "mine")
    again.finetune(TASK)
    again.save("tuned")
    np.testing.assert_array_equal(ours(arckit.load_model("tuned")), ours(again))

    adapted = arckit.load_model(settings=JOINT | LORA | {"model.dtype": "float16"})
    adapted.finetune(TASK)
    for each in (adapted, again):
        loaded = arckit.load_model(each.save("tuned"))
        np.testing.assert_allclose(ours(loaded), ours(each), atol=0.1)
    assert all(map(Path.exists, mine)) and not list(Path("tuned").glob("adapter_*.*"))


def save_adapter(base, folder="adapter", **options):
    lora = {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"]} | options
    network = load_stock(base, dtype=torch.float32)
    adapted = peft.get_peft_model(network, peft.LoraConfig(**lora)).eval()
    for name, weight in adapted.named_parameters():
        if weight.requires_grad and "magnitude" not in name:
            weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return predictions(adapted)


@pytest.mark.parametrize(
    "options",
    [
        {"use_rslora": True, "rank_pattern": {"v_proj": 8}, "alpha_pattern": {"q_proj": 2}},
        {"use_dora": True},
        {"init_lora_weights": "pissa"},  # it belongs on what it has left of the base model
        {"target_modules": ["embed_tokens", "up_proj", "lm_head"]},
        {"modules_to_save": ["embed_tokens", "norm"]},
        {"modules_to_save": ["lm_head"], "target_modules": "all-linear"},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_adapter_loads_as_peft_has_it_even_on_tied_embeddings(options, dtype):
    save_nvarc_stand_in("base")
    expected = save_adapter("base", **options)
    model = load_plain("adapter", LORA | {"model.dtype": dtype})
    loaded = ours(model)
    np.testing.assert_allclose(predictions(model.network), loaded, atol=0.05)
    np.testing.assert_allclose(loaded, expected, atol=1e-3 if dtype == "float32" else 0.05)
    model.finetune(TASK)
    model.reset()
    np.testing.assert_allclose(ours(model), loaded, atol=1e-6)


def test_an_adapter_stays_beside_weights_in_4_bits():
    save_released_stand_in("base")
    expected = save_adapter("base", r=8)
    np.testing.assert_allclose(ours(load_plain("adapter", LORA)), expected, atol=0.05)
    with pytest.raises(InputError, match=r"adapter: only a plain LoRA .*lora_rank must not be 0"):
        load_plain("adapter", {"train.lora_rank": 0})


def test_an_adapter_is_known_by_its_own_weights_and_by_its_base():
    save_nvarc_stand_in("base")
    prints = {fingerprint(Path("base"))}
    for change in (lambda: save_adapter("base"), lambda: save_adapter("base", r=2)):
        change()
        prints.add(fingerprint(Path("adapter")))
    write("base/config.json", read("base/config.json") | {"rms_norm_eps": 0.1})
    assert len(prints | {fingerprint(Path("adapter"))}) == 4
    assert default_preset("adapter") == "nvarc-2025"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"base_model_name_or_path": "/content/base"},
            "base_model_name_or_path: /content/base: no",
        ),
        ({"base_model_name_or_path": None}, "base_model_name_or_path: it names no model"),
        ({"peft_type": "PREFIX_TUNING"}, "peft_type is PREFIX_TUNING"),
        ({"target_modules": ["q_proj"]}, "does not fit its base model, first at .*v_proj"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "does not fit .*k_proj"),
    ],
)
def test_an_adapter_that_cannot_be_applied_whole_is_refused(change, message):
    save_nvarc_stand_in("base")
    save_adapter("base")
    write("adapter/adapter_config.json", read("adapter/adapter_config.json") | change)
    with pytest.raises(InputError, match=message):
        load_plain("adapter")


def test_the_top_folder_of_a_cache_entry_stands_for_its_main_revision():
    save_base("entry/snapshots/aa")
    assert load_plain("entry").folder.name == "aa"
    save_base("entry/snapshots/bb")
    with pytest.raises(InputError, match=r"give one of the 2 in it, such as .*snapshots.bb"):
        load_plain("entry")
    Path("entry/refs").mkdir()
    Path("entry/refs/main").write_text("aa\n")
    assert load_plain("entry").folder.name == "aa"


def test_a_trainers_folder_points_to_its_last_checkpoint():
    for step in (900, 1000):
        write(f"out/checkpoint-{step}/adapter_config.json", {})
    with pytest.raises(InputError, match=r"out: no config.json.* such as out.checkpoint-1000"):
        load_plain("out")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("given", "name"),
    [("base", "pytorch_model.bin"), ("base", "model.pt"), ("adapter", "adapter_model.bin")],
)
def test_pickled_weights_are_named_and_never_run(given, name):
    save_nvarc_stand_in("base")
    save_adapter("base")
    next(Path(given).glob("*.safetensors")).unlink()
    Path(given, name).write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=f"{name}: pickled weights"):
        load_plain(given)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    "file", ["base/model.safetensors", "base/tokenizer.json", "adapter/adapter_model.safetensors"]
)
def test_a_git_lfs_pointer_is_named(file):
    save_nvarc_stand_in("base")
    save_adapter("base")
    Path(file).write_text(POINTER)
    with pytest.raises(InputError, match=f"{Path(file).name}: a Git LFS pointer"):
        load_plain("adapter")
