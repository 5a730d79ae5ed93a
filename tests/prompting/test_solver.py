import numpy as np
from chatting import TASKS, completion, echo, scripted

from arckit import Setup
from arckit.presets import configure
from arckit.prompting.solver import PromptingSolver


def test_views_and_encodings_vote():
    with scripted(echo) as server:
        server.steps = [completion("99\n99")]
        settings = server.settings(views=3, encodings=["digits", "json"], concurrency=1)
        result = PromptingSolver(Setup("m", configure("prompting", settings))).solve(TASKS[0])
    [[best, stray]] = result.candidates
    assert np.array_equal(best.grid, TASKS[0].test[0].output)
    assert list(best.found) == [1, 2, 3, 4, 5]
    assert list(stray.found) == [0]
