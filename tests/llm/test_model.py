import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import read, small_tasks, write
from networks import full_pass, tiny_network

from arckit import InputError
from arckit.config import LoopConfig
from arckit.llm.folder import STARTER
from arckit.llm.format import LETTERS, VOCABULARY, Format
from arckit.llm.model import Model
from arckit.llm.pretraining import pretrain
from arckit.llm.vocabulary import make_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M"
TINY = {"sequences": 8, "train.batch_size": 2, "shape.width": 16, "shape.layers": 1}


def assert_has_64_tokens(folder):
    network = Model.load(folder).network
    embedding, head = network.get_input_embeddings().weight, network.lm_head.weight
    assert len(embedding) == len(head) == 64 and not torch.equal(embedding, head)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = f"<bos>{LETTERS}I12\n34\nO5\n<eos>"
    assert len(tokenizer) == 64 and Format().text(tokenizer.encode(text)) == text


@pytest.mark.parametrize("tied", [True, False])
def test_a_cut_model_keeps_the_rows_of_its_tokens(tied):
    foreign = Format(vocabulary=(*"+-*/ ?", *reversed(VOCABULARY)))
    base = tiny_network(vocabulary=70, tie_word_embeddings=tied)
    base.save_pretrained("base")
    make_tokenizer(foreign).save_pretrained("base")
    Model.cut("base").save("cut")
    rows, tokens = [foreign.ids[token] for token in VOCABULARY], list(range(64))
    before = torch.tensor(full_pass(base, rows, tokens))[:, rows].log_softmax(-1)
    np.testing.assert_allclose(
        full_pass(Model.load("cut").network, tokens, tokens), before, atol=1e-4
    )


@pytest.mark.slow
def test_smollm2_is_cut_trained_saved_and_reloaded():
    settings = {"sequences": 12, "train.batch_size": 1, "train.lora_rank": 8, "train.warmup": 0}
    settings["views"] = {"symmetries": ["identity"], "colors": "none", "shuffle": False}
    losses = pretrain("out", small_tasks(1), base=SMOL, recipe="architects", settings=settings)
    assert losses[-1] < losses[0]
    assert_has_64_tokens("out/model")
    assert read("out/model/arckit.json")["base"] == SMOL


def test_an_adapter_is_merged_on_saving():
    model, tokens = Model.load(), list(range(20))
    model.adapt(LoopConfig(lora_rank=2, lora_alpha=1), seed=0)
    for weight in model.trainable.values():
        torch.nn.init.normal_(weight, std=0.05)
    expected = full_pass(model.network, tokens, tokens)
    model.save("m")
    np.testing.assert_allclose(
        full_pass(Model.load("m").network, tokens, tokens), expected, atol=1e-3
    )


def test_pretraining_records_its_data_and_keeps_its_folder():
    losses = pretrain("out", settings=TINY, seed=3)
    assert_has_64_tokens("out/model")
    [training] = read("out/model/arckit.json")["trained_on"]
    assert (training["data"]["source"], training["seed"]) == ("generated 1D-ARC", 3)
    assert pretrain("out", settings=TINY, seed=3) == losses
    with pytest.raises(InputError, match="holds a run with seed = 3, not 4"):
        pretrain("out", settings=TINY, seed=4)
    pretrain("more", small_tasks(2), base="out/model", settings=TINY)
    assert len(read("more/model/arckit.json")["trained_on"]) == 2


def test_the_starter_is_small_and_saw_generated_tasks_only():
    assert sum(path.stat().st_size for path in STARTER.iterdir()) < 10_000_000
    assert [t["data"] for t in Model.load().card.trained_on] == [{"source": "generated 1D-ARC"}]


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"vocab_size": 70}, "vocab_size is 70, but arckit.json lists 64"),
        ("config.json", {"model_type": "gpt2"}, "model_type is gpt2"),
        ("config.json", {"sliding_window": 8}, "sliding_window"),
        ("config.json", {"num_hidden_layers": 9}, "do not fit config.json"),
        ("config.json", {"intermediate_size": 8}, "do not fit config.json"),
        ("config.json", {"hidden_size": "wide"}, "cannot load"),
        ("arckit.json", {"format_version": 2}, "upgrade"),
        ("arckit.json", {"format": {"vocabulary": ["0"]}}, "no token '1'"),
        ("arckit.json", None, "not an arckit model"),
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
        Model.load("m")
