"""Tasks from files: Kaggle's challenges and solutions, single tasks, and folders of either."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from arckit.errors import InputError
from arckit.files import PathLike, read_json
from arckit.tasks.parsing import excerpt, parse_grid, parse_task
from arckit.tasks.task import Pair, Task, TaskSet

TaskSource = PathLike | Iterable[Task]
_COMPETITION_FILES = ("challenges", "solutions", "submission")


def load_tasks(path: PathLike, solutions: PathLike | None = None) -> TaskSet:
    """The tasks of a file or folder, with the test outputs of the file `solutions` if given."""
    path = Path(path).expanduser()
    return as_tasks(_read_folder(path) if path.is_dir() else _read_file(path), solutions)


def as_tasks(source: TaskSource, solutions: PathLike | None = None) -> TaskSet:
    """Tasks from a path or from memory."""
    if isinstance(source, str | os.PathLike):
        return load_tasks(source, solutions)
    tasks = list(source)
    if not tasks:
        raise InputError("tasks: there are none")
    return TaskSet(tasks if solutions is None else _answered(tasks, Path(solutions).expanduser()))


def _read_file(path: Path) -> list[Task]:
    data = read_json(path)
    if _is_task(data):
        return [parse_task(path.stem, data, str(path))]
    if not isinstance(data, dict) or not data:
        raise InputError(f"{path}: expected a task or tasks by id, got {excerpt(data)}")
    if all(isinstance(entry, list) and entry for entry in data.values()):
        first = next(iter(data.values()))[0]
        if isinstance(first, dict) and "attempt_1" in first:
            raise InputError(f"{path}: this is a submission, not tasks")
        if isinstance(first, list):
            raise InputError(f"{path}: these are solutions, not tasks; give them as solutions")
    return [parse_task(key, entry, f"{path}: task {key}") for key, entry in data.items()]


def _is_task(data: Any) -> bool:
    return isinstance(data, dict) and any(
        part in data and not isinstance(data[part], dict) for part in ("train", "test")
    )


def _read_folder(folder: Path) -> list[Task]:
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".json"
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    challenges = [path for path in files if path.stem.endswith("challenges")]
    if challenges and all(path.stem.endswith(_COMPETITION_FILES) for path in files):
        return _read_competition(folder, challenges)
    if not files:
        raise InputError(f"{folder}: no .json files in this folder")
    found = [(path, task) for path in files for task in _read_file(path)]
    uses = Counter(task.id for _, task in found)
    return [
        task if uses[task.id] == 1 else replace(task, id=_long_id(path.relative_to(folder), task))
        for path, task in found
    ]


def _long_id(file: Path, task: Task) -> str:
    name = file.with_suffix("").as_posix()
    return name if file.stem == task.id else f"{name}/{task.id}"


def _read_competition(folder: Path, challenges: list[Path]) -> list[Task]:
    if len(challenges) > 1:
        names = ", ".join(str(path.relative_to(folder)) for path in challenges)
        raise InputError(f"{folder}: holds several sets of tasks; name one of {names}")
    [path] = challenges
    solutions = path.with_stem(path.stem.removesuffix("challenges") + "solutions")
    return _answered(_read_file(path), solutions) if solutions.exists() else _read_file(path)


def _answered(tasks: list[Task], path: Path) -> list[Task]:
    solutions = read_json(path)
    if not isinstance(solutions, dict):
        raise InputError(f"{path}: expected solutions by task id, got {excerpt(solutions)}")

    def answered(task: Task) -> Task:
        place, grids = f"{path}: task {task.id}", solutions.get(task.id)
        if grids is None:
            raise InputError(f"{place}: no solution in this file")
        if not isinstance(grids, list):
            raise InputError(f"{place}: expected a list of solutions, got {excerpt(grids)}")
        if len(grids) != len(task.test):
            raise InputError(f"{place}: {len(grids)} solutions for {len(task.test)} test inputs")
        test = (
            Pair(pair.input, parse_grid(grid, f"{place}, solution {index}"))
            for index, (pair, grid) in enumerate(zip(task.test, grids, strict=True))
        )
        return replace(task, test=tuple(test))

    return [answered(task) for task in tasks]
