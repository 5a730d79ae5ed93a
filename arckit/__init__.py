"""A kit for the ARC Prize. `docs/python.md` lists the public names; the rest is internal."""

from arckit import prompting
from arckit.errors import InputError, RunError
from arckit.run.report import Run
from arckit.run.solving import solve
from arckit.tasks.arc1d import Arc1D
from arckit.tasks.arc2d import Arc2D
from arckit.tasks.oriented import Oriented
from arckit.tasks.reading import load_tasks
from arckit.tasks.task import Pair, Task, TaskSet

__all__ = [
    "Arc1D",
    "Arc2D",
    "InputError",
    "Oriented",
    "Pair",
    "Run",
    "RunError",
    "Task",
    "TaskSet",
    "load_tasks",
    "prompting",
    "solve",
]
