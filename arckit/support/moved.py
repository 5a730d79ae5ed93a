"""Keeps the module paths of earlier releases importable. `moved.json` has today's for each."""

import json
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_TABLE = json.loads(Path(__file__).with_suffix(".json").read_bytes())
_MOVED = {f"arckit.{old}": f"arckit.{new}" for old, new in _TABLE.items()}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(getattr, import_module(_MOVED[module.__name__]))
