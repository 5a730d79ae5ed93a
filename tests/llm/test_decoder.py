import numpy as np
import pytest
import torch
from networks import ALIGNED, LLAMA3_ROPE, full_pass, load_plain, our_pass, save_base, tiny_network

from arckit.llm.decoder import Decoder
from arckit.llm.model_files import ARCHITECTURES
from arckit.search import Span


def assert_matches_transformers(network, limit=1024):
    """Feed rows of different lengths into scattered slots of a cache that is full of NaN."""
    rng = np.random.default_rng(0)
    decoder = Decoder(network)
    cache = decoder.new_cache(rows=4, slots=64)
    with torch.inference_mode():
        cache.store.fill_(torch.nan)
    spans = []
    for row, length, wanted in [(3, 40, 40), (0, 17, 3), (1, 1, 1)]:
        tokens = rng.integers(16, size=length).tolist()
        path = rng.permutation(64)[:length]
        spans.append(Span(row, tokens, ALIGNED.positions(tokens), path, wanted))
    for span, ours in zip(spans, decoder.run(cache, spans, limit), strict=True):
        theirs = full_pass(network, span.tokens, span.positions)[-span.wanted :]
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
    assert decoder.tokens == 58


@pytest.mark.parametrize("limit", [1, 7, 1024])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_logits_equal_transformers(kind, limit):
    assert_matches_transformers(tiny_network(kind), limit)


def test_another_activation():
    assert_matches_transformers(tiny_network(hidden_act="gelu"))


def test_llama3_rope_scaling():
    assert_matches_transformers(tiny_network(rope_parameters=LLAMA3_ROPE))


@pytest.mark.parametrize("nf4", [False, True])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_loaded_models_with_and_without_adapters(kind, tied, nf4):
    save_base("m", kind, tie_word_embeddings=tied)
    model = load_plain("m", {"model.nf4": nf4, "train.lora_rank": 4, "train.lora_alpha": 1})
    assert model.describe()["quantization"] == ("nf4" if nf4 else None)
    assert_matches_transformers(model.network)
    for weight in model.trainable.values():
        torch.nn.init.normal_(weight, std=0.2)
    assert_matches_transformers(model.network)


def test_half_precision_is_close():
    network = tiny_network(initializer_range=0.1)
    tokens = list(range(20))
    expected = full_pass(network, tokens, tokens)
    ours = our_pass(network.half(), tokens, tokens, torch.float16)
    np.testing.assert_allclose(ours, expected, atol=0.02)


def test_nan_is_an_error():
    network = tiny_network()
    network.lm_head.weight.data[0] = torch.nan
    decoder = Decoder(network)
    with pytest.raises(FloatingPointError):
        decoder.run(decoder.new_cache(1, 1), [Span(0, [1], [0], np.arange(1), 1)])
