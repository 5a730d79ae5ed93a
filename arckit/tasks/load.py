"""Loading tasks from files, folders, archives and named datasets, with their splits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from arckit.support.errors import InputError, unknown, warn
from arckit.support.files import PathLike, parse_json
from arckit.tasks import parse
from arckit.tasks.archives import File, files_in, on_disk
from arckit.tasks.datasets import DATASETS
from arckit.tasks.task import Pair, Task, TaskSet, as_items, excerpt, parse_grid

_SPLITS = ("training", "train", "evaluation", "eval", "test", "validation", "val", "dev")
_ARGA = Path(__file__).with_name("arga-50.txt")  # the training tasks that Xu et al. prompt with
_COMPETITION = re.compile(r"(?i)(?P<set>.*?)(?P<kind>challenges|solutions)")

Files = list[tuple[File, File | None]]  # each with the file of its solutions
TaskSource = PathLike | Task | Iterable[Task]


class TaskFiles(NamedTuple):
    files: Files
    is_collection: bool
    split: str | None  # still to be chosen, within a single file
    only: frozenset[str] = frozenset()  # the ids of a subset


@contextmanager
def open_source(source: PathLike) -> Iterator[TaskFiles]:
    name, split = _divide(os.fspath(source))
    only = frozenset(_ARGA.read_text().split()) if split == _ARGA.stem else frozenset()
    path = _path(name)
    dataset = None if os.path.lexists(path) else DATASETS.get(name)
    with files_in(dataset.fetch() if dataset else path) as (files, is_collection):
        if not is_collection:
            yield TaskFiles([(files[0], None)], False, None if only else split, only)
            return
        files = [file for file in files if not dataset or dataset.holds(file.name)]
        if not files:
            raise InputError(f"{name}: no tasks, as it holds no .json or .jsonl file")
        if only:
            split = "training" if "training" in _splits_of(files) else None
        yield TaskFiles(_choose(_with_solutions(files), name, split), True, None, only)


def _divide(text: str) -> tuple[str, str | None]:
    name, _, split = text.rpartition(":")
    if not text or "\0" in text:
        raise InputError(f"tasks: expected a path or the name of a dataset, got {text!r}")
    if text == _ARGA.stem and not os.path.lexists(text):
        return "arc-agi-1", text
    if _exists(text):
        return text, None
    if name and _exists(name):
        return name, split
    if re.fullmatch(r"(?i)[\w-]*arc[\w-]*", name or text):
        raise InputError(f"{text}: no such file, and {unknown('dataset', name or text, DATASETS)}")
    return text, None


def _exists(name: str) -> bool:
    return name in DATASETS or os.path.lexists(_path(name))


def _path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - pathlib's raises on `~nobody`


def _with_solutions(files: list[File]) -> Files:
    """A file of solutions belongs to the challenges of the same name, and is never tasks."""

    def role(file: File) -> tuple[object, str]:
        match = _COMPETITION.fullmatch(file.name.stem)
        return ((file.name.parent, match["set"]), match["kind"].lower()) if match else (None, "")

    sets = {role(file)[0] for file in files if role(file)[1] == "challenges"}
    answers = {key: f for f in files if (key := role(f)[0]) in sets and role(f)[1] == "solutions"}
    return [(f, answers.get(role(f)[0])) for f in files if answers.get(role(f)[0]) is not f]


def _choose(files: Files, place: str, split: str | None) -> Files:
    belongs = _splits_of([file for file, _ in files])
    splits = sorted(set(filter(None, belongs)))
    if split is None and len(splits) > 1:
        choices = ", ".join(f"{place}:{name}" for name in splits)
        raise InputError(f"{place}: holds several splits; name one of {choices}, or {place}:all")
    if split is None or split == "all":
        return _noting_sets(files) if split is None else files
    if split.lower() not in splits:
        raise InputError(f"{place}: no split {split}; it has {', '.join(splits) or 'none'}")
    return _noting_sets(
        [x for x, name in zip(files, belongs, strict=True) if name == split.lower()]
    )


def _noting_sets(files: Files) -> Files:
    """A competition's file is a whole set, so two of them are seldom meant to be taken together."""
    if len(sets := [file.place for file, _ in files if _COMPETITION.fullmatch(file.name.stem)]) > 1:
        warn([f"{' and '.join(sets)} are taken together; to take just one, name its file"])
    return files


def _splits_of(files: list[File]) -> list[str | None]:
    """By folder, or else by name, as in `arc_test_challenges` or `train-00000-of-00002`."""

    def by_name(file: File) -> str | None:
        stem = re.sub(r"-\d+-of-\d+$", "", file.name.stem.lower())
        *_, last = re.split(r"[-_. ]", re.sub(r"[-_. ]?challenges$", "", stem))
        return last if last in _SPLITS or (last and stem.endswith("challenges")) else None

    # Among files of single tasks, a name may end in such a word by chance.
    names_count = 2 * sum(map(bool, map(by_name, files))) >= len(files)
    return [_folder_split(f.name) or (by_name(f) if names_count else None) for f in files]


def _folder_split(file: PurePath) -> str | None:
    return next((part.lower() for part in file.parent.parts[::-1] if part.lower() in _SPLITS), None)


class Found(NamedTuple):
    task: Task
    long_id: str  # for when another task has the same id
    place: str
    file: str


