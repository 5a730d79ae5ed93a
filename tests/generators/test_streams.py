"""The leakage check and the starter's recipe rely on drawing the very same tasks again."""

import pytest

from arckit import Arc1D, Arc2D, Oriented
from arckit.support.seeds import stable_hash

DIGESTS = {Arc1D: "ce48625d02087fcd", Arc2D: "09b967086fdc8f3f", Oriented: "d57e8af3a9b12795"}


@pytest.mark.parametrize("generator", DIGESTS)
def test_the_draws_of_every_family_stay_the_same(generator):
    tasks = generator().tasks(10 * len(generator.families), split="training")
    assert stable_hash(tasks.to_json())[:16] == DIGESTS[generator]


@pytest.mark.parametrize("generator", DIGESTS)
def test_seeds_and_splits_are_separate_streams(generator):
    task = generator().task(3, seed=0, split="training")
    assert task == generator().task(3, seed=0, split="training")
    assert task != generator().task(3, seed=1, split="training")
    assert task != generator().task(3, seed=0, split="validation")
