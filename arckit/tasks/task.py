"""A task is made of pairs of grids. Wherever a grid goes in, nested lists will do."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from arckit.support.displayed import Displayed
from arckit.support.errors import InputError, unknown
from arckit.support.seeds import stable_hash

Grid = NDArray[np.int8]  # [rows, columns], colors 0 to 9
GridLike = NDArray[Any] | Sequence[Sequence[int]]
T = TypeVar("T")

COLORS = 10
COMPETITION_SIDE = 30
MAX_SIDE = 256
_CELLS = frozenset([*range(COLORS), *map(str, range(COLORS))])


@dataclass(frozen=True, eq=False)
class Pair(Displayed):
    """A pair is an input grid and its output, which is None where it is unknown."""

    input: Grid
    output: Grid | None

    def __init__(self, input: GridLike, output: GridLike | None = None) -> None:
        object.__setattr__(self, "input", as_grid(input, "input"))
        object.__setattr__(self, "output", None if output is None else as_grid(output, "output"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pair) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return self.fingerprint

    @property
    def grids(self) -> tuple[Grid, ...]:
        return (self.input,) if self.output is None else (self.input, self.output)

    @property
    def fingerprint(self) -> int:
        """These 64 bits tell the pair from others, in every process and release."""
        shapes = np.array([grid.shape for grid in self.grids], "<u2").tobytes()
        cells = b"".join(grid.tobytes() for grid in self.grids)
        return int.from_bytes(hashlib.blake2b(shapes + cells, digest_size=8).digest())

    def to_json(self) -> dict[str, Any]:
        sides = zip(("input", "output"), self.grids, strict=False)
        return {side: grid.tolist() for side, grid in sides}


@dataclass(frozen=True)
class Task(Displayed):
    """A task has its demonstrations in `train`, and the pairs to answer in `test`."""

    id: str
    train: tuple[Pair, ...]
    test: tuple[Pair, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "train", as_items(Pair, self.train, "train"))
        object.__setattr__(self, "test", as_items(Pair, self.test, "test"))

    @property
    def visible_grids(self) -> list[Grid]:
        """A solver sees every grid but the test outputs."""
        shown = [grid for pair in self.train for grid in pair.grids]
        return shown + [pair.input for pair in self.test]

    @property
    def size(self) -> int:
        """Estimate the length in tokens, which decides what the task costs."""
        return 64 + sum(grid.size + len(grid) + 2 for grid in self.visible_grids)

    @property
    def max_side(self) -> int:
        """No side of an answer may be longer than this."""
        return max(COMPETITION_SIDE, *(max(grid.shape) for grid in self.visible_grids))

    @property
    def answered_pairs(self) -> list[Pair]:
        return [pair for pair in self.train + self.test if pair.output is not None]

    @property
    def has_answers(self) -> bool:
        return all(pair.output is not None for pair in self.test)

    def question(self, test: int) -> Grid:
        """Return the test input with this index."""
        if not isinstance(test, int | np.integer) or not 0 <= test < len(self.test):
            raise InputError(f"test: task {self.id} has {len(self.test)} test inputs, got {test!r}")
        return self.test[test].input

    def likely_shape(self, test: int) -> tuple[int, ...]:
        """Guess that the answer keeps its shape if all pairs do, or else is like the largest."""
        if all(pair.input.shape == pair.grids[-1].shape for pair in self.train):
            return self.test[test].input.shape
        outputs = [pair.grids[-1] for pair in self.train]
        return max(outputs, key=np.size).shape

    def without_answers(self) -> "Task":
        return replace(self, test=tuple(Pair(pair.input) for pair in self.test))

    def to_json(self) -> dict[str, Any]:
        return {
            "train": [pair.to_json() for pair in self.train],
            "test": [pair.to_json() for pair in self.test],
        }


class TaskSet(Sequence[Task], Displayed):
    """Tasks are indexed by position, slice or id. `faults` says why any were left out."""

    def __init__(self, tasks: Iterable[Task], faults: Iterable[str] = ()) -> None:
        self._tasks = tuple(tasks)
        self.faults = tuple(faults)
        self._by_id: dict[str, Task] = {}
        for task in self._tasks:
            if task.id in self._by_id:
                raise InputError(f"task {task.id} appears more than once")
            self._by_id[task.id] = task

    @overload
    def __getitem__(self, key: int | str) -> Task: ...
    @overload
    def __getitem__(self, key: slice) -> "TaskSet": ...
    def __getitem__(self, key: int | str | slice) -> "Task | TaskSet":
        if isinstance(key, slice):
            return TaskSet(self._tasks[key], self.faults)
        return self._by_id[key] if isinstance(key, str) else self._tasks[key]

    def __contains__(self, item: object) -> bool:
        return item in self._by_id if isinstance(item, str) else item in self._tasks

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"<TaskSet of {len(self)} tasks>"

    def find(self, name: str | float) -> Task:
        """Find a task by its id, even one that papermill made a number, as it does 00576224."""
        read_id = str if isinstance(name, str) else _as_number
        fitting = [task for task in self if read_id(task.id) == name]
        if not fitting:
            raise unknown("task", str(name), self.ids)
        if len(fitting) > 1:
            ids = ", ".join(task.id for task in fitting)
            raise InputError(
                f"task {name}: papermill made this of one of {ids}; give it with -r, not -p"
            )
        return fitting[0]

    @property
    def ids(self) -> list[str]:
        return list(self._by_id)

    @property
    def has_answers(self) -> bool:
        return all(task.has_answers for task in self)

    def to_json(self) -> dict[str, Any]:
        return {task.id: task.to_json() for task in self}


def _as_number(text: str) -> float | None:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return None


def distinct(tasks: Iterable[Task]) -> list[Task]:
    """Keep the first of the tasks with the same demonstrations and test inputs, in any order."""
    firsts: dict[object, Task] = {}
    for task in tasks:
        demonstrations = sorted(pair.fingerprint for pair in task.train)
        test_inputs = sorted(Pair(pair.input).fingerprint for pair in task.test)
        firsts.setdefault((tuple(demonstrations), tuple(test_inputs)), task)
    return list(firsts.values())


def identify(tasks: Sequence[Task]) -> str:
    """Describe the tasks for a manifest. The test outputs make no difference."""
    questions = {task.id: task.without_answers().to_json() for task in tasks}
    return f"{len(tasks)} tasks with hash {stable_hash(questions)[:16]}"


def as_items(kind: type[T], given: Any, place: str, least: int = 0) -> tuple[T, ...]:
    """Check that a caller gave one or several objects of this kind."""
    items = tuple(given) if _is_several(given) else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"{place}: expected arckit.{kind.__name__}, got {excerpt(item)}")
    if len(items) < least:
        raise InputError(f"{place}: there are none")
    return items


def as_task(given: Any) -> Task:
    if not isinstance(given, Task):
        raise InputError(f"task: expected one arckit.Task, got {excerpt(given)}")
    return given


def as_grid(rows: Any, place: str = "grid") -> Grid:
    """Check a grid that a caller gave as any array, or as lists or tuples."""
    is_array = isinstance(rows, np.ndarray) and rows.dtype == np.int8 and rows.ndim == 2
    # Read as unsigned, a negative cell is too large as well.
    if is_array and rows.size and rows.view(np.uint8).max() < COLORS:
        return np.asarray(rows)
    return parse_grid(as_lists(rows), place)


def as_grids(given: Any, place: str) -> list[Grid]:
    if not _is_several(given):
        raise InputError(f"{place}: expected a list of grids, got {excerpt(given)}")
    return [as_grid(grid, f"{place}[{index}]") for index, grid in enumerate(given)]


def as_lists(value: Any) -> Any:
    """Turn nested tuples, arrays and tensors into plain lists and numbers."""
    if isinstance(value, list | tuple):
        return list(map(as_lists, value))
    return value.tolist() if hasattr(value, "tolist") else value


def parse_grid(rows: Any, place: str) -> Grid:
    """Check a grid as JSON holds it."""
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise InputError(f"{place}: expected a list of rows, got {excerpt(rows)}")
    if not rows or not rows[0]:
        raise InputError(f"{place}: the grid is empty")
    width = len(rows[0])
    side = max(len(rows), width)
    if side > MAX_SIDE:
        raise InputError(f"{place}: a side of {side} cells is over the limit of {MAX_SIDE}")
    for index, row in enumerate(rows):
        if len(row) != width:
            cause = f"row {index} has {len(row)} cells, the rows above have {width}"
            raise InputError(f"{place}: {cause} (ragged grid)")
    cells = list(chain.from_iterable(rows))
    if not _are_colors(cells):
        index = next(index for index, cell in enumerate(cells) if not _are_colors([cell]))
        cause = f"row {index // width}, column {index % width} is {excerpt(cells[index])}"
        raise InputError(f"{place}: {cause}, not a color from 0 to 9")
    return np.fromiter(cells, np.int8).reshape(-1, width)


def excerpt(value: Any) -> str:
    """Quote the start of a value, which may be huge, for a message."""
    text = ""
    for piece in json.JSONEncoder(default=repr, skipkeys=True).iterencode(value):
        text += piece
        if len(text) > 40:
            return text[:37] + "..."
    return text


def _is_several(given: Any) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | dict)


def _are_colors(cells: list[Any]) -> bool:
    # The exact type matters, because True equals 1.
    return set(map(type, cells)) <= {int, float, str} and _CELLS.issuperset(cells)
