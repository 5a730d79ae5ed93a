"""The user's own function or class becomes a whole `Solver` here, and its answers are checked."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from arckit.augmentations import View, with_extra
from arckit.candidates import CandidateSet, Cost, Result
from arckit.config import Config
from arckit.llm.description import LanguageModelDescription, seen_tasks
from arckit.ranking import rank_all
from arckit.run.alarm import OutOfTime, alarm
from arckit.solver import Budget, Description, FoundModel, Plan, Setup, leak_warning
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.own_settings import with_settings
from arckit.support.plugins import as_plugin, check_signature, defined_at
from arckit.support.settings import adapter_of, describe
from arckit.tasks.task import Task, TaskSet, as_grids, excerpt

_INTERRUPTED = "the solver was interrupted at its deadline"
_TOO_LARGE = "the solver gave a grid that is too large for an answer, which was dropped"


class OwnDescription(Description):
    name = "own"
    solver = "arckit.run.own:OwnSolver"
    settings = ("",)  # a class may read any setting
    marker = ""  # and its model may be any files
    needs_model = False

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        path = Path(model).expanduser()
        if model in ("", "starter") or not path.exists():
            return FoundModel(str(model), str(model))
        seen = []
        with suppress(InputError):  # it is not a language model
            seen = seen_tasks(path, tasks)
        warning = leak_warning("pairs", seen, tasks)
        return FoundModel(str(model), str(model), [warning], seen, files=[path])

    def plan(self, config: Config) -> Plan:
        return Plan()


class SubclassDescription(LanguageModelDescription):
    solver = "arckit.run.subclass:SubclassSolver"


class OwnSolver:
    def __init__(self, setup: Setup) -> None:
        self.config = setup.config
        code = as_plugin(setup.config.solver)
        self._own = code.function
        if inspect.isclass(code.load()):
            least = int(self.config.has_language_model_solver)
            self._own = with_settings(_call(code.function, least, setup=setup), code.settings)
        bases = {base.__name__ for base in type(self._own).__mro__}
        if ("LanguageModelSolver" in bases) != self.config.has_language_model_solver:
            cause = "define it by a class statement that names arckit.LanguageModelSolver as a base"
            raise InputError(f"setting solver: a run cannot tell what {code} is; {cause}")
        self._solve = getattr(self._own, "solve", self._own)
        count = max(_arguments_wanted(self._solve, ("budget", "previous")), 1)
        arguments = ("task", "budget", "previous")[:count]
        check_signature(self._solve, f"solve({', '.join(arguments)})")
        self._keeps_time = "budget" in arguments
        self._shard: list[str] = []

    def describe(self) -> dict[str, Any]:
        description: Any = getattr(self._own, "describe", dict)()
        return {str(key): _as_json(value) for key, value in dict(description).items()}

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        shard = [task.id for task in tasks]
        if shard != self._shard and hasattr(self._own, "prepare"):
            self._shard = []  # in case it raises
            _call(self._own.prepare, 0, tasks=tasks, budget=budget)
        self._shard = shard
        return []

    def solve(self, task: Task, budget: Budget, previous: Result | None) -> Result:
        if previous and previous.complete and not self._keeps_time:
            return replace(previous, cost=Cost(), effort=budget.effort)
        views = [View(), *(with_extra(View(), extra, task) for extra in self.config.views.extra)]
        cost = Cost()
        with cost.timing("search"):
            replies = self._ask(task, views, budget, previous)
        if replies and isinstance(replies[-1], Result):
            result = self._take_result(replies[-1], task)
        else:
            result = self._take_grids(replies, views, task)
        if not result.cost.seconds:
            result.cost += cost
        return rank_all(replace(result, effort=budget.effort), self.config.score.rule, task)

    def _ask(
        self, task: Task, views: Sequence[View], budget: Budget, previous: Result | None
    ) -> list[Any]:
        """Return the solver's reply under each view, up to a `Result` or the deadline."""
        replies = []
        deadline = math.inf if self._keeps_time else budget.deadline
        with suppress(OutOfTime), alarm(deadline):
            for view in views:
                reply = _call(self._solve, 1, task=view.of(task), budget=budget, previous=previous)
                replies.append(reply)
                if isinstance(reply, Result):
                    break
        return replies

    def _take_grids(self, replies: Sequence[Any], views: list[View], task: Task) -> Result:
        """The n-th answer counts as found with a probability of 1/n, so rules keep the order."""
        found = [CandidateSet() for _ in task.test]
        is_complete = len(replies) == len(views)
        warnings = [] if is_complete else [_INTERRUPTED]
        for index, reply in enumerate(replies):
            self._check_length(reply, task)
            for test, rivals in enumerate(found):
                grids = as_grids(reply[test], f"{defined_at(self._solve)}: answers[{test}]")
                for place, seen in enumerate(grids, 1):
                    grid = views[index].answer(seen, task)
                    if grid is not None:
                        rivals.add(grid).found.setdefault(index, -math.log(place))
                    elif index == 0 and _TOO_LARGE not in warnings:
                        warnings.append(_TOO_LARGE)
        candidates = [list(rivals) for rivals in found]
        return Result(task.id, candidates, views, complete=is_complete, warnings=warnings)

    def _take_result(self, given: Result, task: Task) -> Result:
        """Make sure now that it can be saved and submitted."""
        self._check_length(given.candidates, task)
        try:
            values = _as_plain(replace(given, task_id=task.id))
            result: Result = adapter_of(Result).validate_python(values)
        except ValidationError as error:
            raise InputError(f"{defined_at(self._solve)}: its Result: {describe(error)}") from None
        fitting = [
            [candidate for candidate in rivals if max(candidate.grid.shape) <= task.max_side]
            for rivals in result.candidates
        ]
        if fitting != result.candidates:
            result.warnings.append(_TOO_LARGE)
        return replace(result, candidates=fitting)

    def _check_length(self, answers: Any, task: Task) -> None:
        if not isinstance(answers, list | tuple | np.ndarray) or len(answers) != len(task.test):
            raise InputError(
                f"{defined_at(self._solve)}: expected a list of grids for each of the "
                f"{len(task.test)} test inputs, got {excerpt(answers)}"
            )


def _as_plain(value: Any) -> Any:
    """Turn dataclasses into dictionaries, and NumPy's and torch's values into Python's."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if is_dataclass(value):
        return {field.name: _as_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {_as_plain(key): _as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_plain(item) for item in value]
    return value


def _as_json(value: Any) -> Any:
    return adapter_of(Any).dump_python(_as_plain(value), mode="json", fallback=str)


def _arguments_wanted(function: Any, names: Iterable[str]) -> int:
    """The user's code takes as many of our arguments as it needs, or calls by our names."""
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
    return sum(p.default is p.empty or p.name in names for p in positional)


def _call(function: Any, least: int, **offered: Any) -> Any:
    count = max(_arguments_wanted(function, offered), least)
    return function(*list(offered.values())[:count])
