"""Grids, pairs and tasks. Wherever a grid goes in, nested lists will do."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from arckit.support.errors import InputError, unknown
from arckit.support.seeds import stable_hash

Grid = NDArray[np.int8]  # [rows, columns], colors 0 to 9
GridLike = NDArray[Any] | Sequence[Sequence[int]]

T = TypeVar("T")
COLORS = 10
COMPETITION_SIDE = 30
MAX_SIDE = 256
_COLORS = frozenset([*range(COLORS), *map(str, range(COLORS))])


@dataclass(frozen=True, eq=False)
class Pair:
    """An input grid and its output, which is None where it is unknown."""

    input: Grid
    output: Grid | None

    def __init__(self, input: GridLike, output: GridLike | None = None) -> None:
        object.__setattr__(self, "input", as_grid(input, "input"))
        object.__setattr__(self, "output", None if output is None else as_grid(output, "output"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pair) and self.to_json() == other.to_json()

    @property
    def grids(self) -> tuple[Grid, ...]:
        return (self.input,) if self.output is None else (self.input, self.output)

    @property
    def fingerprint(self) -> int:
        """64 bits that tell this pair from others, in every process and release."""
        shapes = np.array([grid.shape for grid in self.grids], "<u2")
        cells = b"".join(grid.astype(np.int8).tobytes() for grid in self.grids)
        return int.from_bytes(hashlib.blake2b(shapes.tobytes() + cells, digest_size=8).digest())

    def to_json(self) -> dict[str, Any]:
        return dict(zip(("input", "output"), (grid.tolist() for grid in self.grids), strict=False))


@dataclass(frozen=True)
class Task:
    """The demonstrations in `train`, and the pairs to answer in `test`."""

    id: str
    train: tuple[Pair, ...]
    test: tuple[Pair, ...]

    def __post_init__(self) -> None:
        for name in ("train", "test"):  # a caller may well give lists
            object.__setattr__(self, name, as_items(Pair, getattr(self, name), name))

    @property
    def visible_grids(self) -> list[Grid]:
        """Every grid but the test outputs."""
        return [grid for pair in self.train for grid in pair.grids] + [p.input for p in self.test]

    @property
    def size(self) -> int:
        """Roughly its length in tokens, which is what its cost goes by."""
        return 64 + sum(grid.size + len(grid) + 2 for grid in self.visible_grids)

    @property
    def max_side(self) -> int:
        """The longest side that an answer may have."""
        return max(COMPETITION_SIDE, *(max(grid.shape) for grid in self.visible_grids))

    @property
    def answered_pairs(self) -> list[Pair]:
        return [pair for pair in self.train + self.test if pair.output is not None]

    @property
    def has_answers(self) -> bool:
        return all(pair.output is not None for pair in self.test)

    def question(self, test: int) -> Grid:
        """The test input with this index."""
        if not isinstance(test, int | np.integer) or not 0 <= test < len(self.test):
            raise InputError(f"test: task {self.id} has {len(self.test)} test inputs, got {test!r}")
        return self.test[test].input

    def likely_shape(self, test: int) -> tuple[int, ...]:
        """Of the answer: the question's own if shapes are kept, else the largest output's."""
        if all(pair.input.shape == pair.grids[-1].shape for pair in self.train):
            return self.test[test].input.shape
        return max((pair.grids[-1] for pair in self.train), key=np.size).shape

    def without_answers(self) -> "Task":
        return replace(self, test=tuple(Pair(pair.input) for pair in self.test))

    def to_json(self) -> dict[str, Any]:
        return {part: [p.to_json() for p in getattr(self, part)] for part in ("train", "test")}


class TaskSet(Sequence[Task]):
    """Tasks in order, indexable by position, slice or id. `faults` tells of any left out."""

    def __init__(self, tasks: Iterable[Task], faults: Iterable[str] = ()) -> None:
        self._tasks, self.faults = tuple(tasks), tuple(faults)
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
        """By id, even one that papermill has turned into a number, as it does 00576224."""

        def as_number(text: str) -> float | None:
            with suppress(ValueError):
                return int(text) if text.isdecimal() else float(text)
            return None

        is_text = isinstance(name, str)
        fitting = [task for task in self if (task.id if is_text else as_number(task.id)) == name]
        if len(fitting) > 1:
            ids = ", ".join(task.id for task in fitting)
            raise InputError(
                f"task {name}: papermill made this of one of {ids}; give it with -r, not -p"
            )
        if not fitting:
            raise unknown("task", str(name), self.ids)
        return fitting[0]

    @property
    def ids(self) -> list[str]:
        return list(self._by_id)

    @property
    def has_answers(self) -> bool:
        return all(task.has_answers for task in self)

    def to_json(self) -> dict[str, Any]:
        return {task.id: task.to_json() for task in self}


def distinct(tasks: Iterable[Task]) -> list[Task]:
    """Return the tasks without those that repeat an earlier one under another id.

    A repeat has the same demonstrations and the same test inputs, each in any order.
    """
    firsts: dict[object, Task] = {}
    for task in tasks:
        demonstrations = sorted(pair.fingerprint for pair in task.train)
        test_inputs = sorted(Pair(pair.input).fingerprint for pair in task.test)
        firsts.setdefault((tuple(demonstrations), tuple(test_inputs)), task)
    return list(firsts.values())


def identify(tasks: Sequence[Task]) -> str:
    """For a manifest. The test outputs make no difference."""
    questions = {task.id: task.without_answers().to_json() for task in tasks}
    return f"{len(tasks)} tasks with hash {stable_hash(questions)[:16]}"


def as_items(kind: type[T], given: Any, place: str, least: int = 0) -> tuple[T, ...]:
    """One or several of a kind, as a caller gives them."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | dict)
    items = tuple(given) if is_several else (given,)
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
    """A grid as a caller gives it: any array, or lists or tuples of whole numbers."""
    is_array = isinstance(rows, np.ndarray) and rows.dtype == np.int8 and rows.ndim == 2
    if is_array and rows.size and rows.view(np.uint8).max() < COLORS:
        return np.asarray(rows)
    return parse_grid(_as_lists(rows), place)


