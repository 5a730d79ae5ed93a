"""Grids, pairs and tasks."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from arckit.errors import InputError
from arckit.seeds import stable_hash

Grid = NDArray[np.int8]  # [rows, columns], colors 0 to 9

COLORS = 10
COMPETITION_SIDE = 30


@dataclass(frozen=True, eq=False)
class Pair:
    input: Grid
    output: Grid | None = None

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
    id: str
    train: tuple[Pair, ...]
    test: tuple[Pair, ...]

    def __post_init__(self) -> None:
        for name in ("train", "test"):  # a caller may well give lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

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

    def likely_shape(self, test: int) -> tuple[int, ...]:
        """Of the answer: the question's own if shapes are kept, else the largest output's."""
        if all(pair.input.shape == pair.grids[-1].shape for pair in self.train):
            return self.test[test].input.shape
        return max((pair.grids[-1] for pair in self.train), key=np.size).shape

    def without_answers(self) -> "Task":
        return replace(self, test=tuple(Pair(pair.input) for pair in self.test))

    def to_json(self) -> dict[str, Any]:
        return {
            "train": [pair.to_json() for pair in self.train],
            "test": [pair.to_json() for pair in self.test],
        }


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

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def __repr__(self) -> str:
        return f"<TaskSet of {len(self)} tasks>"

    @property
    def ids(self) -> list[str]:
        return list(self._by_id)

    def to_json(self) -> dict[str, Any]:
        return {task.id: task.to_json() for task in self}


def identify(tasks: Sequence[Task]) -> str:
    """For a manifest. The test outputs make no difference."""
    questions = {task.id: task.without_answers().to_json() for task in tasks}
    return f"{len(tasks)} tasks with hash {stable_hash(questions)[:16]}"
