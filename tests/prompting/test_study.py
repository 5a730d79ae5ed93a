import subprocess
import sys

import numpy as np
import pytest
from chatting import TASKS, completion, echo, scripted
from helpers import read, write

from arckit import Arc2D, InputError, lab
from arckit.prompting.study import Study, task_sets


@pytest.fixture
def server():
    with scripted(echo) as script:
        yield script


def test_the_study_counts_what_is_solved(server):
    study = Study("m", "out", server.settings())
    encodings = study.encodings(TASKS[:2], objects=True)
    assert [row["few_shot"] for row in encodings] == ["2 of 2"] * 4
    families = study.families({"subset": TASKS, **task_sets(1)}, objects=False)
    assert [row["Solved"] for row in families] == ["4 of 4", *["0 of 1"] * 11]
    assert study.counts["replies"] == 16 + 4 + 11


def test_it_notices_new_weights_behind_its_endpoint(server):
    write("model/weights", "good")
    study = Study("model", "out", server.settings())
    assert study.solved(TASKS[:1], "digits") == [True]
    server.otherwise = completion("9")
    assert study.solved(TASKS[:1], "digits") == [True]
    write("model/weights", "bad")
    assert study.solved(TASKS[:1], "digits") == [False]


@pytest.mark.parametrize("content", [{"tokens": 5}, {"format_version": 1, "mine": 5}])
def test_it_leaves_alone_a_file_that_it_did_not_write(server, content):
    path = write("out/tokens-spent.json", content)
    with pytest.raises(InputError, match=r"out/tokens-spent\.json: "):
        Study("m", "out", server.settings())
    assert read(path) == content


def test_an_endpoint_needs_no_torch(server):
    program = f"""
import sys, arckit, arckit.lab
from arckit.prompting.study import Study
study = Study("m", "out", {server.settings()!r})
assert study.solved(arckit.Arc2D().tasks(1), "json") == [False]
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_regression_finds_a_planted_effect():
    tasks = Arc2D().tasks(300)
    solved = [np.count_nonzero(task.test[0].input) < 6 for task in tasks]
    strongest = max(lab.solvability(tasks, solved), key=lambda row: abs(row["Coefficient"]))
    assert strongest["Feature"] == "colored cells in the test input"
    assert strongest["Coefficient"] < -3 * strongest["Standard error"]
