import math

import pytest

from arckit.hrm.training import Training


class StepCounter:
    """This counts the steps of every training, and raises in place of the step `fails_at`."""

    count = 0
    fails_at = math.inf
    error = KeyboardInterrupt


@pytest.fixture
def steps(monkeypatch):
    counter = StepCounter()
    take_step = Training._step

    def counted_step(*arguments):
        counter.count += 1
        if counter.count == counter.fails_at:
            raise counter.error
        take_step(*arguments)

    monkeypatch.setattr(Training, "_step", counted_step)
    return counter
