import numpy as np
import pytest
import torch
from helpers import grid, small_tasks
from networks import full_pass, save_released_stand_in, tiny_network

from arckit import InputError, Pair
from arckit.config import configure
from arckit.llm.format import LETTERS
from arckit.llm.loading import load_network
from arckit.llm.model import Model
from arckit.llm.search.cache import Span
from arckit.llm.search.decoder import Decoder
from arckit.llm.solver import LanguageModelSolver

TOKENS = list(range(30))


def test_the_released_format_is_recognised():
    theirs = save_released_stand_in("m")
    format = Model.load("m").card.format
    prompt = format.prompt([Pair(grid([1, 2], [3, 4]), grid([5]))], grid([6, 7]), 999)
    text = "".join(theirs[token] for token in prompt + format.reply(grid([8], [9])))
    assert text == f"<s>{LETTERS}I12Ċ34Ċ+/-=O5Ċ</s>I67Ċ+/-=O8Ċ9Ċ</s>"


@pytest.mark.parametrize("stored", [True, False])
def test_the_2024_preset_trains_a_4_bit_model_that_our_decoder_runs(stored):
    if stored:
        save_released_stand_in("m")
    settings = {"train.sequences": 32, "train.warmup": 0, "train.learning_rate": 1e-3}
    config = configure("architects-2024", settings)
    model = Model.load("m" if stored else "starter", config.model.nf4)
    solver = LanguageModelSolver(model, config)
    losses = solver.prepare(small_tasks(1))
    assert solver.describe()["quantization"] == "nf4" and (not stored or losses[-1] < losses[0])
    decoder = Decoder(model.network)
    [ours] = decoder.run(decoder.new_cache(1, 30), [Span(0, TOKENS, TOKENS, np.arange(30), 30)])
    np.testing.assert_allclose(ours, full_pass(model.network, TOKENS, TOKENS), atol=1e-3)
    with pytest.raises(InputError, match="merging into 4-bit weights"):
        model.save("merged")


def test_our_attention_repeats_keys_itself(monkeypatch):
    def spy(query, key, *arguments, **options):
        heads.append((query.shape[1], key.shape[1]))
        return real(query, key, *arguments, **options)

    (network := tiny_network()).save_pretrained("m")
    expected, heads = full_pass(network, TOKENS, TOKENS), []
    real = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    np.testing.assert_allclose(full_pass(load_network("m"), TOKENS, TOKENS), expected, atol=1e-4)
    assert heads == [(4, 4)] * 2
