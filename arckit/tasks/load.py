"""Load tasks from their files, with their solutions, and give each an id of its own."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from arckit.support.errors import InputError, warn
from arckit.support.files import PathLike, parse_json
from arckit.tasks import parse
from arckit.tasks.archives import File, on_disk
from arckit.tasks.sources import SPLITS, TaskFiles, folder_split, open_source
from arckit.tasks.task import Pair, Task, TaskSet, as_items, excerpt, parse_grid

TaskSource = PathLike | Task | Iterable[Task]
_Answer = Callable[[Task], Task]  # adds the test outputs


def load_tasks(
    path: PathLike, solutions: PathLike | None = None, *, skip_faulty: bool = False
) -> TaskSet:
    """Load the tasks at `path`, with the test outputs in the file `solutions` if it is given."""
    reader = Reader(skip_faulty)
    all_found = _join_repeats(reader.stream(path, solutions))
    uses = Counter(found.task.id for found in all_found)
    tasks: dict[str, Task] = {}
    for found in all_found:
        task_id = found.task.id if uses[found.task.id] == 1 else found.long_id
        with reader.guard(found.place):
            if task_id in tasks:
                raise InputError(f"{found.place}: the id {found.task.id} appears more than once")
            tasks[task_id] = replace(found.task, id=task_id)
    return TaskSet(tasks.values(), reader.faults)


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
    answer = _read_solutions(solutions)
    return TaskSet(map(answer, tasks) if answer else tasks, getattr(source, "faults", ()))


@contextmanager
def noting(faults: list[str] | None, place: str) -> Iterator[None]:
    """Add a fault of the input to `faults` and go on. Without such a list, raise it."""
    try:
        yield
    except (InputError, RecursionError) as error:
        fault = str(error) if isinstance(error, InputError) else f"{place}: nested too deeply"
        if faults is None:
            raise InputError(fault) from None
        faults.append(fault)


@dataclass
class Found:
    task: Task
    long_id: str  # with its folders, for when another task has the same id
    place: str
    file: str


class Reader:
    """A reader yields one task at a time. With `skip_faulty`, it lists what it left out."""

    def __init__(self, skip_faulty: bool = False) -> None:
        self.faults: list[str] = []
        self.guard = partial(noting, self.faults if skip_faulty else None)

    def stream(self, path: PathLike, solutions: PathLike | None = None) -> Iterator[Found]:
        answer = _read_solutions(solutions)
        is_empty = True
        with ExitStack() as stack:
            source = open_source(os.fspath(path), stack)
            for file in source.files:
                with self.guard(file.place):
                    for found in self._read(file, source, answer):
                        is_empty = False
                        yield found
        if is_empty:
            message = f"{os.fspath(path)}: no tasks found"
            if self.faults:
                message += f"; the first of {len(self.faults)} faults: {self.faults[0]}"
            raise InputError(message)

    def _read(self, file: File, source: TaskFiles, answer: _Answer | None) -> Iterator[Found]:
        answer = answer or _read_solutions(file.solutions)
        read_records = self._line_records if file.has_lines() else _document_records
        file_names = (*file.name.parent.parts, file.name.stem)
        for names, data, place in read_records(file, file_names, source):
            if source.subset and names[-1] not in source.subset:
                continue
            with self.guard(place):
                task = parse.parse_task(names[-1], data, place)
                yield Found(answer(task) if answer else task, "/".join(names), place, file.place)

    def _line_records(self, file: File, names: parse.Names, source: TaskFiles) -> parse.Records:
        if source.split is not None:
            raise InputError(f"{file.place}: no split {source.split}; it has none")
        holds_tasks = not source.is_collection
        for index, (number, line) in enumerate(file.lines()):
            place = f"{file.place}: line {number}"
            with self.guard(place):
                data = parse_json(line, place, is_line=True)
                holds_tasks = holds_tasks or parse.holds_grids(data)
                if holds_tasks:
                    yield from parse.item_records(data, index, names, place)


def _document_records(file: File, names: parse.Names, source: TaskFiles) -> parse.Records:
    data = file.read()
    other_kind = parse.mistaken_for_tasks(data)
    if source.is_collection and (other_kind == "a submission" or not parse.holds_grids(data)):
        return
    if other_kind:
        raise InputError(f"{file.place}: this is {other_kind}, not tasks")
    if source.split is None:
        splits = parse.splits_in(data, SPLITS)
        if len(splits) > 1:
            advice = "" if source.is_collection else f"; pick one as in {file.place}:{splits[0]}"
            warn([f"{file.place}: the splits {', '.join(splits)} are taken together{advice}"])
    elif isinstance(data, dict) and source.split in data:
        data = data[source.split]
    elif source.split != "all":
        raise InputError(f"{file.place}: no split {source.split}")
    yield from parse.find_records(data, names, file.place)


def _join_repeats(stream: Iterable[Found]) -> list[Found]:
    """Drop a task's copies in other files, and join a file's rows for one task."""
    kept = []
    by_id: dict[str, list[Found]] = defaultdict(list)
    copies = []
    doubles = []
    for new in stream:
        for old in by_id[new.task.id]:
            if old.task.train != new.task.train:
                continue
            old_inputs = old.task.without_answers().test
            new_inputs = new.task.without_answers().test
            if old_inputs == new_inputs and _is_grouped(old, new):
                doubles.append(f"{old.file} and {new.file}")
            elif old_inputs == new_inputs and old.file != new.file:
                copies.append(f"{old.file} and {new.file}")
                if not old.task.has_answers:
                    old.task = new.task
                break
            elif old.long_id == new.long_id and set(old_inputs).isdisjoint(new_inputs):
                old.task = replace(old.task, test=old.task.test + new.task.test)
                break
        else:
            by_id[new.task.id].append(new)
            kept.append(new)
    if copies:
        warn([f"{len(copies)} repeated tasks count once, as in {copies[0]}"])
    if doubles:
        warn([f"{doubles[0]} hold the same task, which counts twice, but once in score_unseen"])
    return kept


def _is_grouped(old: Found, new: Found) -> bool:
    """A task's own file in two folders is a grouping, unless both folders are the same split."""
    stems = {Path(found.file).stem for found in (old, new)}
    splits = {folder_split(Path(found.long_id)) for found in (old, new)}
    return stems == {new.task.id} and (None in splits or len(splits) > 1)


def _read_solutions(source: PathLike | File | None) -> _Answer | None:
    if source is None:
        return None
    file = source if isinstance(source, File) else on_disk(Path(source).expanduser())
    solutions = file.read()
    if not isinstance(solutions, dict):
        raise InputError(f"{file.place}: expected solutions by task id, got {excerpt(solutions)}")
    return lambda task: _with_outputs(task, solutions.get(task.id), f"{file.place}: task {task.id}")


def _with_outputs(task: Task, grids: Any, place: str) -> Task:
    if grids is None:
        raise InputError(f"{place}: no solution in this file")
    if not isinstance(grids, list):
        raise InputError(f"{place}: expected a list of solutions, got {excerpt(grids)}")
    if len(grids) != len(task.test):
        raise InputError(f"{place}: {len(grids)} solutions for {len(task.test)} test inputs")
    test = [
        Pair(pair.input, parse_grid(grids[index], f"{place}, solution {index}"))
        for index, pair in enumerate(task.test)
    ]
    return replace(task, test=tuple(test))
