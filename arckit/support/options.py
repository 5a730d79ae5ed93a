"""Several commands share the option `--set`."""

import argparse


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


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text}")
    return key.strip(), value.strip()
