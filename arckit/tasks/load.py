"""Tasks come from files or from memory. A kernel that reads no files carries no reader."""

import os
from collections.abc import Iterable

from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.tasks.task import Task, TaskSet, as_items

TaskSource = PathLike | Task | Iterable[Task]


def load_tasks(
    path: PathLike, solutions: PathLike | None = None, *, skip_faulty: bool = False
) -> TaskSet:
    """Load the tasks at `path`, with the test outputs in the file `solutions` if it is given."""
    from arckit.tasks.reader import read_tasks

    return read_tasks(path, solutions, skip_faulty)


def as_tasks(
    source: TaskSource, solutions: PathLike | None = None, skip_faulty: bool = False
) -> TaskSet:
    """Take tasks from a path or from memory."""
    if isinstance(source, str | os.PathLike):
        return load_tasks(source, solutions, skip_faulty=skip_faulty)
    tasks = as_items(Task, source, "tasks", least=1)
    for task in tasks:
        if not task.train or not task.test or any(pair.output is None for pair in task.train):
            raise InputError(f"task {task.id}: needs demonstrations with outputs, and a test input")
    faults = getattr(source, "faults", ())
    if solutions is None:
        return TaskSet(tasks, faults)
    from arckit.tasks.reader import read_solutions

    return TaskSet(map(read_solutions(solutions), tasks), faults)
