"""Builds a worker's solver. The imports are late so that the supervisor never loads torch."""

from arckit.answers.solver import Pulse, Solver
from arckit.run.messages import Setup


def make_solver(setup: Setup, pulse: Pulse) -> Solver:
    from arckit.llm.model import Model
    from arckit.llm.solver import LanguageModelSolver

    model = Model.load(setup.model)
    return LanguageModelSolver(model, setup.config, setup.seed, setup.checkpoints, pulse)
