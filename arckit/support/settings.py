"""Dotted keys, as `--set` and notebooks give them, applied to nested frozen dataclasses."""

import argparse
import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast, get_args

import numpy as np
from pydantic import TypeAdapter, ValidationError

from arckit.support.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = Mapping[str, Any]
ConfigT = TypeVar("ConfigT", bound="DataclassInstance")
T = TypeVar("T")
# A setting that changes how the work is done but not what it means: a job may resume with another.
Adjustable = Annotated[T, "adjustable"]
adapter_of: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # slow to build


def override(config: ConfigT, settings: Settings) -> ConfigT:
    """A checked copy of `config`. Values may be text, and keys nested as well as dotted."""
    if not isinstance(settings, Mapping):
        raise InputError(f"settings: expected a dictionary of dotted keys, got {settings!r}")
    tree = asdict(config)
    known = flatten(tree)
    for key, value in flatten(settings).items():
        if key not in known:
            raise unknown("setting", key, known)
        if isinstance(known[key], tuple) and not isinstance(value, list | tuple):
            value = _items(value) if type(value) is str else [value]
        *sections, name = key.split(".")
        section = tree
        for part in sections:
            section = section[part]
        section[name] = value
    try:
        return cast(ConfigT, adapter_of(type(config)).validate_python(tree))
    except ValidationError as error:
        raise InputError(f"setting {describe(error)}") from None


def _items(text: str) -> list[str]:
    """Of a list as one types it. Spaces part the items too, unless a file's name may hold them."""
    items = re.split(r"[,\[\]\"']" if ":" in text else r"[,\[\]\"'\s]", text)
    return [item.strip() for item in items if item.strip()]


def preset_of(base: ConfigT, kind: str, presets: Settings, name: str, settings: Any) -> ConfigT:
    if name not in presets:
        raise unknown(kind, name, presets)
    return override(override(base, presets[name]), settings or {})


def add_set_option(parser: argparse.ArgumentParser) -> None:
    def setting(text: str) -> tuple[str, str]:
        key, equals, value = text.partition("=")
        if not equals:
            raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text}")
        return key.strip(), value.strip()

    parser.set_defaults(settings=[])
    text: Any = {"metavar": "KEY=VALUE", "help": "change settings, such as train.enabled=false"}
    parser.add_argument("--set", dest="settings", type=setting, action="extend", nargs="+", **text)


def as_options(settings: Settings) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def flatten(tree: Settings, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def binding(config: "DataclassInstance") -> dict[str, Any]:
    """By dotted key, the settings that are neither adjustable nor unset."""
    tree = {
        field.name: binding(value) if is_dataclass(value := getattr(config, field.name)) else value  # type: ignore[arg-type]
        for field in fields(config)
        if "adjustable" not in get_args(field.type)
    }
    return {key: value for key, value in flatten(tree).items() if value not in (None, ())}


def describe(error: ValidationError) -> str:
    first = error.errors()[0]
    key = ".".join(part for part in first["loc"] if isinstance(part, str))
    cause = first["msg"].removeprefix("Value error, ")
    is_secret = key.endswith("key_variable")  # by mistake, this may be the key itself
    is_plain = isinstance(first["input"], str | float | int | list | None)
    value = f", got {first['input']!r}" if is_plain and not is_secret else ""
    return f"{key}: {cause[0].lower()}{cause[1:]}{value}"


def as_whole(name: str, value: T, minimum: int = 1) -> T:
    """None means unset. A NumPy integer, as a sweep gives it, becomes one that JSON can store."""
    number = int(value) if isinstance(value, np.integer) else value
    if number is not None and (type(number) is not int or number < minimum):
        raise InputError(f"{name}: expected a whole number from {minimum} up, got {value!r}")
    return cast(T, number)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    def words(key: str) -> list[str]:
        return re.split(r"[_.]", key.partition(".")[2])

    def is_meant(key: str) -> bool:
        """As `rank` means train.lora_rank, and `lr` train.learning_rate."""
        initials = "".join(word[:1] for word in words(key))
        return last in (key.rpartition(".")[2], *words(key), len(initials) > 1 and initials)

    known, last = list(known), name.rpartition(".")[2]
    meant = [key for key in known if is_meant(key)] if kind == "setting" else []
    if meant and not difflib.get_close_matches(name, known, cutoff=0.85):
        return InputError(f"unknown {kind} {name}; the nearest is {' or '.join(meant[:4])}")
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5 * (kind == "setting"))
    advice = f"the nearest is {nearest[0]}" if nearest else "`arckit settings` lists them"
    return InputError(f"unknown {kind} {name}; {advice}")
