"""Which features of a task go with its being solved: the logistic regression of Xu et al."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import scipy

from arckit.support.table import Table
from arckit.tasks.task import Grid, Task

_MEASURES: dict[str, Callable[[Grid], Any]] = {
    "cells": np.size,
    "colors": lambda grid: len(np.unique(grid[grid > 0])),
    "colored cells": np.count_nonzero,
}


def solvability(tasks: Sequence[Task], solved: Sequence[bool]) -> Table:
    """Coefficients for one standard deviation of each feature.

    A standard normal prior keeps them finite, though the features are few and much alike.
    """
    if len(set(solved)) < 2:
        return Table([{"No regression": f"{sum(solved)} of {len(solved)} tasks were solved"}])
    rows = list(map(_features, tasks))
    x, y = np.array([list(row.values()) for row in rows]), np.array(solved, float)
    x = np.c_[np.ones(len(x)), (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)]
    prior = np.r_[0, np.ones(len(rows[0]))]  # none on the intercept

    def loss(weights: Any) -> Any:
        return (np.logaddexp(0, x @ weights) - y * (x @ weights)).sum() + prior @ weights**2 / 2

    weights = scipy.optimize.minimize(loss, np.zeros(len(prior))).x
    chance = scipy.special.expit(x @ weights)
    errors = np.diag(np.linalg.inv(x.T * chance * (1 - chance) @ x + np.diag(prior))) ** 0.5
    return Table(
        {"Feature": name, "Coefficient": float(weight), "Standard error": float(error)}
        for name, weight, error in zip(rows[0], weights[1:], errors[1:], strict=True)
    )


def _features(task: Task) -> dict[str, float]:
    parts = {
        "demonstration inputs": [pair.input for pair in task.train],
        "demonstration outputs": [pair.grids[-1] for pair in task.train],
        "the test input": [task.test[0].input],
    }
    return {
        f"{name} in {part}": fmean(map(measure, grids))
        for part, grids in parts.items()
        for name, measure in _MEASURES.items()
    }
