"""Whatever a release has offered stays. Running this file adds what is new to the list."""

import argparse
import inspect
import re
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import jupytext

import arckit
from arckit.cli.parser import make_parser
from arckit.config import Config
from arckit.llm.pretraining.recipes import RECIPES, Recipe
from arckit.presets import PRESETS
from arckit.support.settings import flatten

RELEASED = Path(__file__).with_name("interface.txt")
PUBLIC = {
    "arckit": arckit.__all__,
    "arckit.prompting": arckit.prompting.__all__,
    "arckit.kaggle": ["Kernel", "build_wheelhouse", "input_path"],
    "arckit.plots": ["task", "answers", "losses", "views", "positions"],
    "arckit.lab": import_module("arckit.lab").__all__,
    "arckit.llm.pretraining": ["pretrain"],
    "arckit.hrm.curriculum": ["pretrain", "finetune"],
    "arckit.hrm.experiment": ["run_experiment"],
}
INTERNAL = {
    "Constraint.under",
    "Model.add_adapter",
    "Model.can_train_on",
    "Model.demonstration_loss",
    "Model.describe",
    "Model.trainable",
    "Model.new_decoder",
    "View.answer",
    "Task.question",
}


def calls(full, thing):
    """A line for the name, and one for each parameter: in place if it may be given so."""
    yield full
    with suppress(TypeError, ValueError):  # it has no signature
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            position = "*" if parameter.kind == parameter.KEYWORD_ONLY else place
            yield f"{full} {position} {parameter.name}"


def members(full, kind):
    """A class's methods, properties and fields, those from our own base classes too."""
    for base in kind.__mro__:
        if base.__module__.startswith("arckit"):
            for name in {*vars(base), *inspect.get_annotations(base)}:
                if not name.startswith("_") and f"{kind.__name__}.{name}" not in INTERNAL:
                    yield from calls(f"{full}.{name}", getattr(kind, name, None))


def commands(parser):
    for action in parser._actions:
        yield from (
            f"{parser.prog} {flag}" for flag in action.option_strings if action.dest != "help"
        )
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)


def offered():
    for module, names in PUBLIC.items():
        for name in names:
            yield from calls(
                full := f"{module}.{name}", thing := getattr(import_module(module), name)
            )
            if isinstance(thing, type):
                yield from members(full, thing)
    yield from commands(make_parser())
    for path in (Path(__file__).parents[2] / "notebooks").glob("*.py"):
        [cell] = [
            c for c in jupytext.read(path).cells if "parameters" in c.metadata.get("tags", [])
        ]
        yield from (
            f"notebook {path.stem} {x}" for x in re.findall(r"(?m)^(\w+) ?[:=]", cell.source)
        )
    for kind, names, defaults in (("preset", PRESETS, Config()), ("recipe", RECIPES, Recipe())):
        yield from (f"{kind} {name}" for name in [*names, *flatten(asdict(defaults))])


def test_nothing_that_was_released_is_gone():
    assert set(RELEASED.read_text().splitlines()) - set(offered()) == set()


if __name__ == "__main__":
    RELEASED.write_text("\n".join(sorted({*RELEASED.read_text().splitlines(), *offered()})) + "\n")
