"""From decoded JSON to grids and tasks. `place` says where we are, for the error message."""

import json
from typing import Any

import numpy as np

from arckit.errors import InputError
from arckit.tasks.task import COLORS, Grid, Pair, Task

_COLORS = frozenset(range(COLORS))


def parse_grid(rows: Any, place: str) -> Grid:
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise InputError(f"{place}: expected a list of rows, got {excerpt(rows)}")
    if not rows or not rows[0]:
        raise InputError(f"{place}: the grid is empty")
    for r, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{place}: row {r} has {len(row)} cells, the rows above have {len(rows[0])} "
                "(ragged grid)"
            )
        if not _are_colors(row):
            c = next(c for c, cell in enumerate(row) if not _are_colors([cell]))
            raise InputError(
                f"{place}: row {r}, column {c} is {excerpt(row[c])}, not a color from 0 to 9"
            )
    return np.array(rows, np.int8)


def parse_task(task_id: str, data: Any, place: str) -> Task:
    if not isinstance(data, dict):
        raise InputError(f"{place}: expected an object with train and test, got {excerpt(data)}")
    return Task(task_id, _parse_pairs(data, "train", place), _parse_pairs(data, "test", place))


def excerpt(value: Any) -> str:
    text = json.dumps(value, default=repr)
    return text if len(text) <= 40 else text[:37] + "..."


def _are_colors(cells: list[Any]) -> bool:
    # By exact type, because True equals 1.
    return set(map(type, cells)) <= {int, float} and _COLORS.issuperset(cells)


def _parse_pairs(task: dict[str, Any], part: str, place: str) -> tuple[Pair, ...]:
    if part not in task:
        raise InputError(f"{place}: {part} is missing")
    if not isinstance(task[part], list) or not task[part]:
        raise InputError(f"{place}, {part}: expected a list of pairs, got {excerpt(task[part])}")
    needed = ("input", "output") if part == "train" else ("input",)
    return tuple(
        _parse_pair(pair, needed, f"{place}, {part}[{index}]")
        for index, pair in enumerate(task[part])
    )


def _parse_pair(pair: Any, needed: tuple[str, ...], place: str) -> Pair:
    if not isinstance(pair, dict):
        raise InputError(f"{place}: expected an object with input and output, got {excerpt(pair)}")
    for side in needed:
        if pair.get(side) is None:
            raise InputError(f"{place}: {side} is missing")
    sides = (side for side in ("input", "output") if pair.get(side) is not None)
    return Pair(*(parse_grid(pair[side], f"{place}.{side}") for side in sides))
