"""The CPU's attention and its fast products, against torch's own in float64."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from arckit.llm.attention import causal_attention
from arckit.neural.devices import fast_products

CPU = torch.device("cpu")


def exact_attention(q, k, v, read, keep):
    heads_first = [part.transpose(1, 2) for part in (q, k, v)]
    mixed = scaled_dot_product_attention(*heads_first, is_causal=True)
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)[slice(None) if read is None else read]


def output_and_gradients(attention, parts, read, dtype):
    parts = [part.to(dtype).requires_grad_() for part in parts]
    mixed = attention(*parts, read, True)
    gradients = torch.autograd.grad(mixed.square().sum(), parts)
    return torch.cat([each.flatten() for each in (mixed, *gradients)]).double()


@pytest.mark.parametrize(("dtype", "rounding"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
@pytest.mark.parametrize("length", [2, 63, 64, 65, 128, 208])
@pytest.mark.parametrize("share_read", [None, 0.05, 0.6, 1])
def test_attention_in_blocks_equals_torchs(dtype, rounding, length, share_read):
    generator = torch.Generator().manual_seed(length)
    parts = torch.randn(3, 2, length, 3, 32, generator=generator)
    read = None
    if share_read:
        places = torch.randperm(2 * length, generator=generator)
        read = places[: 1 + int(share_read * len(places))].sort().values
    exact = output_and_gradients(exact_attention, parts, read, torch.float64)
    with fast_products(CPU):
        ours = output_and_gradients(causal_attention, parts, read, dtype)
    assert (ours - exact).norm() < rounding * exact.norm()


def test_fast_products_leave_torchs_setting_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    before = torch.backends.mkldnn.matmul.fp32_precision
    with pytest.raises(KeyboardInterrupt), fast_products(CPU):
        assert torch.backends.mkldnn.matmul.fp32_precision != before
        raise KeyboardInterrupt
    assert torch.backends.mkldnn.matmul.fp32_precision == before
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_processor_that_would_round_to_bfloat16_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: True)
    with fast_products(CPU):
        assert torch.backends.mkldnn.matmul.fp32_precision != "bf16"
