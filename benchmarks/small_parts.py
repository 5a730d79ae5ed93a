"""Time the parts that need no model: loading tasks, finding objects and checking programs."""

import json
import tracemalloc
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from arckit import Task, TaskSet, load_tasks
from arckit.config import ProgramsConfig
from arckit.programs.prompts import find_program
from arckit.programs.sandbox import Session
from arckit.prompting import ABSTRACTIONS, find_objects
from arckit.support.files import PathLike, write_json
from arckit.support.table import Table
from arckit.tasks.task import COLORS, COMPETITION_SIDE, Grid
from benchmarks.measuring import MIB, seconds

_PLAIN_PROGRAM = "import numpy as np\ndef transform(grid):\n    return np.rot90(grid).tolist()"


def time_loading(tasks: Sequence[Task], copies: Sequence[int] = (1, 10)) -> Table:
    """Load folders with a file for each task, which hold so many copies of the tasks."""
    table = Table()
    for count in copies:
        with TemporaryDirectory() as folder:
            for number, task in enumerate(list(tasks) * count):
                write_json(Path(folder, f"{number}.json"), task.to_json())
            fastest = min(seconds(load_tasks, folder) for _ in range(3))
            tracemalloc.start()
            loaded = load_tasks(folder)
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        table.append({"Tasks": len(loaded), "Seconds": fastest, "Peak MiB": peak / MIB})
    return table


def time_objects(tasks: Sequence[Task], most: int = 50) -> Table:
    """Return median milliseconds on the tasks' full-size grids, and on noise, the hardest case."""
    shape = (COMPETITION_SIDE, COMPETITION_SIDE)
    real = [grid for task in tasks for grid in task.visible_grids if grid.shape == shape]
    noise = np.random.default_rng(0).integers(COLORS, size=(most, *shape), dtype=np.int8)
    samples = {"tasks' grids": real[:most], "noise": list(noise)}
    return Table(_objects_row(name, grids) for name, grids in samples.items() if grids)


def _objects_row(name: str, grids: Sequence[Grid]) -> dict[str, object]:
    row: dict[str, object] = {"Grids": f"{name}, {len(grids)}"}
    for abstraction in ABSTRACTIONS:
        row[abstraction] = 1000 * median(seconds(find_objects, grid, abstraction) for grid in grids)
    return row


def time_programs(tasks: Sequence[Task], replies: PathLike | None = None) -> Table:
    """Check programs, each in a new sandbox. The file `replies` has real ones, a line a task."""
    if replies:
        checks = _read_programs(Path(replies), TaskSet(tasks))
    else:
        checks = [(task, _PLAIN_PROGRAM) for task in tasks[:20]]
    times = [seconds(_check, task, code) for task, code in checks]
    return Table([{"programs": len(checks), "median seconds": median(times)}])


def _read_programs(path: Path, tasks: TaskSet) -> list[tuple[Task, str]]:
    programs = []
    for line in path.read_text().splitlines():
        entry = json.loads(line)
        for reply in entry["replies"]:
            programs.append((tasks[entry["task"]], find_program(reply["reply"]) or ""))
    return programs


def _check(task: Task, code: str) -> None:
    with Session(ProgramsConfig()) as session:
        session.run(code, [pair.input for pair in task.train + task.test])
