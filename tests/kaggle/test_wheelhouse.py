from pathlib import Path

import pytest
from helpers import ROOT, read, write
from mounts import make_index, make_wheel

from arckit import InputError
from arckit.kaggle import build_wheelhouse
from arckit.kaggle.wheelhouse import REQUIREMENTS, UNSLOTH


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


def test_a_wheelhouse_replaces_only_its_own_files(index):
    mine = make_wheel("out", "wanted", "patched = True")
    make_wheel("index", "wanted")
    before = mine.read_bytes()
    with pytest.raises(InputError, match=f"{mine}: is not arckit's"):
        built(["wanted"], unsloth=False)
    assert mine.read_bytes() == before

    mine.unlink()
    assert set(built(["wanted"], unsloth=False)) == {"wanted"}
    assert built(unsloth=False) == {}
    write("out/wheelhouse.json", {"format_version": 1, "wheels": ["mine.whl"]})
    with pytest.raises(InputError, match=r"wheelhouse\.json: was edited"):
        built(unsloth=False)


def test_the_pins_are_the_tested_versions():
    files = ("requirements.txt", "pyproject.toml", "tests/unsloth/requirements.txt")
    tested = "".join((ROOT / name).read_text() for name in files)
    assert [pin for pin in (*REQUIREMENTS, *UNSLOTH) if pin not in tested] == []
