"""Turn decoded JSON into tasks, whatever lists, maps and wrappers they lie in.

`place` says where in the file we are, for the error message.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from arckit.support.errors import InputError
from arckit.support.files import parse_json
from arckit.tasks.task import Pair, Task, excerpt, parse_grid

Names = tuple[str, ...]  # the folders and keys that lead to a task, and then its id
Records = Iterator[tuple[Names, Any, str]]  # what should be tasks, each with its place

_TRAIN_KEYS = ("train", "fewshots")
_TEST_KEYS = ("test", "question")
PART_KEYS = (*_TRAIN_KEYS, *_TEST_KEYS, "examples")
_ID_KEYS = ("id", "task_id", "uid", "name")
ORIGIN = "__origin__"  # it names a task too, but its variants in other rows may have the same name
_WRAPPER_KEYS = ("data", "task", "tasks", "task_json", "json", "text", "messages", "conversations")


def parse_task(task_id: str, data: Any, place: str) -> Task:
    """Parse one task. If its pairs come undivided, the last is the test."""
    if not _is_task(data):
        _refuse_other_forms(data, place)
    if isinstance(data, list):
        data = {"examples": data}
    if not isinstance(data, dict):
        raise InputError(f"{place}: expected an object with train and test, got {excerpt(data)}")
    train_key = next((key for key in (*_TRAIN_KEYS, "examples") if key in data), "train")
    test_key = next((key for key in _TEST_KEYS if key in data), "test")
    pairs = _parse_pairs(data, train_key, place)
    if train_key != "examples" or test_key in data:
        return Task(task_id, pairs, _parse_pairs(data, test_key, place))
    if len(pairs) == 1:
        raise InputError(f"{place}: only one pair; a task needs a demonstration and a test")
    return Task(task_id, pairs[:-1], pairs[-1:])


def _refuse_other_forms(data: Any, place: str) -> None:
    """Refuse broken JSON text, and a chat that is more than grids."""
    if is_json_text(data):
        parse_json(data, f"{place}, JSON text")
    if is_chat(data):
        advice = "export the tasks with train and test"
        raise InputError(f"{place}: chat messages that are not bare grids in turn; {advice}")
    texts = filter(is_json_text, _values(data, (*PART_KEYS, *_WRAPPER_KEYS)))
    for child in (*texts, *_children(data)):
        _refuse_other_forms(child, place)


def _parse_pairs(task: dict[str, Any], key: str, place: str) -> tuple[Pair, ...]:
    if key not in task:
        raise InputError(f"{place}: {key} is missing")
    if not isinstance(task[key], list) or not task[key]:
        _refuse_other_forms(task[key], f"{place}, {key}")
        raise InputError(f"{place}, {key}: expected a list of pairs, got {excerpt(task[key])}")
    needed = ("input",) if key in _TEST_KEYS else ("input", "output")
    return tuple(
        _parse_pair(pair, needed, f"{place}, {key}[{index}]")
        for index, pair in enumerate(task[key])
    )


def _parse_pair(pair: Any, needed: tuple[str, ...], place: str) -> Pair:
    if isinstance(pair, list) and len(pair) == 2:
        pair = {"input": pair[0], "output": pair[1]}
    if not isinstance(pair, dict):
        raise InputError(f"{place}: expected an object with input and output, got {excerpt(pair)}")
    sides = [side for side in ("input", "output") if pair.get(side) is not None]
    for side in needed:
        if side not in sides:
            raise InputError(f"{place}: {side} is missing")
    return Pair(*(parse_grid(pair[side], f"{place}.{side}") for side in sides))


def find_records(data: Any, names: Names, place: str) -> Records:
    if not _is_collection(data):
        yield names, data, place
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from item_records(item, index, names, f"{place}: item {index}")
    else:
        holders = [key for key, value in data.items() if holds_task(value)]
        if len(holders) == 1 and holders[0] in _WRAPPER_KEYS:
            yield from find_records(data[holders[0]], names, place)
            return
        for key, value in data.items():
            label = key if _is_collection(value) else f"task {key}"
            yield from find_records(value, (*names, key), f"{place}: {label}")


def item_records(item: Any, index: int, names: Names, place: str) -> Records:
    """Name an item of a list, or a line of a file, by its own id or else by its position."""
    fields = item if isinstance(item, dict) else {}
    if len(fields) > 1 and not _is_task(fields):  # a task's column may have any name
        columns = list(filter(holds_grids, fields.values()))
        if len(columns) == 1 and holds_task(columns[0]):
            item = columns[0]
    name = _first_name(fields, _ID_KEYS)
    if name is None:
        names = (*names, f"{names[-1]}_{index}")
        name = _first_name(fields, [ORIGIN])
    if name is None:
        return find_records(item, names, place)
    # Some exports have a row for each test input, with an id such as TASK__test_0.
    task_id = fields.get("task_id")
    if task_id and isinstance(task_id, str) and task_id in name:
        name = task_id
    return find_records(item, (*names, name.removesuffix(".json")), f"{place}, task {name}")


def _first_name(fields: dict[str, Any], keys: Iterable[str]) -> str | None:
    names = [str(value) for value in _values(fields, keys) if type(value) in (str, int)]
    return next(filter(None, names), None)


def splits_in(data: Any, known: Iterable[str]) -> list[str]:
    if not isinstance(data, dict) or _is_task(data):
        return []
    return [key for key in data if key.lower() in known and holds_task(data[key])]


def mistaken_for_tasks(data: Any) -> str | None:
    """Say what `data` is, if it is one of the files that lie beside tasks and hold grids too."""
    entries = list(data.values()) if isinstance(data, dict) else [data]
    if not entries or not all(isinstance(entry, list) and entry for entry in entries):
        return None
    if isinstance(entries[0][0], dict) and "attempt_1" in entries[0][0]:
        return "a submission"
    return "a file of solutions" if all(depth(entry) == 3 for entry in entries) else None


def holds_grids(data: Any) -> bool:
    """Look for grids or a task's keys, so that a damaged task is not taken for metadata."""
    if _is_task(data) or depth(data) > 1:
        return True
    if any(part is None or is_json_text(part) for part in _values(data, PART_KEYS)):
        return True
    texts = filter(is_json_text, _values(data, _WRAPPER_KEYS))
    return any('"train"' in text for text in texts) or any(map(holds_grids, _children(data)))


