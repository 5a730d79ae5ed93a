"""Each notebook says what to do about a parameter that papermill's `-p` has misread."""

from pathlib import Path

import jupytext
import numpy as np
import pytest
from helpers import ROOT, write
from papermill.cli import _resolve_type as as_given_with_p

import arckit
from arckit import Arc1D, InputError
from arckit.support.parameters import check_parameters

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.py"))
# The library reads these both as text and as numbers.
EITHER = {"time_limit", "task_id"}


@pytest.mark.parametrize("script", NOTEBOOKS, ids=lambda script: script.stem)
def test_every_parameter_of_every_notebook_is_checked(script):
    cells = jupytext.read(script).cells
    [parameters] = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    [check] = [cell.source for cell in cells if "check_parameters" in cell.source]
    defaults = {}
    exec(parameters, {}, defaults)
    defaults["arckit"] = arckit
    exec(check, dict(defaults))

    def refusal(name, text):
        try:
            exec(check, defaults | {name: as_given_with_p(text)})
        except InputError as error:
            return str(error)
        return ""

    for name in defaults.keys() - EITHER - {"__annotations__", "arckit"}:
        as_number = refusal(name, "20261229")
        as_list = refusal(name, "[1, 2]")
        assert (as_number or as_list).startswith(f"{name}: ")
        if isinstance(defaults[name], str):
            assert " -r" in as_number
        if isinstance(defaults[name], list | dict):
            assert " -y" in as_list


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("tasks", 0, " -r"),
        ("out", 1.1, " -r"),
        ("model", True, " -r"),
        ("settings", '{"train.enabled": false}', " -y 'settings: {KEY: VALUE}'"),
        ("stages", '[{"preset": "hrm"}]', " -y 'stages: [A, B]'"),
        ("others", "runs/b", " -y"),
        ("others", ["runs/a", 20261229], "in quotes"),
        ("skip_faulty", "false", "True or False"),
        ("limit", "all", "a whole number"),
        ("limit", 100.0, "a whole number"),
    ],
)
def test_the_refusal_names_the_way_out(name, value, advice):
    with pytest.raises(InputError, match=f"^{name}: ") as refusal:
        check_parameters({name: value}, others=list[str])
    assert advice in str(refusal.value)


def test_what_the_library_takes_is_let_through():
    values = {"tasks": Arc1D().tasks(1), "out": Path("7"), "limit": np.int64(2), "workers": None}
    values |= {"stages": write("[old] stages.json", []), "cutoff": 1, "others": ("a", Path("b"))}
    assert check_parameters(values, cutoff=float, others=list[str]) is None
