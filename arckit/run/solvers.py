"""Builds a worker's solver. The imports are late so that the supervisor never loads torch."""

import sys

from arckit.answers.solver import Pulse, Solver
from arckit.run.messages import Setup


def make_solver(setup: Setup, pulse: Pulse) -> Solver:
    # We never use torchao, and the old one in Kaggle's image makes peft before 0.22 raise.
    sys.modules["torchao"] = None  # type: ignore[assignment]
    from arckit.llm.model import Model
    from arckit.llm.solver import LanguageModelSolver

    model = Model.load(setup.model, setup.config.model, setup.config.train)
    return LanguageModelSolver(model, setup.config, setup.seed, setup.checkpoints, pulse)
