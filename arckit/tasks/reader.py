"""Read tasks from their files, with their solutions, and give each an id of its own."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from arckit.support.errors import InputError, noting, warn
from arckit.support.files import PathLike, parse_json
from arckit.tasks import parse
from arckit.tasks.archives import File, on_disk
from arckit.tasks.layouts import as_plain
from arckit.tasks.sources import SPLITS, TaskFiles, folder_split, open_source
from arckit.tasks.task import Pair, Task, TaskSet, excerpt, parse_grid

_Answer = Callable[[Task], Task]  # adds the test outputs


def read_tasks(path: PathLike, solutions: PathLike | None, skip_faulty: bool) -> TaskSet:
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
        answer = None if solutions is None else read_solutions(solutions)
        is_empty = True
        with ExitStack() as stack:
            source = open_source(os.fspath(path), stack)
            for file in source.files:
                with self.guard(file.place):
                    for found in self._read(file, source, answer):
                        is_empty = False
                        yield found
            if is_empty:
                raise InputError(f"{os.fspath(path)}: no tasks found{self._why_empty(source)}")

    def _why_empty(self, source: TaskFiles) -> str:
        """If all files were passed over, say what keeps the largest from being tasks."""
        if self.faults:
            return f"; the first of {len(self.faults)} faults: {self.faults[0]}"
        largest = max(source.files, key=lambda file: file.size)
        try:
            next(Reader()._read(largest, source._replace(is_collection=False), None), None)
        except InputError as error:
            return f"; {error}"
        return ""

    def _read(self, file: File, source: TaskFiles, answer: _Answer | None) -> Iterator[Found]:
        if answer is None and file.solutions:
            answer = read_solutions(file.solutions)
        read_records = self._row_records if file.has_rows() else _document_records
        file_names = (*file.name.parent.parts, file.name.stem)
        for names, data, place in read_records(file, file_names, source):
            if source.subset and names[-1] not in source.subset:
                continue
            with self.guard(place):
                task = parse.parse_task(names[-1], data, place)
                yield Found(answer(task) if answer else task, "/".join(names), place, file.place)

    def _row_records(self, file: File, names: parse.Names, source: TaskFiles) -> parse.Records:
        if source.is_collection and not _has_grids(file):
            return
        splits = set()
        for index, (place, stored) in enumerate(file.rows()):
            with self.guard(place):
                row = _plain_row(stored, place)
                split = row.get("split") if isinstance(row, dict) else None
                if isinstance(split, str):
                    splits.add(split)
                if source.split in (None, "all", split):
                    yield from parse.item_records(row, index, names, place)
        if source.split is None:
            _warn_of_splits(sorted(splits), file, source)
        elif source.split not in ("all", *splits):
            known = ", ".join(sorted(splits)) or "none"
            raise InputError(f"{file.place}: no split {source.split}; it has {known}")


def _plain_row(row: Any, place: str) -> Any:
    if isinstance(row, str):
        row = parse_json(row, place, is_line=True)
    return as_plain(row, place)


def _has_grids(file: File) -> bool:
    """A row that cannot be read counts, as it may be a damaged task."""
    try:
        return any(parse.holds_grids(_plain_row(row, place)) for place, row in file.rows())
    except InputError:
        return True


def _document_records(file: File, names: parse.Names, source: TaskFiles) -> parse.Records:
    data = as_plain(file.read(), file.place)
    other_kind = parse.mistaken_for_tasks(data)
    if source.is_collection and (other_kind == "a submission" or not parse.holds_grids(data)):
        return
    if other_kind:
        raise InputError(f"{file.place}: this is {other_kind}, not tasks")
    if source.split is None:
        _warn_of_splits(parse.splits_in(data, SPLITS), file, source)
    elif isinstance(data, dict) and source.split in data:
        data = data[source.split]
    elif source.split != "all":
        raise InputError(f"{file.place}: no split {source.split}")
    yield from parse.find_records(data, names, file.place)


def _warn_of_splits(splits: list[str], file: File, source: TaskFiles) -> None:
    if len(splits) > 1:
        advice = "" if source.is_collection else f"; pick one as in {file.place}:{splits[0]}"
        warn([f"{file.place}: the splits {', '.join(splits)} are taken together{advice}"])


def _join_repeats(stream: Iterable[Found]) -> list[Found]:
    """Drop a task's copies in other files, and join a file's rows for one task."""
    kept = []
    similar: dict[tuple[str, Pair], list[Found]] = defaultdict(list)
    copies = []
    doubles = []
    for new in stream:
        earlier = similar[new.task.id, new.task.train[0]]
        for old in earlier:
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
            earlier.append(new)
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


def read_solutions(source: PathLike | File) -> _Answer:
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
