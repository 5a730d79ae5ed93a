"""A forecast says what a whole run would do, from the speeds of a short trial.

The real supervisor and schedule run on a simulated clock. Every task is taken to stay in doubt, as
hidden ones do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np

from arckit.augmentations import View
from arckit.candidates import Candidate, Cost, Result, TrainingRecord
from arckit.config import Config
from arckit.run.budget import Pace
from arckit.run.clock import Clock
from arckit.run.measurements import speed
from arckit.run.report import Run
from arckit.run.schedule import Schedule, deal
from arckit.run.simulation import SimulatedPool, SimulatedTime
from arckit.run.solvers import describe_solver
from arckit.run.supervisor import Supervisor
from arckit.solver import Budget, Setup
from arckit.support.disk import room_for
from arckit.tasks.task import Task


@dataclass
class Forecast:
    """This plays the solver of every worker, and takes as long as the trial's solver would."""

    trial: Run
    config: Config
    limit: float
    workers: int
    delay: float = 0  # the seconds that pass before a worker starts

    def __post_init__(self) -> None:
        self._description = describe_solver(self.config)
        self._plan = self._description.plan(self.config)
        measurements = self.trial.report["measurements"]
        self._load_seconds = max((entry["load_seconds"] for entry in measurements), default=0)
        self._token_seconds = 1 / (speed(measurements, "training") or math.inf)
        self._room = self._room_for_adapters()

    def on(self, tasks: Sequence[Task]) -> dict[str, Any]:
        self._time = SimulatedTime(self.delay)
        self._steps = 0.0
        self._trained_shards: set[str] = set()  # by their first task
        self._own_training: dict[str, int] = {}  # in each task's kept adapter
        self._trained_tasks: set[str] = set()

        shards = deal(tasks, min(self.workers, len(tasks)))
        pace = Pace(self._plan, self.config.run, Clock(0, self.limit, self._time), len(shards))
        schedule = Schedule(shards, {}, pace)
        pool = SimulatedPool(shards, self._time, self._load)
        Supervisor(Setup("", Config()), self._description, schedule, pool).run()

        efforts = [result.effort for result in schedule.results.values() if result.answered]
        return {
            "tasks": len(tasks),
            "tasks reached": len(efforts),
            "training steps": round(self._steps) if self._token_seconds else "not measured",
            "adapters kept": f"{len(self._own_training)} of {len(self._trained_tasks)}",
            "views a task": fmean(efforts or [0]) * self._plan.effort_parts,
            "hours used": self._time.now / 3600,
        }

    def describe(self) -> dict[str, Any]:
        return {"backend": "forecast"}

    def prepare(self, tasks: Sequence[Task], budget: Budget) -> list[float]:
        if self._plan.joint_share is not None and tasks[0].id not in self._trained_shards:
            self._trained_shards.add(tasks[0].id)
            self._time.now += self._train(tasks, self._plan.shared_training, budget)
        return []

    def solve(self, task: Task, budget: Budget, previous: Result | None) -> Result:
        plan = self._plan
        cost = Cost()
        had = self._own_training.get(task.id, 0)
        wanted = plan.required_training if budget.training is None else budget.training
        if wanted > had:
            cost.train = self._train([task], wanted - had, budget)
            cost.counts["training_sequences"] = wanted - had
        elif plan.task_share and not previous and budget.training != 0:
            cost.train = self._train([task], plan.shared_training, budget)
        added_effort = budget.effort - (previous.effort if previous else 0)
        cost.search = self._measured(task, "search") * added_effort
        cost.score = self._measured(task, "score") * min(budget.effort, 1)

        allowed = max(budget.deadline - self._time.now, 0)
        is_complete = cost.seconds <= allowed
        if not is_complete:
            cost = Cost(search=allowed)
        self._time.now += cost.seconds
        # A solver that calls no model has nothing to gain from another job on the task.
        log_prob = -math.inf if self.trial.report["model_calls"] else 0
        found = [Candidate(task.test[0].input, {0: log_prob})] if is_complete else []
        trained = self._keep(task, max(wanted, had))
        return Result(
            task.id, [found], [View()], [], cost, budget.effort, is_complete, learnt=trained
        )

    def _room_for_adapters(self) -> float:
        """Count those that fit on the trial's disk, where its own stand in for the first few."""
        measurements = self.trial.report["measurements"]
        size = max((entry.get("adapter_bytes", 0) for entry in measurements), default=0)
        if not size:
            return math.inf
        folder = self.trial.folder / "checkpoints"
        return room_for(size, folder) + len(list(folder.glob("adapter-*")))

    def _keep(self, task: Task, sequences: int) -> TrainingRecord:
        """Keep the task's adapter if the disk has room."""
        if not sequences:
            return TrainingRecord()
        self._trained_tasks.add(task.id)
        if task.id in self._own_training or len(self._own_training) < self._room:
            self._own_training[task.id] = sequences
        return TrainingRecord(own=sequences, is_kept=task.id in self._own_training)

    def _load(self, setup: Setup) -> "Forecast":
        self._time.now += self._load_seconds
        return self

    def _train(self, tasks: Sequence[Task], sequences: int, budget: Budget) -> float:
        """Return the seconds. A solver that counts no sequences is taken to use all that it may."""
        allowed = max(budget.train_deadline - self._time.now, 0)
        if not sequences:
            return allowed if math.isfinite(allowed) else 0
        needed = sequences * sum(map(self._sequence_length, tasks)) * self._token_seconds
        finished_share = allowed / needed if needed > allowed else 1
        self._steps += finished_share * sequences * len(tasks) / self._plan.training_increment
        return min(needed, allowed)

    def _measured(self, task: Task, part: Literal["search", "score"]) -> float:
        """Return the seconds at an effort of 1, from the trial's tasks of the nearest sizes."""
        # A task's own training comes after a first answer under one view.
        first_answer = 1 / self._plan.effort_parts if self._plan.required_training else 0
        rates = []
        for result in self.trial.results.values():
            size = self.trial.tasks[result.task_id].size
            if result.effort:
                seconds = getattr(result.cost, part) / (result.effort + first_answer)
                rates.append((size, seconds / size))
        sizes, seconds_per_token = zip(*sorted(rates), strict=True)
        return task.size * float(np.interp(task.size, sizes, seconds_per_token))

    def _sequence_length(self, task: Task) -> int:
        """A training sequence has as many demonstrations as fit."""
        train = self.config.train
        pairs = [sum(grid.size + len(grid) + 2 for grid in pair.grids) for pair in task.train]
        limit = train.max_tokens
        if train.context is not None:
            limit = min(limit, pairs[0] + train.context)
        length = 0
        for tokens in pairs:
            if length + tokens <= limit:
                length += tokens
        return length
