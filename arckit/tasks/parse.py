"""From decoded JSON to tasks, whatever lists, maps and wrappers they lie in.

`place` says where in the file we are, for the error message.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from arckit.support.errors import InputError
from arckit.tasks.task import Pair, Task, excerpt, parse_grid

# What files call a task's parts. `pairs` are not yet divided into demonstrations and tests.
PARTS = {"train": ("train", "fewshots"), "test": ("test", "question"), "pairs": ("examples",)}
_PART_KEYS = tuple(chain.from_iterable(PARTS.values()))
_ID_KEYS = ("id", "task_id", "uid", "name")
_WRAPPER_KEYS = ("data", "task", "tasks")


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


class Record(NamedTuple):
    """What should be a task. `names` lead to it through folders and keys; the last is its id."""

    names: tuple[str, ...]
    data: Any
    place: str


def find_records(data: Any, names: tuple[str, ...], place: str) -> Iterator[Record]:
    if _is_task(data) or not _holds_task(data):
        yield Record(names, data, place)
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from item_records(item, index, names, f"{place}: item {index}")
    elif (key := _wrapped(data)) is not None:
        yield from find_records(data[key], names, place)
    else:
        for key, value in data.items():
            label = f"task {key}" if _is_task(value) or not _holds_task(value) else key
            yield from find_records(value, (*names, key), f"{place}: {label}")


def item_records(item: Any, index: int, names: tuple[str, ...], place: str) -> Iterator[Record]:
    """An item of a list or a line of a file goes by its own id, or else by its position."""
    given = (item.get(key) for key in _ID_KEYS) if isinstance(item, dict) else ()
    name = next((str(name) for name in given if type(name) in (str, int) and name != ""), None)
    # Some exports have a row for each test input, with an id such as TASK__test_0.
    if name and isinstance(whole := item.get("task_id"), str) and whole and whole in name:
        name = whole
    if name is None:
        return find_records(item, (*names, f"{names[-1]}_{index}"), place)
    return find_records(item, (*names, name.removesuffix(".json")), f"{place}, task {name}")


def mistaken_for_tasks(data: Any) -> str | None:
    """What `data` is, if it is one of the files that lie beside tasks and hold grids too."""
    entries = list(data.values()) if isinstance(data, dict) else [data]
    if not entries or not all(isinstance(entry, list) and entry for entry in entries):
        return None
    if isinstance(entries[0][0], dict) and "attempt_1" in entries[0][0]:
        return "a submission"
    return "a file of solutions" if all(_depth(entry) == 3 for entry in entries) else None


def holds_grids(data: Any) -> bool:
    """Or at least the keys of a task, so that a damaged task is not taken for metadata."""
    if _is_task(data) or _depth(data) > 1:
        return True
    parts = _parts(data)
    if any(part is None or (isinstance(part, str) and part.startswith("[")) for part in parts):
        return True
    return any(map(holds_grids, _children(data)))


def _is_task(data: Any) -> bool:
    if isinstance(data, list):
        return bool(data) and _is_pair(data[0])
    # `train` can also name a split, which holds tasks, their ids, or a count of them.
    lists = [part for part in _parts(data) if isinstance(part, list)]
    firsts = (part[0] for part in lists if part)
    return bool(lists) and not any(isinstance(x, str) or _holds_task(x) for x in firsts)


def _parts(data: Any) -> list[Any]:
    return [data[key] for key in _PART_KEYS if key in data] if isinstance(data, dict) else []


def _is_pair(data: Any) -> bool:
    if isinstance(data, dict):
        return isinstance(data.get("input", data.get("output")), list)
    return _depth(data) == 3 and len(data) == 2


def _holds_task(data: Any) -> bool:
    return _is_task(data) or any(map(_holds_task, _children(data)))


def _wrapped(data: dict[str, Any]) -> str | None:
    holders = [key for key, value in data.items() if _holds_task(value)]
    return holders[0] if len(holders) == 1 and holders[0] in _WRAPPER_KEYS else None


def _children(data: Any) -> Iterator[Any]:
    values = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return (value for value in values if isinstance(value, dict | list))


def _depth(data: Any) -> int:
    """Of lists around the first cell: 2 for a grid. 0 if something else is at the core."""
    depth = 0
    while isinstance(data, list) and data:
        data, depth = data[0], depth + 1
    return 0 if isinstance(data, dict) else depth


def splits_in(data: Any, known: Iterable[str]) -> list[str]:
    if not isinstance(data, dict) or _is_task(data):
        return []
    return [key for key in data if key.lower() in known and _holds_task(data[key])]
