"""A chat solver stays sound after a failure, and leaves nothing running when it is closed."""

import threading
import time

import pytest
from chatting import TASKS, echo, error
from helpers import read, wait_for

from arckit import Budget, InputError


def test_failed_requests_are_reported_and_asked_at_the_next_start(server, solve):
    server.steps += [echo, error(500)]
    broken = solve(retries=0, concurrency=1, time_limit="10m")
    assert broken.score == 0.75
    assert "Lost:       task t5: no answer" in str(broken)
    assert solve().score == 1
    assert len(server.asked) == 5


def test_only_the_inquiry_that_raised_is_sent_again(server, solver):
    server.steps += [echo, error(404)]
    asking = solver(encodings=["digits", "json"], concurrency=1)
    with pytest.raises(InputError, match="refuses requests"):
        asking.solve(TASKS[0])
    result = asking.solve(TASKS[0])
    assert result.complete and len(result.candidates[0][0].found) == 2
    assert len(server.asked) == 3
    assert (result.cost.model_calls, result.cost.tokens) == (2, 220)


def test_a_result_that_raised_loses_no_count(solver, monkeypatch):
    asking = solver()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(asking, "vote", lambda *_: 1 / 0)
        asking.solve(TASKS[0])
    assert asking.solve(TASKS[0]).cost.tokens == 110
    assert asking.solve(TASKS[0]).cost.tokens == 0


@pytest.mark.parametrize("waits_for", ["the reply", "a retry"])
def test_closing_cancels_the_requests_and_ends_the_threads(server, solver, waits_for):
    def hang(body):
        threading.Event().wait()

    def prompts_asked():
        return len({str(body["messages"]) for body in server.asked})

    server.otherwise = hang if waits_for == "the reply" else error(500)
    threads_before = set(threading.enumerate())
    asking = solver(concurrency=2, retries=10**6)
    asking.prepare(TASKS)
    assert not asking.solve(TASKS[0], Budget(deadline=0)).complete
    wait_for(lambda: prompts_asked() >= 2)

    began = time.monotonic()
    asking.close()
    assert time.monotonic() - began < 10
    new_threads = set(threading.enumerate()) - threads_before
    assert [thread for thread in new_threads if not thread.daemon] == []  # the server's are daemons
    assert prompts_asked() == 2
    assert read("tokens-spent.json")["tokens"] > 2 * 2048  # both count in full
