import pytest

from arckit.cli import main


@pytest.fixture
def clone(in_scratch_folder):
    assert main(["init", "."]) == 0


@pytest.fixture
def built(clone):
    assert main(["kaggle", "build", "--owner", "someone"]) == 0
