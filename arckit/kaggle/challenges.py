"""The competition's files have one known form, so a kernel needs none of our general readers."""

from pathlib import Path
from typing import Any

from arckit.submission import FILLER
from arckit.support.errors import InputError
from arckit.support.files import read_json
from arckit.tasks.task import Pair, Task, TaskSet


def read_challenges(path: Path) -> TaskSet:
    """Return the sound tasks, with a fault for each of the others."""
    tasks = []
    faults = []
    for task_id, entry in read_json(path).items():
        try:
            tasks.append(_as_task(task_id, entry))
        except (InputError, LookupError, TypeError) as error:
            faults.append(f"{path}: task {task_id} is malformed ({error})")
    if not tasks:
        raise InputError(f"{path}: no tasks found")
    return TaskSet(tasks, faults)


def _as_task(task_id: str, entry: Any) -> Task:
    train = tuple(Pair(pair["input"], pair["output"]) for pair in entry["train"])
    test = tuple(Pair(pair["input"]) for pair in entry["test"])
    if not train or not test or any(pair.output is None for pair in train):
        raise InputError("it needs demonstrations with outputs, and a test input")
    return Task(task_id, train, test)


def blank_tasks(path: Path, sample: Path) -> list[Task]:
    """Return a stand-in for each task in the file, however malformed the task is."""
    tasks = read_json(path)
    if not isinstance(tasks, dict) or not tasks:
        raise InputError(f"{path}: no tasks found")

    def test_count(task_id: str) -> int:
        task = tasks[task_id]
        if isinstance(task, dict) and isinstance(task.get("test"), list):
            return len(task["test"])
        answers = read_json(sample) if sample.exists() else {}
        return len(answers[task_id]) if task_id in answers else 1

    return [Task(task_id, (), (Pair(FILLER),) * test_count(task_id)) for task_id in tasks]
