import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import ROOT, read, write
from mounts import make_index, make_wheel

from arckit import InputError
from arckit.kaggle import build_wheelhouse, wheels


@pytest.fixture
def index(monkeypatch):
    for name, value in make_index().items():
        monkeypatch.setenv(name, value)


def built(*arguments, **options):
    names = build_wheelhouse("out", *arguments, **options)
    assert read("out/wheelhouse.json")["wheels"] == names
    assert all(Path("out", name).exists() for name in names)
    return {name.split("-")[0]: name.split("-")[1] for name in names}


def test_requirements_add_to_unsloth_which_comes_without_another_torch(index):
    make_wheel("index", "wanted", requires=["torch"])
    make_wheel("index", "trl", version="0.20")
    found = built(["wanted", "TRL<1"])
    assert set(found) == {"unsloth", "unsloth_zoo", "trl", "datasets", "helper", "wanted"}
    assert found["trl"] == "0.20"


def test_torch_is_never_replaced_but_torchao_is_not_torch(index):
    make_wheel("index", "greedy", requires=["torch==2.14"])
    make_wheel("index", "torch", version="2.14")
    make_wheel("index", "torchao")
    assert set(built(["torchao"], unsloth=False)) == {"torchao"}
    with pytest.raises(InputError, match="replace the image's torch"):
        built(["greedy"], unsloth=False)


def test_one_bad_wheel_does_not_keep_out_the_others(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    bad = make_wheel("out", "old", tag="cp38-cp38-manylinux2014_x86_64")
    names = [bad.name, make_wheel("out", "needed_for_nf4").name]
    with pytest.raises(InputError, match="not for Python"):
        wheels.install_wheelhouse(Path(write("out/w.json", {"format_version": 1, "wheels": names})))
    assert find_spec("needed_for_nf4")


def test_the_pins_are_the_tested_versions():
    files = ("requirements.txt", "pyproject.toml", "tests/unsloth/requirements.txt")
    tested = "".join((ROOT / name).read_text() for name in files)
    assert [pin for pin in (*wheels.REQUIREMENTS, *wheels.UNSLOTH) if pin not in tested] == []
