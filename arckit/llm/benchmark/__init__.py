"""The measurements of `notebooks/benchmark`."""

from arckit.llm.benchmark.engines import (
    compare_engines,
    compare_shortcuts,
    measure_scaling,
    workloads,
)
from arckit.llm.benchmark.meters import describe_hardware
from arckit.llm.benchmark.passes import measure_passes
from arckit.table import Table

__all__ = [
    "Table",
    "compare_engines",
    "compare_shortcuts",
    "describe_hardware",
    "measure_passes",
    "measure_scaling",
    "workloads",
]
