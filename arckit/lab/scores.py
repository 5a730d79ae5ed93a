"""Score a run, and say how far the score can be trusted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from arckit.candidates import Candidate, Result
from arckit.run.report import Run
from arckit.submission import Attempts, make_submission, score_task
from arckit.tasks.task import Task

_Z = NormalDist().inv_cdf(0.975)

# It takes a task, its result and the index of a test input, and returns the candidates that count.
Selection = Callable[[Task, Result, int], Sequence[Candidate]]


@dataclass(frozen=True)
class Score:
    """A score prints in percent, with its interval."""

    value: float  # from 0 to 1
    tasks: int

    @property
    def interval(self) -> tuple[float, float]:
        """Return Wilson's 95% interval, which is too wide for tasks with several test inputs."""
        pull = _Z**2 / self.tasks
        centre = (self.value + pull / 2) / (1 + pull)
        radius = math.sqrt(pull * self.value * (1 - self.value) + pull**2 / 4) / (1 + pull)
        return max(centre - radius, 0), min(centre + radius, 1)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{100 * self.value:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def submitted(run: Run, task: Task) -> list[Attempts]:
    """Return the two attempts at each of the task's test inputs. Even filler may be right."""
    return make_submission([task], run.results)[task.id]


def task_score(run: Run, task: Task, select: Selection | None = None) -> float:
    """Return the share of the task's test inputs whose answer was submitted, or else selected."""
    if select is None:
        return score_task(submitted(run, task), task)
    result = run.results.get(task.id)
    grids = []
    for test in range(len(task.test)):
        selected = select(task, result, test) if result else []
        grids.append(tuple(candidate.grid for candidate in selected))
    return score_task(grids, task, attempts=None)


def score(run: Run, tasks: Sequence[Task], select: Selection | None = None) -> Score:
    return Score(fmean(task_score(run, task, select) for task in tasks), len(tasks))
