import json
import time
from pathlib import Path

import numpy as np
import psutil
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from arckit import Arc1D, Pair, Task

ROOT = Path(__file__).parents[1]
QUICK = {"train.sequences": 2, "search.views": 2, "score.views": 2}

grids = arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 9))
pairs = st.lists(st.builds(Pair, grids, grids), min_size=1, max_size=4).map(tuple)
tasks = st.builds(Task, st.just("task"), pairs, pairs)


def grid(*rows):
    return np.array(rows, np.int8)


def small_tasks(count, tests=1):
    families = ("move_1p", "fill", "recolor_oe", "hollow", "flip")
    return Arc1D(families, max_width=12, tests=tests).tasks(count, split="tests")


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(data))
    return str(path)


def read(path):
    return json.loads(Path(path).read_text())


def fault_environment(folder, **plan):
    plan = json.dumps({"folder": str(Path(folder).resolve()), **plan})
    return {"PYTHONPATH": str(ROOT / "tests/faulty"), "ARCKIT_FAULTS": plan}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
