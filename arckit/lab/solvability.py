"""Find the features that go with a task's being solved, by the logistic regression of Xu et al."""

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
    """Return the coefficient for one standard deviation of each feature, and its standard error."""
    if len(set(solved)) < 2:
        return Table([{"No regression": f"{sum(solved)} of {len(solved)} tasks were solved"}])
    features = [_features(task) for task in tasks]
    values = np.array([list(each.values()) for each in features])
    standardized = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-9)
    coefficients, errors = _logistic_regression(standardized, np.array(solved, float))
    return Table(
        {"Feature": name, "Coefficient": float(coefficient), "Standard error": float(error)}
        for name, coefficient, error in zip(features[0], coefficients, errors, strict=True)
    )


def _logistic_regression(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the features' coefficients and their standard errors.

    A standard normal prior keeps them finite, though the features are few and much alike.
    """
    inputs = np.column_stack([np.ones(len(features)), features])
    prior_precision = np.ones(inputs.shape[1])
    prior_precision[0] = 0  # The intercept has no prior.

    def loss(weights: np.ndarray) -> Any:
        logits = inputs @ weights
        cross_entropy = np.logaddexp(0, logits) - labels * logits
        return cross_entropy.sum() + prior_precision @ weights**2 / 2

    weights = scipy.optimize.minimize(loss, np.zeros(inputs.shape[1])).x
    probabilities = scipy.special.expit(inputs @ weights)
    hessian = inputs.T * probabilities * (1 - probabilities) @ inputs + np.diag(prior_precision)
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)))
    return weights[1:], errors[1:]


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