def as_grids(given: Any, place: str) -> list[Grid]:
    if not isinstance(given, Iterable) or isinstance(given, str | dict):
        raise InputError(f"{place}: expected a list of grids, got {excerpt(given)}")
    return [as_grid(grid, f"{place}[{index}]") for index, grid in enumerate(given)]


def _as_lists(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_lists, value))
    return value.tolist() if hasattr(value, "tolist") else value


def parse_grid(rows: Any, place: str) -> Grid:
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise InputError(f"{place}: expected a list of rows, got {excerpt(rows)}")
    if not rows or not rows[0]:
        raise InputError(f"{place}: the grid is empty")
    if (side := max(len(rows), len(rows[0]))) > MAX_SIDE:
        raise InputError(f"{place}: a side of {side} cells is over the limit of {MAX_SIDE}")
    for r, row in enumerate(rows):
        if len(row) != len(rows[0]):
            cause = f"row {r} has {len(row)} cells, the rows above have {len(rows[0])}"
            raise InputError(f"{place}: {cause} (ragged grid)")
    if not _are_colors(cells := list(chain.from_iterable(rows))):
        index = next(index for index, cell in enumerate(cells) if not _are_colors([cell]))
        r, c = divmod(index, len(rows[0]))
        cell = f"row {r}, column {c} is {excerpt(cells[index])}"
        raise InputError(f"{place}: {cell}, not a color from 0 to 9")
    return np.fromiter(cells, np.int8).reshape(len(rows), -1)


def excerpt(value: Any) -> str:
    text = ""
    for piece in json.JSONEncoder(default=repr, skipkeys=True).iterencode(value):
        if len(text := text + piece) > 40:
            return text[:37] + "..."
    return text


def _are_colors(cells: list[Any]) -> bool:
    # By exact type, because True equals 1.
    return set(map(type, cells)) <= {int, float, str} and _COLORS.issuperset(cells)
