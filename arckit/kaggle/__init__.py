"""This package runs on Kaggle. Its subpackage `entry` builds and pushes the kernels."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

# A kernel carries only the one that it uses.
_LAZY = {
    "Kernel": "arckit.kaggle.kernel:Kernel",
    "build_wheelhouse": "arckit.kaggle.wheelhouse:build_wheelhouse",
    "input_path": "arckit.kaggle.inputs:input_path",
}

if TYPE_CHECKING:
    from arckit.kaggle.inputs import input_path
    from arckit.kaggle.kernel import Kernel
    from arckit.kaggle.wheelhouse import build_wheelhouse
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return resolve_name(_LAZY[name])


__all__ = ["Kernel", "build_wheelhouse", "input_path"]
