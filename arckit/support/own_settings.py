"""A setting `my.NAME` goes to each function, class or method of the user's with that parameter."""

import inspect
from collections.abc import Mapping
from copy import copy, deepcopy
from functools import partial
from typing import Any

from arckit.support.libraries import is_library


def with_settings(thing: Any, settings: Mapping[str, Any]) -> Any:
    """Return a function or class with its settings filled in, or an object whose methods are."""
    takers = [
        name
        for name, method in methods_of(type(thing)).items()
        if settings.keys() & parameters_of(method) and not name.startswith("__")
    ]
    if takers:
        thing = copy(thing)  # the user may give the same object to another run
        for name in takers:
            object.__setattr__(thing, name, with_settings(getattr(thing, name), settings))
    taken = {name: deepcopy(settings[name]) for name in settings.keys() & parameters_of(thing)}
    return partial(thing, **taken) if taken else thing


def methods_of(kind: type) -> dict[str, Any]:
    """Return those methods of a class that the user has written."""
    methods = inspect.getmembers(kind, inspect.isfunction)
    return {name: each for name, each in methods if not is_library(each.__code__.co_filename)}


def parameters_of(function: Any) -> set[str]:
    """Return the parameters that can be given by name."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is not a function, or a built-in one
        return set()
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
