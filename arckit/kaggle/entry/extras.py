"""The packages that only arckit's extra `[kaggle]` installs."""

from importlib import import_module
from typing import Any

from arckit.support.errors import InputError


def import_extra(module: str) -> Any:
    """Import the module, or tell the user how to install it."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(f"this needs {package}, which arckit's extra [kaggle] installs") from None
