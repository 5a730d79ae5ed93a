"""`--evaluate` builds a kernel of its own, which scores public tasks or the user's."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from arckit.kaggle.entry.portable import portable_value, with_slashes
from arckit.kaggle.entry.project import EDITIONS, Project
from arckit.run.clock import parse_duration
from arckit.support.errors import InputError
from arckit.support.settings import as_whole
from arckit.tasks.load import load_tasks
from arckit.tasks.task import TaskSet

_CARRIED_TASKS = "tasks-to-evaluate.json"
_SHORTEST_SECONDS = 30 * 60  # The kernel must also install its wheels and load the model.


@dataclass
class Evaluation:
    """The kernel differs from the submitted one by these parameters and files."""

    parameters: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)


def plan_evaluation(
    project: Project,
    count: int | bool,
    time_limit: str | None,
    tasks: str | None,
    solutions: str | None,
) -> Evaluation:
    """`count` is a number of tasks, or True for all. `tasks` lie here or in an attached dataset."""
    limit = None if count is True else as_whole("evaluate", count)
    evaluation = Evaluation({"evaluate": count})
    if tasks and _is_on_kaggle(project, tasks):
        evaluation.parameters["tasks"] = with_slashes(tasks)
        if solutions:
            evaluation.parameters["solutions"] = _solutions_on_kaggle(project, solutions)
    elif tasks:
        chosen = _answered_tasks(project, tasks, solutions)[:limit]
        limit = len(chosen)
        evaluation.parameters |= {"tasks": _CARRIED_TASKS, "solutions": None}
        compact = json.dumps(chosen.to_json(), separators=(",", ":"))
        evaluation.files[_CARRIED_TASKS] = compact.encode()
    elif solutions:
        raise InputError("--solutions: give the tasks that they answer with --tasks")

    fair_time = _time_for(limit, project) if limit else project.parameters.get("time_limit")
    evaluation.parameters["time_limit"] = time_limit or fair_time
    return evaluation


def _is_on_kaggle(project: Project, path: str) -> bool:
    """Say whether the path is Kaggle's, or begins with the name of an attached dataset."""
    posix = with_slashes(path)
    dataset = "/".join(posix.partition(":")[0].split("/")[:2])
    is_in_dataset = project.has_dataset(dataset) and not os.path.lexists(project.folder / posix)
    return is_in_dataset or posix.startswith("/kaggle/")


def _solutions_on_kaggle(project: Project, solutions: str) -> str:
    if not _is_on_kaggle(project, solutions):
        raise InputError(f"--solutions: {solutions} must be in an attached dataset, like the tasks")
    return with_slashes(solutions)


def _answered_tasks(project: Project, path: str, solutions: str | None) -> TaskSet:
    tasks = load_tasks(*portable_value([path, solutions], project.folder))
    if not tasks.has_answers:
        raise InputError(f"{path}: has no test outputs to score by; give them with --solutions")
    return tasks


def _time_for(task_count: int, project: Project) -> str:
    """Return the time that so many of the hidden tasks would get."""
    is_2024 = project.parameters.get("competition") == EDITIONS["2024"].competition
    hidden_tasks = 100 if is_2024 else 240
    whole = parse_duration(project.parameters.get("time_limit"))
    share = whole * task_count / hidden_tasks
    seconds = min(max(share, _SHORTEST_SECONDS), whole)
    return f"{seconds:.0f}s"
