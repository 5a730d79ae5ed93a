"""Training and search call the user's functions through these, which check what comes back.

Each function gets its own copy of a task, without the test outputs.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from arckit.config import Config
from arckit.constraint import Constraint
from arckit.support.errors import InputError, one_line
from arckit.support.plugins import Plugin, check_signature, defined_at, mistake
from arckit.tasks.task import Pair, Task, as_items, as_lists, excerpt

CellWeights = Callable[[Pair], ArrayLike]
Constrain = Callable[[Task, int], Constraint | None]


def training_tasks(hook: Plugin, task: Task) -> list[Task]:
    """Ask `train.tasks` what to train on in place of this task. Only demonstrations are kept."""
    if task not in hook.results:  # it may be slow, or draw at random
        function = _function_of(hook, "tasks(task)")
        given = function(deepcopy(task.without_answers()))
        hook.results[task] = as_items(Task, given, f"{defined_at(function)}: its result")
    return [Task(each.id, _with_outputs(each.train), ()) for each in hook.results[task]]


def cell_weights(hook: Plugin | CellWeights, pair: Pair) -> NDArray[np.float64]:
    """Ask `train.weights` how much each cell of the output counts."""
    function = _function_of(hook, "weights(pair)")
    given = function(deepcopy(pair))
    shape = pair.grids[-1].shape
    expected = f"{defined_at(function)}: expected a weight for each cell of the output {shape}"
    try:
        weights = np.array(as_lists(given), float)
    except (TypeError, ValueError):
        raise InputError(f"{expected}, got {excerpt(given)}") from None
    if weights.shape != shape:
        got = f"the shape {weights.shape}" if weights.ndim else excerpt(given)
        raise InputError(f"{expected}, got {got}")
    invalid = weights[~np.isfinite(weights) | (weights < 0)]
    if invalid.size:
        raise InputError(f"{expected}, finite and at least 0, got {invalid[0]}")
    return weights


def constraint_for(
    hook: Plugin | Constrain | Constraint | None, task: Task, test: int
) -> Constraint:
    """Ask `search.constraint` about one test input. A constraint stands for itself."""
    if hook is None or isinstance(hook, Constraint):
        return hook or Constraint()
    function = _function_of(hook, "constraint(task, test)")
    given = function(deepcopy(task.without_answers()), test)
    if not isinstance(given, Constraint | None):
        cause = f"expected an arckit.Constraint or None, got {excerpt(given)}"
        raise InputError(f"{defined_at(function)}: {cause}")
    return given or Constraint()


def mistake_on(task: Task, config: Config) -> str | None:
    """Try the settings' functions on a task, and return what goes wrong, with file and line."""
    train = config.train
    try:
        for test in range(len(task.test)):
            constraint_for(config.search.constraint, task, test)
        trained_on = training_tasks(train.tasks, task) if train.enabled and train.tasks else [task]
        if train.enabled and train.weights:
            for pair in (pair for each in trained_on for pair in each.train):
                cell_weights(train.weights, pair)
    except Exception as error:
        return mistake(error, config.plugins) or one_line(error)
    return None


def check_hooks(tasks: Sequence[Task], config: Config) -> None:
    """Refuse functions that fail on every task. A failure on some costs only those tasks."""
    if all(mistake_on(task, config) for task in tasks):
        raise InputError(str(mistake_on(tasks[0], config)))


def _function_of(hook: Any, form: str) -> Any:
    function = hook.instance if isinstance(hook, Plugin) else hook
    check_signature(function, form)
    return function


def _with_outputs(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
    return tuple(pair for pair in pairs if pair.output is not None)
