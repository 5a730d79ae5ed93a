from contextlib import ExitStack, closing

import pytest
from chatting import KEY, TASKS, echo, scripted

import arckit
from arckit.presets import configure
from arckit.prompting.solver import PromptingSolver


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with scripted(echo) as script:
        yield script


@pytest.fixture
def solver(server):
    """Make a solver that asks the server once for each task. Its options are `prompting.*`."""
    with ExitStack() as solvers:

        def make(model="m", **options):
            settings = server.settings(**{"encodings": ["digits"]} | options)
            setup = arckit.Setup(model, configure("prompting", settings))
            return solvers.enter_context(closing(PromptingSolver(setup)))

        yield make


@pytest.fixture
def solve(server):
    """Make a whole run in the same way."""

    def run(out="run", model="m", time_limit=None, workers=0, **options):
        settings = server.settings(encodings=["digits"], **options)
        job = {"model": model, "preset": "prompting", "settings": settings}
        return arckit.solve(TASKS, **job, out=out, time_limit=time_limit, workers=workers)

    return run
