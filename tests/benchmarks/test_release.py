import shutil
from pathlib import Path

import pytest
from helpers import ROOT, small_tasks

from arckit import InputError
from benchmarks import pretraining
from benchmarks.release import compare_with_release

SLOWER = """
import time

from arckit.llm.model import Model as _Model

_score = _Model.score
_Model.score = lambda *given, **named: time.sleep(3) or _score(*given, **named)
"""


@pytest.mark.slow
def test_a_release_that_scores_more_slowly_shows_in_the_ratio():
    shutil.copytree(ROOT / "arckit", "release/arckit")
    with Path("release/arckit/__init__.py").open("a") as source:
        source.write(SLOWER)
    table = compare_with_release("release", small_tasks(1), {"train.sequences": 8}, repeats=1)
    rows = {row["work"]: row for row in table}
    assert rows["library, scoring"]["ratio"] < 0.5
    assert rows["solve, training"]["ratio"] > 0
    assert all(row["same answers"] for row in table)


def test_a_folder_that_is_no_checkout_is_refused():
    with pytest.raises(InputError, match="not a checkout of arckit"):
        compare_with_release(".", small_tasks(1))


def test_pretraining_is_timed_until_it_reaches_the_releases_loss(monkeypatch):
    def pretrain(copy, recipe, sequences, settings):
        """Each start takes 7 seconds, and the starter's recipe learns 2.5 times as much."""
        learnt = sequences * (2.5 if recipe == "starter-small" else 1)
        return pretraining.Outcome(7 + (sequences - 1) * (1 if copy == ROOT else 2), 1 / learnt)

    monkeypatch.setattr(pretraining, "_pretrain", pretrain)
    table = pretraining.compare_pretraining("release", 1200)
    assert [row["sequences"] for row in table] == [1200, 1200, 300, 400, 600]
    assert [row["ratio"] for row in table] == pytest.approx([1, 1 / 2, 1 / 8, 1 / 6, 1 / 4], 0.01)


@pytest.mark.slow
def test_the_same_recipe_gives_the_same_loss_in_both_copies(monkeypatch):
    monkeypatch.setattr(pretraining, "_SHARES", [1])
    shutil.copytree(ROOT / "arckit", "release/arckit")
    tiny = {"shape.width": 12, "shape.heads": 1, "shape.layers": 1, "validation.tasks": 2}
    theirs, same, starters = pretraining.compare_pretraining("release", 32, tiny)
    assert theirs["loss"] == pytest.approx(same["loss"]) != starters["loss"]
