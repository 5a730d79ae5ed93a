"""From decoded JSON to grids and tasks. `place` says where we are, for the error message."""

import json
from itertools import chain
from typing import Any

import numpy as np

from arckit.errors import InputError
from arckit.tasks.task import COLORS, Grid, Pair, Task

MAX_SIDE = 256
# What files call a task's parts. `pairs` are not yet divided into demonstrations and tests.
PARTS = {"train": ("train", "fewshots"), "test": ("test", "question"), "pairs": ("examples",)}
_COLORS = frozenset([*range(COLORS), *map(str, range(COLORS))])


def parse_grid(rows: Any, place: str) -> Grid:
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise InputError(f"{place}: expected a list of rows, got {excerpt(rows)}")
    if not rows or not rows[0]:
        raise InputError(f"{place}: the grid is empty")
    if (side := max(len(rows), len(rows[0]))) > MAX_SIDE:
        raise InputError(f"{place}: a side of {side} cells is over the limit of {MAX_SIDE}")
    for r, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{place}: row {r} has {len(row)} cells, the rows above have {len(rows[0])} "
                "(ragged grid)"
            )
    if not _are_colors(cells := list(chain.from_iterable(rows))):
        index = next(index for index, cell in enumerate(cells) if not _are_colors([cell]))
        r, c = divmod(index, len(rows[0]))
        raise InputError(
            f"{place}: row {r}, column {c} is {excerpt(cells[index])}, not a color from 0 to 9"
        )
    return np.fromiter(cells, np.int8).reshape(len(rows), -1)


def parse_task(task_id: str, data: Any, place: str) -> Task:
    """Of pairs that come undivided, the last is the test."""
    if isinstance(data, list):
        data = {"examples": data}
    if not isinstance(data, dict):
        raise InputError(f"{place}: expected an object with train and test, got {excerpt(data)}")
    train, test, pairs = (next(filter(data.__contains__, keys), keys[0]) for keys in PARTS.values())
    if train in data or pairs not in data:
        return Task(task_id, _parse_pairs(data, train, place), _parse_pairs(data, test, place))
    if test in data:
        return Task(task_id, _parse_pairs(data, pairs, place), _parse_pairs(data, test, place))
    *demonstrations, last = _parse_pairs(data, pairs, place)
    if not demonstrations:
        raise InputError(f"{place}: only one pair; a task needs a demonstration and a test")
    return Task(task_id, tuple(demonstrations), (last,))


def excerpt(value: Any) -> str:
    text = ""
    for piece in json.JSONEncoder(default=repr).iterencode(value):
        if len(text := text + piece) > 40:
            return text[:37] + "..."
    return text


def _are_colors(cells: list[Any]) -> bool:
    # By exact type, because True equals 1.
    return set(map(type, cells)) <= {int, float, str} and _COLORS.issuperset(cells)


def _parse_pairs(task: dict[str, Any], part: str, place: str) -> tuple[Pair, ...]:
    if part not in task:
        raise InputError(f"{place}: {part} is missing")
    if not isinstance(task[part], list) or not task[part]:
        raise InputError(f"{place}, {part}: expected a list of pairs, got {excerpt(task[part])}")
    needed = ("input",) if part in PARTS["test"] else ("input", "output")
    return tuple(
        _parse_pair(pair, needed, f"{place}, {part}[{index}]")
        for index, pair in enumerate(task[part])
    )


def _parse_pair(pair: Any, needed: tuple[str, ...], place: str) -> Pair:
    if isinstance(pair, list) and len(pair) == 2:
        pair = {"input": pair[0], "output": pair[1]}
    if not isinstance(pair, dict):
        raise InputError(f"{place}: expected an object with input and output, got {excerpt(pair)}")
    for side in needed:
        if pair.get(side) is None:
            raise InputError(f"{place}: {side} is missing")
    sides = (side for side in ("input", "output") if pair.get(side) is not None)
    return Pair(*(parse_grid(pair[side], f"{place}.{side}") for side in sides))
