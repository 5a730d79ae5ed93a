"""Several commands share the option `--set`."""

import argparse
import ast
import json
from contextlib import suppress
from typing import Any

from arckit.support.settings import OWN


def add_set_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="settings",
        type=_setting,
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="change settings, such as train.enabled=false",
    )


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text}")
    key = key.strip()
    value = value.strip()
    return key, _own_value(value) if key.startswith(OWN) else value


def _own_value(text: str) -> Any:
    """An own setting has no type to go by, so it is read as JSON, as Python, or else as text."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return json.loads(json.dumps(parse(text)))
    return text
