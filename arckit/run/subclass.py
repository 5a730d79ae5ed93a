"""The user's subclass of `LanguageModelSolver` is checked here, and then works by itself."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from arckit.candidates import Result, TrainingRecord
from arckit.llm.solver import LanguageModelSolver, TaskTraining
from arckit.neural.checkpoints import save_checkpoint
from arckit.run.own import OwnSolver
from arckit.solver import Budget, Setup
from arckit.support.errors import InputError
from arckit.support.plugins import as_plugin, check_signature, defined_at
from arckit.tasks.task import Task, excerpt

# These methods may be overridden, and must return this.
_RETURNS: dict[str, type] = {
    "prepare": object,
    "solve": Result,
    "answer": Result,
    "views": list,
    "train": TaskTraining,
    "train_jointly": list,
}


class SubclassSolver(OwnSolver):
    def __init__(self, setup: Setup) -> None:
        kind = as_plugin(setup.config.solver).load()
        super().__init__(setup)
        if not hasattr(self._own, "adapters"):
            raise InputError(f"{defined_at(kind)}: it must call super().__init__(setup)")
        overridden = {n for n in _RETURNS if getattr(kind, n) != getattr(LanguageModelSolver, n)}
        for name in overridden:
            setattr(self._own, name, _checked(getattr(self._own, name), name))
        self._may_train = bool(overridden - {"views"})  # in ways that its records do not tell

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"own_training": self._may_train}

    def measure(self) -> dict[str, float]:
        return dict(self._own.measure())

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        return [float(loss) for loss in self._own.prepare(tasks, budget) or ()]

    def solve(self, task: Task, budget: Budget, previous: Result | None) -> Result:
        result = self._take_result(self._own.solve(task, budget, previous), task)
        has_last_weights = not self.config.search.baselines  # those end with the untrained model
        if self._may_train and self.config.train.keep_adapters and has_last_weights:
            path = self._own.adapters.checkpoint("answering", [task])
            record = asdict(result.learnt or TrainingRecord())
            if path.exists() or self._own.adapters.has_room(path):
                save_checkpoint(path, self._own.model.trainable, [], learnt=record)
        return result


def _checked(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Check the parameters now, and the result at each call."""
    _, *parameters = inspect.signature(getattr(LanguageModelSolver, name)).parameters
    check_signature(method, f"{name}({', '.join(parameters)})")

    def call(*arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        if not isinstance(result, _RETURNS[name]):
            expected = f"a {_RETURNS[name].__name__}, as super().{name} gives"
            raise InputError(f"{defined_at(method)}: expected {expected}, got {excerpt(result)}")
        return result

    return call
