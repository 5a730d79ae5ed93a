import shutil
from pathlib import Path

import pytest
from helpers import ROOT, small_tasks

from arckit import InputError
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
