import numpy as np
import pytest
import torch
from networks import (
    ALIGNED,
    LLAMA3_ROPE,
    SOME_PROJECTIONS,
    full_pass,
    load_bare,
    load_plain,
    our_pass,
    save_base,
    tiny_network,
    with_lora_on,
)

from arckit.llm.architectures import ARCHITECTURES
from arckit.llm.decoder import Decoder
from arckit.search import Span


def assert_matches_transformers(network, limit=1024, tolerance=2e-4):
    """Feed rows of different lengths into scattered slots of a cache that is full of NaN."""
    rng = np.random.default_rng(0)
    decoder = Decoder(network, network.dtype)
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
        np.testing.assert_allclose(ours, theirs, atol=tolerance)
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
    assert_matches_transformers(load_bare("m", {"model.nf4": nf4}))
    for weight in model.trainable.values():
        torch.nn.init.normal_(weight, std=0.2)
    assert_matches_transformers(model.network)


@pytest.mark.parametrize("nf4", [False, True])
@pytest.mark.parametrize("projections", SOME_PROJECTIONS, ids="+".join)
def test_an_adapter_on_some_projections(projections, nf4):
    save_base("m")
    network = load_bare("m", {"model.nf4": nf4})
    assert_matches_transformers(with_lora_on(network, projections))


def test_half_precision_is_close():
    assert_matches_transformers(tiny_network(initializer_range=0.1).half(), tolerance=0.03)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_16_bits_err_no_more_than_in_transformers(kind, dtype):
    """All three passes have the same weights, so the errors are those of the arithmetic."""
    network = save_base("m", kind)
    for weight in network.parameters():
        if weight.ndim == 1:  # a norm's weight of one would hide a rounding
            weight.data += torch.randn_like(weight) / 5
    network.to(getattr(torch, dtype)).save_pretrained("m")
    exact = load_bare("m", {"model.dtype": "float32"})
    rounded = load_bare("m", {"model.dtype": dtype})
    tokens = np.random.default_rng(0).integers(64, size=400).tolist()
    positions = list(range(len(tokens)))
    expected = full_pass(exact, tokens, positions)
    ours = our_pass(rounded, tokens, positions, rounded.dtype) - expected
    theirs = full_pass(rounded, tokens, positions) - expected
    assert 0 < np.abs(ours).mean() <= np.abs(theirs).mean()


def test_nan_is_an_error():
    network = tiny_network()
    network.lm_head.weight.data[0] = torch.nan
    decoder = Decoder(network)
    with pytest.raises(FloatingPointError):
        decoder.run(decoder.new_cache(1, 1), [Span(0, [1], [0], np.arange(1), 1)])
