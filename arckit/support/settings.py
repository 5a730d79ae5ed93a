"""Settings come as dotted keys from `--set` and notebooks, and go into frozen dataclasses."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field, fields, is_dataclass
from functools import cache
from operator import methodcaller
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast, get_args

import numpy as np
from pydantic import TypeAdapter, ValidationError

from arckit.support.errors import InputError, unknown

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = Mapping[str, Any]
ConfigT = TypeVar("ConfigT", bound="DataclassInstance")
T = TypeVar("T")
# Such a setting changes how the work is done but not its meaning, so a job may resume with another.
Adjustable = Annotated[T, "adjustable"]
OWN = "my."  # the user's own settings begin with this, and each holds any JSON value
_OWN_KEY = re.compile(r"(.*\.)?my\.[^.]+")
adapter_of: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # they are slow to build


def override(config: ConfigT, settings: Settings) -> ConfigT:
    """Return a checked copy of `config`. Values may be text, and keys nested as well as dotted."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings: expected a dictionary of dotted keys, got {settings!r}")
    tree = _as_tree(config)
    known = {key: (field, value) for key, field, value in _leaves(config)}
    for key, value in flatten(settings).items():
        if key.startswith(OWN) and "my" in tree:
            tree["my"] = tree["my"] | {key.removeprefix(OWN): _as_json(key, value)}
            continue
        if key not in known:
            raise _unknown_setting(key, known)
        *sections, name = key.split(".")
        section = tree
        for part in sections:
            section = section[part]
        section[name] = _as_meant(value, *known[key])
    try:
        return cast(ConfigT, adapter_of(type(config)).validate_python(tree, context=tree.get("my")))
    except ValidationError as error:
        raise InputError(f"setting {describe(error)}") from None


def preset_of(base: ConfigT, kind: str, presets: Settings, name: str, settings: Any) -> ConfigT:
    if name not in presets:
        raise unknown(kind, name, presets)
    return override(override(base, presets[name]), settings or {})


def binding(config: "DataclassInstance") -> dict[str, Any]:
    """Return, by dotted key, the settings that are neither adjustable nor unset."""
    return {key: value for key, value in fixed_settings(config).items() if is_set(key, value)}


def is_set(key: str, value: object) -> bool:
    return key.startswith(OWN) or value not in (None, ())


def fixed_settings(config: "DataclassInstance") -> dict[str, Any]:
    """Return, by dotted key, the settings that are not adjustable."""
    return {key: value for key, _, value in _leaves(config, with_adjustable=False)}


def flatten(tree: Settings, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and not _OWN_KEY.fullmatch(f"{prefix}{key}"):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_options(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def describe(error: ValidationError) -> str:
    """Return pydantic's first complaint in one line."""
    first = error.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    cause = first["msg"].removeprefix("Value error, ")
    is_secret = key.endswith("key_variable")  # by mistake, this may be the key itself
    is_plain = isinstance(first["input"], str | float | int | list | None)
    value = f", got {first['input']!r}" if is_plain and not is_secret else ""
    return f"{key}: {cause[0].lower()}{cause[1:]}{value}"


def as_whole(name: str, value: T, minimum: int = 1) -> T:
    """Check a count, which may be None. A NumPy integer becomes one that JSON can store."""
    number = int(value) if isinstance(value, np.integer) else value
    if number is not None and (type(number) is not int or number < minimum):
        raise InputError(f"{name}: expected a whole number from {minimum} up, got {value!r}")
    return cast(T, number)


def _as_tree(config: Any) -> dict[str, Any]:
    """Unlike `asdict`, this copies no values."""
    values = {field.name: getattr(config, field.name) for field in fields(config)}
    return {name: _as_tree(x) if is_dataclass(x) else x for name, x in values.items()}


def _leaves(
    config: Any, with_adjustable: bool = True, prefix: str = ""
) -> Iterator[tuple[str, Field[Any], Any]]:
    for field in fields(config):
        value = getattr(config, field.name)
        if not with_adjustable and "adjustable" in get_args(field.type):
            continue
        if is_dataclass(value):
            yield from _leaves(value, with_adjustable, f"{prefix}{field.name}.")
        elif field.name == "my":
            yield from ((f"{OWN}{name}", field, own) for name, own in value.items())
        else:
            yield f"{prefix}{field.name}", field, value


def _as_json(key: str, value: Any) -> Any:
    """Return an own setting's value as every worker, kernel and resumed run will have it."""
    if not key.removeprefix(OWN).isidentifier():
        raise InputError(f"setting {key}: expected my.NAME, with the name of a parameter")
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=methodcaller("tolist")))
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"setting {key}: expected a JSON value, got {value!r}") from None


def _as_meant(given: Any, field: Field[Any], present: Any) -> Any:
    """Read None and lists as people type them. pydantic reads the rest."""
    is_text = type(given) is str
    is_none = given is None or (is_text and given.strip().lower() in ("none", "null"))
    if is_none and type(None) in get_args(field.type):
        return None
    if not isinstance(present, tuple) or isinstance(given, list | tuple):
        return given
    if is_none:
        return []
    return _split_items(given) if is_text else [given]


def _split_items(text: str) -> list[str]:
    """Spaces part the items too, unless a file's name may hold them."""
    separators = r"[,\[\]\"']" if ":" in text else r"[,\[\]\"'\s]"
    return [item.strip() for item in re.split(separators, text) if item.strip()]


def _unknown_setting(name: str, known: Iterable[str]) -> InputError:
    keys = list(known)
    typos = difflib.get_close_matches(name, keys, n=1, cutoff=0.85)
    meant = [key for key in keys if name.rpartition(".")[2] in _short_names(key)]
    nearest = typos or meant[:4] or difflib.get_close_matches(name, keys, n=1, cutoff=0.5)
    advice = f"the nearest is {' or '.join(nearest)}" if nearest else "`arckit settings` lists them"
    return InputError(f"unknown setting {name}; {advice}")


def _short_names(key: str) -> list[str]:
    """People write `rank` for train.lora_rank, and `lr` for train.learning_rate."""
    words = re.split(r"[_.]", key.partition(".")[2])
    initials = ["".join(word[:1] for word in words)] if len(words) > 1 else []
    return [key.rpartition(".")[2], *words, *initials]
