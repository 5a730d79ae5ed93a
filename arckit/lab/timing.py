"""The measurements of `notebooks/benchmark` that need no model."""

import tracemalloc
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np

from arckit.prompting.objects import ABSTRACTIONS, find_objects
from arckit.support.files import write_json
from arckit.support.table import Table
from arckit.tasks.load import load_tasks
from arckit.tasks.task import COLORS, COMPETITION_SIDE, Task


def time_loading(tasks: Sequence[Task], times: Sequence[int] = (1, 10)) -> Table:
    """A folder with a file for each task, and folders with several copies of each."""
    table = Table()
    for copies in times:
        with TemporaryDirectory() as folder:
            for number, task in enumerate([*tasks] * copies):
                write_json(Path(folder, f"{number}.json"), task.to_json())
            seconds = min(repeat(partial(load_tasks, folder), number=1, repeat=3))
            tracemalloc.start()
            count, (_, peak) = len(load_tasks(folder)), tracemalloc.get_traced_memory()
            tracemalloc.stop()
        table.append({"Tasks": count, "Seconds": seconds, "Peak MiB": peak / 2**20})
    return table


def time_objects(tasks: Sequence[Task], most: int = 50) -> Table:
    """Median milliseconds, on the full-size grids of `tasks` and on noise, the hardest case."""
    shape = (COMPETITION_SIDE, COMPETITION_SIDE)
    sets = {
        "tasks' grids": [g for task in tasks for g in task.visible_grids if g.shape == shape][
            :most
        ],
        "noise": list(
            np.random.default_rng(0).integers(COLORS, size=(most, *shape), dtype=np.int8)
        ),
    }
    return Table(
        {"Grids": f"{name}, {len(grids)}"}
        | {
            kind: 1000
            * median(repeat(partial(find_objects, g, kind), number=1, repeat=1)[0] for g in grids)
            for kind in ABSTRACTIONS
        }
        for name, grids in sets.items()
        if grids
    )
