"""Tasks that mirror their grids, and solvers in `mine.py` that may or may not know it."""

from pathlib import Path

import numpy as np

import arckit
from arckit import Pair, Task, TaskSet

RIGHT = "[[p.input[:, ::-1]] for p in task.test]"


def mirror_tasks(count, side=4, seed=0):
    grids = np.random.default_rng(seed).integers(10, size=(count, 4, side, side))
    pairs = [[Pair(grid, grid[:, ::-1]) for grid in task] for task in grids]
    return TaskSet(Task(f"t{n}", own[:3], own[3:]) for n, own in enumerate(pairs))


TASKS = mirror_tasks(4)


def right_if(condition):
    return f"[[p.input[:, ::-1] if {condition} else p.input] for p in task.test]"


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def solve_with(code, tasks=TASKS, settings=None, workers=0, **options):
    save("mine.py", code)
    settings = {"solver": "mine.py:solve", **(settings or {})}
    return arckit.solve(tasks, settings=settings, workers=workers, **options)


def told(run):
    return str([run.report["incidents"], run.report["warnings"]])
