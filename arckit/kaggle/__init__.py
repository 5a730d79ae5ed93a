"""This package runs on Kaggle. Its subpackage `entry` builds and pushes the kernels."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arckit.kaggle.kernel import Kernel
    from arckit.kaggle.wheelhouse import build_wheelhouse
else:
    # A kernel carries only the one that it uses.
    _MODULES = {"Kernel": "kernel", "build_wheelhouse": "wheelhouse"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = ["Kernel", "build_wheelhouse"]
