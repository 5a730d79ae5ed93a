import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import write
from mounts import make_wheel

from arckit import InputError
from arckit.kaggle.wheels import install_wheelhouse
from arckit.support.libraries import is_library


def test_one_bad_wheel_does_not_keep_out_the_others(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    bad = make_wheel("out", "old", tag="cp38-cp38-manylinux2014_x86_64")
    good = make_wheel("out", "needed_for_nf4")
    wheel_list = write("out/w.json", {"format_version": 1, "wheels": [bad.name, good.name]})
    with pytest.raises(InputError, match="not for Python"):
        install_wheelhouse(Path(wheel_list))
    assert is_library(find_spec("needed_for_nf4").origin)
