"""An object of the user's goes to a worker as it is in memory, and is hashed in the same way."""

import dis
import hashlib
import io
import marshal
import pickle
import random
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import cloudpickle
import numpy as np

from arckit.support.imports import outdated_modules, own_modules
from arckit.support.libraries import is_library

_INCIDENTAL = re.compile(r"__(dict|doc|weakref|slotnames|annotations|firstlineno)__|_abc_impl")
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
# Their states differ in every process. `from random import shuffle` gives a method of the first.
_GLOBAL_GENERATORS = [vars(random)["_inst"], vars(np.random.mtrand)["_rand"]]


class Packed(NamedTuple):
    data: bytes
    digest: str
    files: set[str]  # that its code comes from
    modules: set[str]  # of the user's, that it refers to
    is_whole: bool  # the object itself refers to all of them, as they are in memory


def pack(thing: object) -> Packed:
    """Pickle an object with the globals and attributes that its code uses.

    A module whose file has been edited is left for the worker to import, in its new form.
    """
    with suppress(TypeError, pickle.PicklingError):
        packed = _pack(thing, set(own_modules()))
        outdated = outdated_modules(packed.modules)
        return _pack(thing, packed.modules - outdated) if outdated else packed
    # A module holds something like an open file, so the worker must import it itself.
    return _pack(thing, set())


def unpack(data: bytes) -> Any:
    thing, definitions, imported = pickle.loads(data)
    sys.modules.update(imported)
    for definition in definitions:  # multiprocessing will look for them in their modules
        with suppress(ImportError):
            setattr(import_module(definition.__module__), definition.__name__, definition)
    return thing


def _pack(thing: object, by_value: set[str]) -> Packed:
    hasher = _Hasher(by_value)
    hashed: set[str] = set()
    with _by_value(by_value):
        hasher.dump(thing)
        while hasher.imported.keys() - hashed:  # their functions may import further modules
            hashed |= hasher.imported.keys()
            hasher.dump(dict(hasher.imported))
    definitions = [
        definition
        for definition in hasher.definitions
        if definition.__module__ in by_value and definition.__qualname__.isidentifier()
    ]
    pickler = _Pickler(by_value)
    with _by_value(by_value):
        pickler.dump((thing, definitions, hasher.imported))
    digest = hashlib.sha256(hasher.output.getvalue()).hexdigest()
    modules = hasher.modules & own_modules().keys()
    is_whole = modules <= by_value and not hasher.imported
    return Packed(pickler.output.getvalue(), digest, hasher.files, modules, is_whole)


@contextmanager
def _by_value(names: set[str]) -> Iterator[None]:
    new = names - cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in new if sys.modules[name].__name__ == name]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _lasting_order(item: Any) -> str:
    """A function's `repr` has its address, which differs in every process."""
    if isinstance(item, FunctionType):
        return f"{item.__qualname__} {item.__code__.co_firstlineno}"
    return repr(item)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, by_value: set[str]) -> None:
        self.output = io.BytesIO()
        self.by_value = {"__main__", *by_value}
        super().__init__(self.output)

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):  # cloudpickle would drop its file's name
            return marshal.loads, (marshal.dumps(thing),)
        if type(thing) in _LOCKS:
            return _LOCKS[type(thing)], ()
        if hasattr(type(thing), "cache_info") and thing.__module__ in self.by_value:
            return cache, (thing.__wrapped__,)
        return super().reducer_override(thing)


class _Hasher(_Pickler):
    """This leaves out what differs when the same cells run again, such as their temporary files."""

    def __init__(self, by_value: set[str]) -> None:
        super().__init__(by_value)
        self.files: set[str] = set()
        self.imported: dict[str, ModuleType] = {}
        self.modules: set[str] = set()
        self.definitions: dict[FunctionType | type, None] = {}

    def persistent_id(self, thing: Any) -> Any:
        if type(thing) is str:  # pickle would tell equal strings apart by their identity
            return thing.encode(errors="surrogatepass")
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=_lasting_order)
        if isinstance(thing, TypeVar) or any(thing is each for each in _GLOBAL_GENERATORS):
            return [type(thing).__name__]
        if isinstance(thing, ModuleType | FunctionType | type):
            self.modules.add(getattr(thing, "__module__", thing.__name__))
        torch = sys.modules.get("torch")
        if torch and isinstance(thing, torch.Tensor):  # its pickle has its address
            return thing.detach().cpu().double().numpy()
        if isinstance(thing, CodeType):
            if not is_library(thing.co_filename):
                self.files.add(thing.co_filename)
            self.imported |= self._imports_of(thing)
            return thing.co_code, thing.co_consts, thing.co_names
        if isinstance(thing, type) and self._is_own(thing):
            return self._describe_class(thing)
        if isinstance(thing, FunctionType):
            self.definitions[thing] = None
        return None

    def _imports_of(self, code: CodeType) -> dict[str, ModuleType]:
        """Return the user's modules that a function imports in its body, if they are loaded."""
        names = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
        loaded = {name: sys.modules[name] for name in names if name in self.by_value - {"__main__"}}
        # A package would be incomplete without its other modules, so the worker imports it.
        return {name: module for name, module in loaded.items() if not module.__package__}

    def _is_own(self, kind: type) -> bool:
        return kind.__module__ in self.by_value or "<locals>" in kind.__qualname__

    def _describe_class(self, kind: type) -> list[object]:
        """cloudpickle would give the class a random id."""
        if kind in self.definitions:
            return [kind.__qualname__]
        self.definitions[kind] = None
        members = {name: x for name, x in vars(kind).items() if not _INCIDENTAL.match(name)}
        return [kind.__qualname__, kind.__bases__, members]
