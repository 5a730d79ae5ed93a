import pytest
from helpers import small_tasks

from arckit import Pair, Task
from benchmarks.hooks import background_cost, constraint_savings


def test_the_constraints_rows_count_less_work_for_fewer_candidates():
    vague = Task("vague", [Pair([[1, 0]], [[2, 2]]), Pair([[0, 3]], [[4, 1]])], [Pair([[5, 0]])])
    free, constrained = constraint_savings([vague], [0.001])
    assert 0 < constrained["candidates"] < free["candidates"]
    assert constrained["tokens"] < free["tokens"]


@pytest.mark.slow
def test_the_busy_stage_ends_with_the_main_one():
    [row] = background_cost(small_tasks(1), [1], repeats=1)
    assert row["alone"] > 0 and row["beside"] > 0
