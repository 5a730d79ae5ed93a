"""arckit is a library for the ARC Prize. `docs/python.md` lists its public names.

Start reading at `augmentations.py`, `format.py`, `search/dfs.py` and `ranking.py`. The method that
joins them is in `llm/solver.py`.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from arckit.augmentations import Symmetry, View, augment
from arckit.candidates import Candidate, Program, Result
from arckit.format import Format
from arckit.ranking import rank
from arckit.support.errors import InputError, RunError
from arckit.tasks.task import Pair, Task, TaskSet

# These are imported when they are first used.
_LAZY = {
    "load_tasks": "arckit.tasks.load:load_tasks",
    "Submission": "arckit.submission:Submission",
    "score_submission": "arckit.submission:score_submission",
    "Model": "arckit.llm.model:Model",
    "load_model": "arckit.llm.model:load_model",
    "Constraint": "arckit.constraint:Constraint",
    "LanguageModelSolver": "arckit.llm.solver:LanguageModelSolver",
    "Budget": "arckit.solver:Budget",
    "Setup": "arckit.solver:Setup",
    "Solver": "arckit.solver:Solver",
    "Run": "arckit.run.report:Run",
    "solve": "arckit.run.solve:solve",
    "Arc1D": "arckit.generators.arc1d:Arc1D",
    "Arc2D": "arckit.generators.arc2d:Arc2D",
    "Oriented": "arckit.generators.oriented:Oriented",
    "check_parameters": "arckit.support.parameters:check_parameters",
    "kaggle": "arckit.kaggle",
    "lab": "arckit.lab",
    "plots": "arckit.plots",
    "prompting": "arckit.prompting",
}

if TYPE_CHECKING:
    from arckit import kaggle as kaggle
    from arckit import lab as lab
    from arckit import plots as plots
    from arckit import prompting
    from arckit.constraint import Constraint
    from arckit.generators.arc1d import Arc1D
    from arckit.generators.arc2d import Arc2D
    from arckit.generators.oriented import Oriented
    from arckit.llm.model import Model, load_model
    from arckit.llm.solver import LanguageModelSolver
    from arckit.run.report import Run
    from arckit.run.solve import solve
    from arckit.solver import Budget, Setup, Solver
    from arckit.submission import Submission, score_submission
    from arckit.support.parameters import check_parameters
    from arckit.tasks.load import load_tasks
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'arckit' has no attribute {name!r}")
        return resolve_name(_LAZY[name])

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__version__ = "0.3.0"
__all__ = [
    "Arc1D",
    "Arc2D",
    "Budget",
    "Candidate",
    "Constraint",
    "Format",
    "InputError",
    "LanguageModelSolver",
    "Model",
    "Oriented",
    "Pair",
    "Program",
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
    "check_parameters",
    "load_model",
    "load_tasks",
    "prompting",
    "rank",
    "score_submission",
    "solve",
]