class Reader:
    """Reads one task at a time. If `skip_faulty`, what is wrong goes to `faults` instead."""

    def __init__(self, skip_faulty: bool = False) -> None:
        self.skip_faulty = skip_faulty
        self.faults: list[str] = []

    def stream(self, path: PathLike, solutions: PathLike | None = None) -> Iterator[Found]:
        given, count = _answers_in(solutions), 0
        with open_source(path) as source:
            for file, beside in source.files:
                with self.guard(file.place):
                    answer = given or (_answers(beside) if beside else None)
                    for names, data, place in self._records(file, source):
                        if source.only and names[-1] not in source.only:
                            continue
                        with self.guard(place):
                            task = parse.parse_task(names[-1], data, place)
                            task = answer(task) if answer else task
                            yield Found(task, "/".join(names), place, file.place)
                            count += 1
        if not count:
            fault = self.faults and f"; the first of {len(self.faults)} faults: {self.faults[0]}"
            raise InputError(f"{os.fspath(path)}: no tasks found{fault or ''}")

    def _records(self, file: File, source: TaskFiles) -> Iterator[parse.Record]:
        names = (*file.name.parent.parts, file.name.stem)
        if file.has_lines():
            if source.split is not None:
                raise InputError(f"{file.place}: no split {source.split}; it has none")
            known_for_tasks = not source.is_collection
            for index, (number, line) in enumerate(file.lines()):
                with self.guard(place := f"{file.place}: line {number}"):
                    data = parse_json(line, place, is_line=True)
                    if known_for_tasks := known_for_tasks or parse.holds_grids(data):
                        yield from parse.item_records(data, index, names, place)
            return
        data = file.read()
        other = parse.mistaken_for_tasks(data)
        if source.is_collection and (other == "a submission" or not parse.holds_grids(data)):
            return
        if other:
            raise InputError(f"{file.place}: this is {other}, not tasks")
        if isinstance(data, dict) and source.split in data:
            data = data[source.split]
        elif source.split == "all":
            pass
        elif source.split is not None:
            raise InputError(f"{file.place}: no split {source.split}")
        elif len(splits := parse.splits_in(data, _SPLITS)) > 1:
            advice = "" if source.is_collection else f"; pick one as in {file.place}:{splits[0]}"
            warn([f"{file.place}: the splits {', '.join(splits)} are taken together{advice}"])
        yield from parse.find_records(data, names, file.place)

    @contextmanager
    def guard(self, place: str) -> Iterator[None]:
        try:
            yield
        except (InputError, RecursionError) as error:
            fault = str(error) if isinstance(error, InputError) else f"{place}: nested too deeply"
            if not self.skip_faulty:
                raise InputError(fault) from None
            self.faults.append(fault)


def load_tasks(
    path: PathLike, solutions: PathLike | None = None, *, skip_faulty: bool = False
) -> TaskSet:
    """The tasks at `path`, with the test outputs of the file `solutions` if given."""
    reader = Reader(skip_faulty)
    found, tasks = _joined(reader.stream(path, solutions)), dict[str, Task]()
    uses = Counter(each.task.id for each in found)
    for task, long_id, place, _ in found:
        with reader.guard(place):
            if (unique := task.id if uses[task.id] == 1 else long_id) in tasks:
                raise InputError(f"{place}: the id {task.id} appears more than once")
            tasks[unique] = replace(task, id=unique)
    return TaskSet(tasks.values(), reader.faults)


def _joined(stream: Iterable[Found]) -> list[Found]:
    """A copy in another file counts once, and a file's rows for one task become that task."""
    found: list[Found] = []
    places: dict[str, list[int]] = defaultdict(list)
    copies, twice = Counter[tuple[str, str]](), list[str]()
    for new in stream:
        for index in places[new.task.id]:
            old = found[index]
            asked, asks = (each.task.without_answers().test for each in (old, new))
            if old.task.train != new.task.train:
                continue
            if asked == asks and _is_arranged(old, new):
                twice.append(f"{old.file} and {new.file}")
            elif old.file != new.file and asked == asks:
                copies[old.file, new.file] += 1
                found[index] = old if old.task.has_answers else old._replace(task=new.task)
                break
            if old.long_id == new.long_id and not any(pair in asked for pair in asks):
                whole = replace(old.task, test=old.task.test + new.task.test)
                found[index] = old._replace(task=whole)
                break
        else:
            places[new.task.id].append(len(found))
            found.append(new)
    for first, second in list(copies)[:1]:
        warn([f"{copies.total()} repeated tasks count once, as in {first} and {second}"])
    warn(f"{files} hold the same task, which counts twice" for files in twice[:1])
    return found


def _is_arranged(old: Found, new: Found) -> bool:
    """A task's own file in two folders is a grouping, unless both folders are the same split."""
    stems = {Path(each.file).stem for each in (old, new)}
    splits = {_folder_split(PurePath(each.long_id)) for each in (old, new)}
    return stems == {new.task.id} and (None in splits or len(splits) > 1)


def as_tasks(
    source: TaskSource, solutions: PathLike | None = None, skip_faulty: bool = False
) -> TaskSet:
    """Tasks from a path or from memory."""
    if isinstance(source, str | os.PathLike):
        return load_tasks(source, solutions, skip_faulty=skip_faulty)
    tasks = as_items(Task, source, "tasks", least=1)
    for task in tasks:
        if not (task.train and task.test and all(p.output is not None for p in task.train)):
            raise InputError(f"task {task.id}: needs demonstrations with outputs, and a test input")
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
