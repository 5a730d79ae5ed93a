import shutil

import pytest
from helpers import ROOT

from arckit.cli import main


@pytest.fixture
def clone(in_scratch_folder):
    shutil.copytree(ROOT / "notebooks", "notebooks")
    for name in ("kernel-metadata.json", "kernel-parameters.json"):
        shutil.copy(ROOT / name, name)


@pytest.fixture
def built(clone):
    assert main(["kaggle", "build", "--owner", "someone"]) == 0
