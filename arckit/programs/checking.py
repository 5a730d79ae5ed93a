"""Check a program on the demonstrations, whether it expects lists or NumPy arrays.

Its code does not tell which, and on the wrong kind `grid + grid` or `grid == 0` computes something
else without an error. So the demonstrations decide, and the answers come from that same kind.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arckit.programs import prompts
from arckit.programs.sandbox import Application, Session
from arckit.tasks.task import Grid, Task


class Performance(NamedTuple):
    passed: int  # demonstrations
    answers: Sequence[Grid | None]  # to the test inputs
    grid_count: int  # the program returned a grid for this many of the inputs
    feedback: str

    def fits(self, task: Task) -> bool:
        return self.passed == len(task.train)

    def solves(self, task: Task) -> bool:
        return self.fits(task) and all(answer is not None for answer in self.answers)


def inputs_of(task: Task) -> list[Grid]:
    return [pair.input for pair in task.train + task.test]


def check(task: Task, on_lists: Application, session: Session) -> Performance:
    """Unless lists solve the task, try the session's function on arrays. Lists win a tie."""
    lists = _compare(task, on_lists)
    if lists.solves(task):
        return lists
    arrays = _compare(task, session.apply(inputs_of(task), as_arrays=True))
    if (arrays.passed, arrays.grid_count) > (lists.passed, lists.grid_count):
        return arrays
    if not lists.grid_count and arrays.feedback != lists.feedback:  # either may name the mistake
        return lists._replace(feedback=prompts.on_both(lists.feedback, arrays.feedback))
    return lists


def _compare(task: Task, application: Application) -> Performance:
    outputs = application.outputs
    grids = [None if isinstance(output, str) else output for output in outputs]
    passed = 0
    for pair, grid in zip(task.train, grids, strict=False):
        if grid is not None and np.array_equal(grid, pair.grids[-1]):
            passed += 1
    answers = [
        None if grid is None or max(grid.shape) > task.max_side else grid
        for grid in grids[len(task.train) :]
    ]
    grid_count = sum(grid is not None for grid in grids)
    feedback = prompts.in_lines(application.printed, prompts.feedback(task, outputs))
    return Performance(passed, answers, grid_count, feedback)
