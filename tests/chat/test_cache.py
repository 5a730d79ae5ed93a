"""Nothing is paid for twice, and no run passes its cap of tokens."""

from pathlib import Path
from threading import Barrier

import pytest
from chatting import KEY, TASKS, echo
from helpers import write

from arckit import RunError
from arckit.chat import Request
from arckit.chat.cache import Chat
from arckit.config import PromptingConfig


def test_requests_overlap_are_counted_and_are_never_paid_twice(server, solve):
    all_asked = Barrier(len(TASKS), timeout=60)

    def echo_when_all_have_asked(body):
        all_asked.wait()
        return echo(body)

    server.otherwise = echo_when_all_have_asked
    first = solve()
    assert (first.score, first.report["tokens"], first.report["model_calls"]) == (1, 440, 4)
    second = solve(out="again")
    assert (second.score, second.report["tokens"], len(server.asked)) == (1, 0, 4)
    assert server.asked[0]["key"] == f"Bearer {KEY}"


def test_the_cap_is_never_passed_and_holds_over_restarts(server, solve):
    with pytest.raises(RunError, match=r"raise prompting\.token_cap"):
        solve(token_cap=50)
    assert not server.asked

    options = {"prompt": "few_shot", "max_reply_tokens": 10, "out": "capped"}
    spent = [solve(token_cap=cap, **options).report["tokens"] for cap in (800, 800, 0)]
    assert 0 < spent[0] == spent[1] < spent[2] == 440
    assert len(server.asked) == 4


@pytest.mark.parametrize(
    ("entry", "asked"),
    [
        ({"text": "", "reply_tokens": 3}, 2),
        ({"text": "4"}, 2),
        ({"text": "4", "reply_tokens": 3}, 1),
    ],
)
def test_a_failure_in_an_unchecked_entry_is_asked_again(server, solver, entry, asked):
    solver().solve(TASKS[0])
    [path] = Path("cache/replies").glob("*.json")
    write(path, {"format_version": 1, **entry})
    solver().solve(TASKS[0])
    assert len(server.asked) == asked


@pytest.mark.parametrize(
    ("sample", "key"),
    [
        (0, "b485e2dcb212468fd5a3cf551b5cc6ab539f05df94c4da4b51ffd9178d81d905"),
        (3, "4d0c9cb5c16786818657c9ac41954ff085803ff4e3b0b2e2c700eb0f52b26960"),
    ],
)
def test_an_endpoints_stored_replies_keep_their_keys(sample, key):
    write(f"cache/replies/{key}.json", {"format_version": 1, "text": "7", "reply_tokens": 1})
    # Under this cap, nothing can be sent.
    config = PromptingConfig(endpoint="http://127.0.0.1:8000/v1", token_cap=1)
    request = Request([{"role": "user", "content": "Hello"}], sample=sample)
    assert Chat("m", config, Path()).ask(request).text == "7"
