"""A setting `my.NAME` goes to each function, class or method of the user's with that parameter."""

import inspect
from collections.abc import Mapping
from copy import copy, deepcopy
from functools import partial
from typing import Any

# We give these arguments ourselves, so no setting goes to them.
OUR_ARGUMENTS = {
    "self",
    "setup",
    "task",
    "test",
    "pair",
    "budget",
    "previous",
    "candidate",
    "rivals",
}
# We call these methods, each with some more arguments of ours.
METHODS = {
    "solve": (),
    "prepare": ("tasks",),
    "apply": ("grid",),
    "undo": ("grid",),
    "views": ("count", "purpose"),
    "train": (),
    "train_jointly": ("shard",),
    "answer": ("config",),
}


def with_settings(thing: Any, settings: Mapping[str, Any]) -> Any:
    """Return a function or class with its settings filled in, or an object whose methods are."""
    takers = [name for name in METHODS if settings.keys() & _parameters_of_method(thing, name)]
    if takers and not inspect.isclass(thing):
        thing = copy(thing)  # the user may give the same object to another run
        for name in takers:
            method = _bound(getattr(thing, name), _parameters_of_method(thing, name), settings)
            object.__setattr__(thing, name, method)
    return _bound(thing, _parameters_of(thing), settings)


def settings_taken_by(thing: Any) -> set[str]:
    return _parameters_of(thing).union(*(_parameters_of_method(thing, name) for name in METHODS))


def _bound(function: Any, parameters: set[str], settings: Mapping[str, Any]) -> Any:
    taken = {name: deepcopy(settings[name]) for name in settings.keys() & parameters}
    return partial(function, **taken) if taken else function


def _parameters_of_method(thing: Any, name: str) -> set[str]:
    return _parameters_of(getattr(thing, name, None)).difference(METHODS[name])


def _parameters_of(function: Any) -> set[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is not a function, or a built-in one
        return set()
    by_name = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return by_name - OUR_ARGUMENTS
