"""Opening a run folder, and scoring what it holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, fmean

from arckit.answers.candidates import Candidate, Result
from arckit.answers.submissions import score_task
from arckit.run.folder import MANIFEST, REPORT, SUBMISSION, result_path
from arckit.run.report import Run
from arckit.support.errors import InputError
from arckit.support.files import PathLike, read_as, read_json, read_versioned
from arckit.tasks.load import TaskSource, as_tasks
from arckit.tasks.task import Task, TaskSet, identify

_Z = NormalDist().inv_cdf(0.975)
# From a task's result and the index of a test input, to the candidates that count.
Choice = Callable[[Result, int], Sequence[Candidate]]


@dataclass(frozen=True)
class Score:
    value: float  # from 0 to 1
    tasks: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%. It is on the wide side for tasks with several test inputs."""
        pull = _Z**2 / self.tasks
        centre = (self.value + pull / 2) / (1 + pull)
        half = (pull * self.value * (1 - self.value) + pull**2 / 4) ** 0.5 / (1 + pull)
        return max(centre - half, 0), min(centre + half, 1)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{100 * self.value:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def open_run(
    folder: PathLike,
    tasks: TaskSource,
    solutions: PathLike | None = None,
    *,
    skip_faulty: bool = False,
) -> Run:
    """The run in `folder`, which is only read. `tasks` may be more than it was given."""
    folder, given = Path(folder).expanduser(), as_tasks(tasks, solutions, skip_faulty)
    if missing := [name for name in (REPORT, MANIFEST) if not (folder / name).exists()]:
        raise InputError(f"{folder}: no {missing[0]}, so not the folder of a run that has ended")
    report, job = (read_versioned(folder / name) for name in (REPORT, MANIFEST))
    ids = read_json(folder / SUBMISSION)
    own = TaskSet(task for task in given if isinstance(ids, dict) and task.id in ids)
    if identify(own) != job.get("tasks"):
        raise InputError(f"{folder}: holds a run on other tasks ({job.get('tasks')})")
    paths = {task.id: result_path(folder, task.id) for task in own}
    results = {name: read_as(Result, path) for name, path in paths.items() if path.exists()}
    return Run(folder, own, results, report)


def best_two(result: Result, test: int) -> Sequence[Candidate]:
    return result.candidates[test][:2]


def task_score(run: Run, task: Task, choose: Choice = best_two) -> float:
    result = run.results.get(task.id)
    chosen = (choose(result, test) if result else () for test in range(len(task.test)))
    return score_task([tuple(c.grid for c in rivals) for rivals in chosen], task, attempts=None)


def score(run: Run, choose: Choice = best_two) -> Score:
    return Score(fmean(task_score(run, task, choose) for task in run.tasks), len(run.tasks))