def is_json_text(data: Any) -> bool:
    return isinstance(data, str) and data.lstrip().startswith(("{", "["))


def is_chat(data: Any) -> bool:
    match data:
        case list([{"role": _, "content": _} | {"from": _, "value": _}, *_]):
            return True
    return False


def _is_collection(data: Any) -> bool:
    return not _is_task(data) and holds_task(data)


def holds_task(data: Any) -> bool:
    return _is_task(data) or any(map(holds_task, _children(data)))


def _is_task(data: Any) -> bool:
    if isinstance(data, list):
        return bool(data) and _is_pair(data[0])
    # `train` can also name a split, which holds tasks, their ids, or a count of them.
    lists = [part for part in _values(data, PART_KEYS) if isinstance(part, list)]
    firsts = (part[0] for part in lists if part)
    return bool(lists) and not any(isinstance(item, str) or holds_task(item) for item in firsts)


def _is_pair(data: Any) -> bool:
    if isinstance(data, dict):
        return isinstance(data.get("input", data.get("output")), list)
    return depth(data) == 3 and len(data) == 2


def _values(data: Any, keys: Iterable[str]) -> list[Any]:
    return [data[key] for key in keys if key in data] if isinstance(data, dict) else []


def _children(data: Any) -> list[Any]:
    if isinstance(data, dict):
        data = list(data.values())
    return [value for value in data if type(value) in (dict, list)] if type(data) is list else []


def depth(data: Any) -> int:
    """Count the lists around the first cell: 2 for a grid, and 0 if they hold a map."""
    depth = 0
    while isinstance(data, list) and data:
        data = data[0]
        depth += 1
    return 0 if isinstance(data, dict) else depth
