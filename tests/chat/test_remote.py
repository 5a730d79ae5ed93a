"""The remote client meets each way in which a server may fail."""

import time
from pathlib import Path

import numpy as np
import pytest
from chatting import KEY, TASKS, completion, echo, error
from helpers import CASES, read, write

import arckit
from arckit import InputError
from arckit.prompting.solver import PromptingDescription

TASK = TASKS[0]


def slow(body):
    time.sleep(1.5)
    return echo(body)


@pytest.mark.parametrize(
    ("trouble", "counted"),
    [
        ([error(429), error(429)], "replies"),
        ([error(500)], "replies"),
        ([slow], "replies"),
        ([error(400, "This model's maximum context length is 99 tokens")], "shortened"),
        ([error(400, param="max_tokens"), error(400, param="temperature")], "replies"),
        ([completion("40\n33\n\nThe rule is to co", "length")], "cut_off"),
    ],
)
def test_trouble_that_passes(server, solver, trouble, counted):
    server.steps += trouble
    result = solver(timeout_seconds=1).solve(TASK)
    assert np.array_equal(result.candidates[0][0].grid, TASK.test[0].output)
    assert result.cost.counts[counted] == 1
    assert result.complete and not result.problems


@pytest.mark.parametrize(
    ("reply", "counted", "problem", "complete"),
    [
        (completion(""), "empty", "", True),
        (completion(None), "empty", "", True),
        (completion("40\n3", "length"), "unreadable", "", True),
        (error(400, "prompt is too long"), "failed", "over the model's context limit", True),
        (error(429, "slow down"), "failed", "slow down", False),
        (error(504, "took too long"), "failed", "504", False),
        (slow, "failed", "raise prompting.timeout_seconds", False),
        ((200, {"choices": []}), "failed", "not a chat completion", False),
    ],
)
def test_trouble_that_stays(server, solver, reply, counted, problem, complete):
    server.otherwise = reply
    result = solver(retries=0, timeout_seconds=1).solve(TASK)
    assert not result.answered
    assert result.cost.counts[counted] == 1
    assert result.complete == complete
    assert problem in "".join(result.problems)
    assert bool(result.problems) == bool(problem)


def test_a_wrong_key_stops_the_run_loses_nothing_and_is_written_nowhere(server, solve):
    server.steps = [echo]
    server.otherwise = error(401, f"Incorrect API key provided: {KEY}")
    with pytest.raises(InputError, match="the key in OPENAI_API_KEY was refused"):
        solve(concurrency=1, workers=1)  # a worker has a log
    assert read("run/report.json")["tasks_answered"] == 1

    server.steps = [error(500, KEY), completion(KEY)]
    server.otherwise = echo
    assert solve(retries=0, concurrency=1, workers=1).score == 0.5
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("status", [400, 402, 404])
def test_a_refusal_that_no_task_would_escape_ends_the_work(server, solver, status):
    server.otherwise = error(status, "no such model")
    with pytest.raises(InputError, match=r"refuses requests for the model m .*no such model"):
        solver().solve(TASK)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "prompting needs a chat model"),
        ({"prompting.endpoint": f"http://me:{KEY}@127.0.0.1/v1"}, "without a password"),
        ({"prompting.key_variable": KEY}, "key_variable"),
    ],
)
def test_nothing_is_sent_until_a_model_is_named_and_no_secret_is_a_setting(settings, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        arckit.solve(TASKS, preset="prompting", settings=settings)
    assert KEY not in str(refusal.value)


def test_an_error_inside_a_success_keeps_its_reason(server, solver):
    server.otherwise = (200, {"error": {"message": "the pool is busy"}})
    [problem] = solver(retries=1).solve(TASK).problems
    assert "the pool is busy" in problem


def test_a_system_turn_is_folded_in_where_there_is_none(server, solver):
    server.steps = [error(400, "System role not supported")]
    assert solver(prompt="few_shot").solve(TASK).answered
    first = server.asked[1]["messages"][0]
    assert first["role"] == "user"
    assert first["content"].startswith("You solve visual puzzles")


@pytest.fixture
def solve_case(server, solver):
    """Solve the task of a recorded case, while the server follows the case's rules."""

    def solve(name):
        case = read(CASES / "servers" / f"{name}.json")

        def follow_rules(body):
            for rule in case["rules"]:
                has_field = rule.get("if_has", "model") in body
                is_over_limit = body.get("max_tokens", 0) > rule.get("if_limit_over", -1)
                if has_field and is_over_limit and rule.setdefault("times", 99):
                    rule["times"] -= 1
                    return rule["status"], rule["body"]
            raise LookupError

        server.otherwise = follow_rules
        [task] = arckit.load_tasks(write("task.json", case["task"]))
        return solver(encodings=["digits_pipe"]).solve(task)

    return solve


@pytest.mark.parametrize(
    "name",
    [
        "content_parts",
        "answer_in_reasoning",
        "error_in_200",
        "failure_cached",
        "option_without_param",
        "reply_limit",
    ],
)
def test_servers_as_they_really_reply(solve_case, name):
    [[only]] = solve_case(name).candidates
    assert only.grid.tolist() == [[0, 2, 2, 0, 0]]


def test_an_empty_account_stops_the_run_at_once(server, solve_case):
    with pytest.raises(InputError, match="used up its balance"):
        solve_case("no_credit")
    assert len(server.asked) == 1


def test_a_prompt_that_the_server_cut_is_noticed_and_not_cached(server, solve_case):
    solve_case("truncated_prompt")
    [warning] = PromptingDescription().warnings(solve_case("truncated_prompt").cost)
    assert "raise its context length" in warning
    assert len(server.asked) == 2
