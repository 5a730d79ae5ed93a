"""A program may expect lists or arrays, in a code block as in the session."""

import numpy as np
import pytest
from chatting import program
from programming import answers, solve, tool_call

from arckit import Pair, Task

INPUTS = np.array([[[1, 0], [2, 3]], [[0, 4], [1, 1]], [[2, 0], [4, 3]]])
# Each is a program's body, and the rule that it means. The other kind computes something else.
PROGRAMS = {
    "arrays add": ("return grid + grid", lambda grid: 2 * grid),
    "lists join": ("return grid + grid", lambda grid: np.vstack([grid, grid])),
    "arrays compare": ("return np.where(grid == 0, 5, grid)", lambda grid: grid + 5 * (grid == 0)),
    "lists are true": ("return [[0]] if not grid else grid[::-1]", np.flipud),
    "arrays are wide": ("return grid * 100 // 100 + np.zeros(grid.shape)", np.copy),
    "arrays in place": ("grid[grid > 0] += 1; return grid", lambda grid: grid + (grid > 0)),
    "lists exit": ("import os; return os._exit(0) if type(grid) is list else grid.T", np.transpose),
}


def task_with(rule, inputs=INPUTS):
    return Task("t", [Pair(grid, rule(grid)) for grid in inputs[:2]], [Pair(inputs[2])])


def in_session(body):
    return tool_call(f"def transform(grid):\n    {body}\ncheck(transform)")


@pytest.mark.parametrize("way", [program, in_session])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_kind_that_fits_the_demonstrations_answers(server, name, way):
    body, rule = PROGRAMS[name]
    server.steps = [way(body)]
    assert answers(solve(server, task_with(rule), rounds=1)) == [(rule(INPUTS[2]).tolist(), 1)]


def test_the_other_kind_does_not_answer_where_the_fitting_one_fails(server):
    server.steps = [program("assert grid[0][0] != 2 or type(grid) is list; return grid + grid")]
    assert not solve(server, task_with(lambda grid: 2 * grid), rounds=1).answered


def test_a_loop_without_end_on_lists_costs_neither_the_answer_nor_the_variables(server):
    body = "while not np.any(grid == 0): pass\n    return grid + step"
    server.steps = [tool_call("step = 1"), in_session(body)]
    result = solve(server, task_with(lambda grid: grid + 1), rounds=2, seconds=1)
    assert answers(result) == [((INPUTS[2] + 1).tolist(), 1)]


def test_the_model_hears_of_the_kind_that_it_meant(server):
    server.steps = [in_session("print(type(grid)); return grid.T"), in_session("grid.shape[2]")]
    solve(server, task_with(np.flipud), rounds=3)
    wrong, broken = (message["content"] for message in server.asked[-1]["messages"][2::2])
    assert "wrong cells" in wrong and "ndarray" in wrong and "list" not in wrong
    assert "IndexError" in broken
