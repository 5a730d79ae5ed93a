"""Tasks from files, folders, archives and named datasets."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from arckit.errors import InputError
from arckit.files import PathLike, parse_json
from arckit.tasks.containers import File, on_disk
from arckit.tasks.parsing import excerpt, parse_grid, parse_task
from arckit.tasks.records import Record, find_records, holds_grids, item_records, mistaken_for_tasks
from arckit.tasks.sources import Source, open_source
from arckit.tasks.task import Pair, Task, TaskSet

TaskSource = PathLike | Iterable[Task]


class Found(NamedTuple):
    task: Task
    long_id: str  # for when another task has the same id
    place: str


class Reader:
    """Reads one task at a time. If `skip_faulty`, what is wrong goes to `faults` instead."""

    def __init__(self, skip_faulty: bool = False) -> None:
        self.skip_faulty = skip_faulty
        self.faults: list[str] = []

    def stream(self, path: PathLike, solutions: PathLike | None = None) -> Iterator[Found]:
        given, count = _answers_in(solutions), 0
        with open_source(path) as source:
            for file, beside in source.files:
                with self.guard():
                    answer = given or (_answers(beside) if beside else None)
                    for names, data, place in self._records(file, source):
                        if source.only and names[-1] not in source.only:
                            continue
                        with self.guard():
                            task = parse_task(names[-1], data, place)
                            yield Found(answer(task) if answer else task, "/".join(names), place)
                            count += 1
        if not count:
            fault = (
                f"; the first of {len(self.faults)} faults: {self.faults[0]}" if self.faults else ""
            )
            raise InputError(f"{os.fspath(path)}: no tasks found{fault}")

    def _records(self, file: File, source: Source) -> Iterator[Record]:
        names = (*file.name.parent.parts, file.name.stem)
        if file.has_lines():
            if source.split is not None:
                raise InputError(f"{file.place}: no split {source.split}; it has none")
            known_for_tasks = not source.is_collection
            for index, (number, line) in enumerate(file.lines()):
                with self.guard():
                    data = parse_json(line, place := f"{file.place}: line {number}", is_line=True)
                    if known_for_tasks := known_for_tasks or holds_grids(data):
                        yield from item_records(data, index, names, place)
            return
        data = file.read()
        other = mistaken_for_tasks(data)
        if source.is_collection and (other == "a submission" or not holds_grids(data)):
            return
        if other:
            raise InputError(f"{file.place}: this is {other}, not tasks")
        if source.split is not None:
            if not isinstance(data, dict) or source.split not in data:
                raise InputError(f"{file.place}: no split {source.split}")
            data = data[source.split]
        yield from find_records(data, names, file.place)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not self.skip_faulty:
                raise
            self.faults.append(str(error))


def load_tasks(
    path: PathLike, solutions: PathLike | None = None, *, skip_faulty: bool = False
) -> TaskSet:
    """The tasks at `path`, with the test outputs of the file `solutions` if given."""
    reader = Reader(skip_faulty)
    found, tasks = list(reader.stream(path, solutions)), dict[str, Task]()
    uses = Counter(task.id for task, _, _ in found)
    for task, long_id, place in found:
        with reader.guard():
            if (unique := task.id if uses[task.id] == 1 else long_id) in tasks:
                raise InputError(f"{place}: the id {task.id} appears more than once")
            tasks[unique] = replace(task, id=unique)
    return TaskSet(tasks.values(), reader.faults)


def as_tasks(
    source: TaskSource, solutions: PathLike | None = None, skip_faulty: bool = False
) -> TaskSet:
    """Tasks from a path or from memory."""
    if isinstance(source, str | os.PathLike):
        return load_tasks(source, solutions, skip_faulty=skip_faulty)
    if not (tasks := list(source)):
        raise InputError("tasks: there are none")
    answer = _answers_in(solutions)
    return TaskSet(map(answer, tasks) if answer else tasks, getattr(source, "faults", ()))


def _answers_in(path: PathLike | None) -> Callable[[Task], Task] | None:
    return None if path is None else _answers(on_disk(Path(path).expanduser(), Path()))


def _answers(file: File) -> Callable[[Task], Task]:
    solutions: Any = file.read()
    if not isinstance(solutions, dict):
        raise InputError(f"{file.place}: expected solutions by task id, got {excerpt(solutions)}")

    def answered(task: Task) -> Task:
        place, grids = f"{file.place}: task {task.id}", solutions.get(task.id)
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

    return answered
