"""An entry with all kinds of own code gives the same answers here as in a rehearsal."""

from pathlib import Path

import pytest
from entries import build, put
from helpers import read, small_tasks, write

from arckit import lab
from arckit.cli import main

TASKS = small_tasks(4)
MINE = """\
import json, subprocess
from pathlib import Path
import numpy as np
import arckit

HERE = Path(__file__).parent

def weights(pair, boost=0):
    return 1 + boost * (pair.output > 0)

def only(task, test):
    return arckit.Constraint(shapes=[task.test[test].input.shape])

def program(task):
    shifts = subprocess.check_output([HERE / "bin/shifts", HERE / "data/shifts.json"])
    return [[np.roll(p.input, n, axis=1) for n in json.loads(shifts)] for p in task.test]
"""
LANGUAGE_MODEL = {"train.weights": "mine.py:weights", "search.constraint": "mine.py:only"}
LANGUAGE_MODEL |= {"train.sequences": 32, "train.known_loss": 0, "run.max_effort": 1}
LANGUAGE_MODEL |= {"search.views": 2, "score.views": 2}
STAGES = [
    {"settings": {"solver": "mine.py:program"}, "background": True},
    {"preset": "starter", "settings": LANGUAGE_MODEL, "workers": 1},
]


def attempts(folder):
    return lab.open_run(folder, TASKS).submission.to_json()


@pytest.mark.slow
def test_the_answers_are_the_same(built):
    put({"mine.py": MINE, "bin/shifts": '#!/bin/sh\ncat "$1"\n', "data/shifts.json": "[1, 3]"})
    Path("bin/shifts").chmod(0o755)
    write("stages.json", STAGES)
    write("tasks.json", TASKS.to_json())
    options = ["--stages", "stages.json", "--set", "my.boost=4"]
    assert main(["solve", "tasks.json", *options, "--time-limit", "20m", "--out", "here"]) == 0

    build(*options, "--include", "bin", "data/shifts.json")
    assert main(["kaggle", "rehearse", "tasks.json", "--time-limit", "20m"]) == 0
    rehearsed = Path("build/rehearsal/rerun/run")
    assert read("build/rehearsal/rerun/submission.json") == read("here/submission.json")
    for stage in ("stages/1", "stages/2"):
        assert attempts(rehearsed / stage) == attempts(Path("here", stage))
    there, here = (lab.open_run(Path(x, "stages/2"), TASKS) for x in (rehearsed, "here"))
    assert there.report["config"]["my"] == {"boost": 4} and not there.report["incidents"]
    assert all(there.results[name].losses == here.results[name].losses != [] for name in TASKS.ids)
