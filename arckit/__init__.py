"""A library for the ARC Prize. `docs/python.md` lists the public names; the rest is internal."""

from importlib import import_module
from typing import TYPE_CHECKING

from arckit import prompting
from arckit.augmentations import Symmetry, View, augment
from arckit.candidates import Candidate, Result
from arckit.format import Format
from arckit.generators.arc1d import Arc1D
from arckit.generators.arc2d import Arc2D
from arckit.generators.oriented import Oriented
from arckit.ranking import rank
from arckit.run.report import Run
from arckit.run.solve import solve
from arckit.solver import Budget, Setup, Solver
from arckit.submission import Submission, score_submission
from arckit.support.errors import InputError, RunError
from arckit.tasks.load import load_tasks
from arckit.tasks.task import Pair, Task, TaskSet

if TYPE_CHECKING:
    from arckit.llm.model import Model, load_model
else:

    def __getattr__(name: str) -> object:
        if name in ("Model", "load_model"):  # these two load torch
            return getattr(import_module("arckit.llm.model"), name)
        raise AttributeError(f"module 'arckit' has no attribute {name!r}")


__version__ = "0.2.0"

__all__ = [
    "Arc1D",
    "Arc2D",
    "Budget",
    "Candidate",
    "Format",
    "InputError",
    "Model",
    "Oriented",
    "Pair",
    "Result",
    "Run",
    "RunError",
    "Setup",
    "Solver",
    "Submission",
    "Symmetry",
    "Task",
    "TaskSet",
    "View",
    "augment",
    "load_model",
    "load_tasks",
    "prompting",
    "rank",
    "score_submission",
    "solve",
]
