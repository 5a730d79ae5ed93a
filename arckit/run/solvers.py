"""The solvers that a run can use: ours by name, and the user's own function or class."""

import inspect
import math
import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from arckit.augmentations import View, with_extra
from arckit.candidates import Cost, Result, candidate_for
from arckit.config import Config
from arckit.hrm.description import HrmDescription
from arckit.llm.description import LanguageModelDescription
from arckit.programs.solver import ProgramsDescription
from arckit.prompting.solver import PromptingDescription
from arckit.ranking import find_rule, rank_all
from arckit.solver import Budget, Description, FoundModel, Plan, Setup
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.plugins import Plugin, as_plugin, check_signature, defined_at
from arckit.tasks.task import Task, TaskSet, as_grids, excerpt

_BUILT_IN = (
    LanguageModelDescription(),
    PromptingDescription(),
    ProgramsDescription(),
    HrmDescription(),
)
SOLVERS = {description.name: description for description in _BUILT_IN}


def describe_solver(config: Config) -> Description:
    if config.score.rule not in config.plugins:
        find_rule(config.score.rule)  # refuses an unknown name, and runs no code
    if isinstance(config.solver, Plugin):
        return OwnDescription()
    if config.solver not in SOLVERS:
        expected = f"{', '.join(SOLVERS)}, file.py:name or module:name"
        raise InputError(f"setting solver: expected {expected}, got {config.solver!r}")
    return SOLVERS[config.solver]


def check_model(model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
    own = describe_solver(config)
    try:
        return own.find_model(model, config, tasks)
    except InputError:
        for other in SOLVERS.values():
            if other is not own and other.hint and Path(str(model), other.marker).exists():
                raise InputError(f"{model}: {other.hint}") from None
        raise


def make_solver(setup: Setup) -> Any:
    return resolve_name(describe_solver(setup.config).solver)(setup)


class OwnDescription(Description):
    name, solver = "own", "arckit.run.solvers:OwnSolver"
    settings, needs_model = ("",), False  # a class may read any setting
    marker = ""  # and its model may be any files

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        return FoundModel(str(model), str(model))

    def plan(self, config: Config) -> Plan:
        return Plan()


class _OutOfTime(BaseException):
    """No `except Exception` in the user's code catches it."""


class OwnSolver:
    """Makes the user's function or class a whole `Solver`, and checks what it returns."""

    def __init__(self, setup: Setup) -> None:
        self.config, own = setup.config, as_plugin(setup.config.solver).load()
        self._own = _call(own, setup=setup) if isinstance(own, type) else own
        self._solve = getattr(self._own, "solve", self._own)
        wanted = ("task", "budget", "previous")[: _wanted(self._solve, ("budget", "previous")) or 1]
        check_signature(self._solve, f"solve({', '.join(wanted)})")
        self._keeps_time = "budget" in wanted
        self._shard: list[str] = []

    def describe(self) -> dict[str, Any]:
        return dict(getattr(self._own, "describe", dict)())

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        before, self._shard = self._shard, [task.id for task in tasks]
        if before != self._shard and hasattr(self._own, "prepare"):
            _call(self._own.prepare, tasks=tasks, budget=budget)
        return []

    def solve(self, task: Task, budget: Budget, previous: Result | None) -> Result:
        if previous and previous.complete and not self._keeps_time:
            return replace(previous, cost=Cost(), effort=budget.effort)
        views = [View(), *(with_extra(View(), extra, task) for extra in self.config.views.extra)]
        result = Result(task.id, [[] for _ in task.test], views, complete=False)
        with result.cost.timing("search"), suppress(_OutOfTime), self._alarm(budget.deadline):
            for index, view in enumerate(views):
                answers = _call(self._solve, task=view.of(task), budget=budget, previous=previous)
                if isinstance(answers, Result):
                    self._check(answers.candidates, task)
                    result = replace(answers, task_id=task.id)
                    break
                self._record(self._check(answers, task), task, index, result)
            else:
                result.complete = True
        return rank_all(replace(result, effort=budget.effort), self.config.score.rule, task)

    def _check(self, answers: Any, task: Task) -> Any:
        if not isinstance(answers, list | tuple | np.ndarray) or len(answers) != len(task.test):
            raise InputError(
                f"{defined_at(self._solve)}: expected a list of grids for each of the "
                f"{len(task.test)} test inputs, got {excerpt(answers)}"
            )
        return answers

    def _record(self, answers: Any, task: Task, view: int, result: Result) -> None:
        """The n-th answer counts as found with a probability of 1/n, so rules keep the order."""
        for test, rivals in enumerate(result.candidates):
            grids = as_grids(answers[test], f"{defined_at(self._solve)}: answers[{test}]")
            for place, seen in enumerate(grids, 1):
                if (grid := result.search_views[view].answer(seen, task)) is not None:
                    candidate_for(grid, rivals).found.setdefault(view, -math.log(place))

    @contextmanager
    def _alarm(self, deadline: float) -> Iterator[None]:
        def ring(*_: object) -> None:
            raise _OutOfTime

        if math.isfinite(deadline) and not self._keeps_time:
            signal.signal(signal.SIGALRM, ring)
            signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 0.001))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _wanted(function: Any, names: Iterable[str]) -> int:
    """The user's code takes as many of our arguments as it needs, or calls by our names."""
    parameters = inspect.signature(function).parameters.values() if callable(function) else ()
    positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
    return sum(p.default is p.empty or p.name in names for p in positional)


def _call(function: Any, **offered: Any) -> Any:
    return function(*list(offered.values())[: _wanted(function, offered)])
