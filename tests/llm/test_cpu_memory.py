"""Training meets new shapes at every step, and its memory must not grow with their number."""

import os
import subprocess
import sys

import pytest

from arckit.neural.devices import _has_bf16_without_amx

GROWTH = """
import psutil
import torch
from arckit.neural.devices import fast_products

def memory_after(lengths):
    with fast_products(torch.device("cpu")):
        for length in lengths:
            torch.ones(12, 64, 32).bmm(torch.ones(12, 32, length))
    return psutil.Process().memory_info().rss

first = memory_after(range(1000, 800, -1))
print(memory_after(range(800, 200, -1)) - first)
"""


@pytest.mark.skipif(
    not _has_bf16_without_amx(),
    reason="only AMD's processors with AVX-512 multiply float32 with oneDNN",
)
def test_products_of_many_shapes_take_no_more_memory_than_a_few():
    environment = {key: value for key, value in os.environ.items() if "CACHE_CAPACITY" not in key}
    growth = subprocess.check_output([sys.executable, "-c", GROWTH], env=environment)
    assert int(growth) < 128 * 2**20
