"""papermill's `-p` guesses a value's type from its text, and knows no lists or dictionaries."""

import os
from collections.abc import Mapping
from types import GenericAlias, UnionType
from typing import Any, get_args, get_origin

from arckit.support.errors import InputError

Kind = type | UnionType | GenericAlias

# These are options of `arckit.solve`, and mean the same in every notebook.
_COMMON: dict[str, Kind] = {
    "tasks": str,
    "solutions": str,
    "model": str,
    "preset": str,
    "out": str,
    "settings": dict,
    "stages": str | list,
    "workers": int,
    "limit": int,
    "seed": int,
    "skip_faulty": bool,
}
_ADVICE = {
    str: "text; give it with -r, not -p, or put it in quotes",
    int: "a whole number; give it with -p",
    float: "a number; give it with -p",
    bool: "True or False",
    list: "a list; give it with -y '{name}: [A, B]', not -p",
    dict: "a dictionary; give it with -y '{name}: {{KEY: VALUE}}', not -p",
}
_ALSO_TAKES = {float: int, bool: int}


def check_parameters(values: Mapping[str, Any], **kinds: Kind) -> None:
    """Refuse a notebook's parameter that papermill has read as another type.

    Nothing is converted, because the number 1.1 may have been the folder `1.10`.

    Args:
        values: The notebook's `globals()`.
        kinds: The types of those parameters that are not options of `arckit.solve`.
    """
    for name, kind in (_COMMON | kinds).items():
        _check(name, values.get(name), kind)


def _check(name: str, value: object, kind: Kind) -> None:
    if get_origin(kind) is list:
        _check(name, value, list)
        for item in value if isinstance(value, list) else ():
            _check(name, item, *get_args(kind))
        return
    if type(value) not in (str, int, float, bool):  # `-p` gives no other, apart from None
        return
    allowed = get_args(kind) or (kind,)
    if list in allowed and _is_written_list(value):
        allowed = (list,)
    if not any(type(value) in (one, _ALSO_TAKES.get(one)) for one in allowed):
        advice = _ADVICE[allowed[0]].format(name=name)
        raise InputError(f"{name}: got {value!r}, but expected {advice}")


def _is_written_list(value: object) -> bool:
    """Tell a list that has stayed text from the name of a file with such a list."""
    return str(value).lstrip().startswith(("[", "{")) and not os.path.lexists(str(value))
