"""The solver against a scripted server on loopback, a tiny local model, and a real server."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from chatting import completion, error, scripted
from helpers import CASES, grid, read, write
from networks import save_chat_model

from arckit import Arc2D, InputError, Pair, RunError, Task, lab, load_tasks, solve
from arckit.presets import configure
from arckit.prompting.solver import PromptingDescription, PromptingSolver
from arckit.prompting.study import Study, task_sets
from arckit.solver import Setup

KEY = "sk-a-very-secret-key"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def copying(name, color):
    pairs = [Pair(cells, cells) for cells in (grid([color, 0], [n, n]) for n in (1, 2, 3))]
    return Task(name, tuple(pairs[:2]), (pairs[2],))


TASKS = [copying(f"t{color}", color) for color in (4, 5, 6, 7)]


def echo(body):
    """Right, since our tasks copy their input."""
    return completion(body["messages"][-1]["content"].split("\n\n")[-2].partition("\n")[2])


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with scripted(echo) as state:
        state.settings["prompting.encodings"] = ["digits"]
        yield state


def solver(server, **changes):
    settings = server.settings | {f"prompting.{key}": value for key, value in changes.items()}
    config = configure("prompting", settings)
    return PromptingSolver(Setup("m", config))


def run(server, out="run", time_limit=None, **changes):
    settings = server.settings | {f"prompting.{key}": value for key, value in changes.items()}
    return solve(
        TASKS, model="m", preset="prompting", settings=settings, out=out, time_limit=time_limit
    )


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
def test_trouble_that_passes(server, trouble, counted):
    server.script += trouble
    result = solver(server, timeout_seconds=1).solve(TASKS[0])
    assert np.array_equal(result.candidates[0][0].grid, TASKS[0].test[0].output)
    assert result.cost.counts[counted] == 1 and result.complete and not result.problems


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
def test_trouble_that_stays(server, reply, counted, problem, complete):
    server.otherwise = reply
    result = solver(server, retries=0, timeout_seconds=1).solve(TASKS[0])
    assert (result.answered, result.cost.counts[counted], result.complete) == (False, 1, complete)
    assert problem in "".join(result.problems) and bool(problem) == bool(result.problems)


def test_views_and_encodings_vote(server):
    server.script.append(completion("99\n99"))
    asking = solver(server, views=3, encodings=["digits", "json"], concurrency=1)
    best, stray = asking.solve(TASKS[0]).candidates[0]
    assert np.array_equal(best.grid, TASKS[0].test[0].output)
    assert (len(best.found), len(stray.found)) == (5, 1)


def test_requests_overlap_are_counted_and_are_never_paid_twice(server):
    together = Barrier(len(TASKS), timeout=60)
    server.otherwise = lambda body: (together.wait(), echo(body))[1]
    first, second = run(server), run(server, out="again")
    assert (first.score, first.report["tokens"], first.report["model_calls"]) == (1, 440, 4)
    assert (second.score, second.report["tokens"], len(server.asked)) == (1, 0, 4)
    assert server.asked[0]["key"] == f"Bearer {KEY}"


def test_failed_requests_are_reported_and_asked_at_the_next_start(server):
    server.script += [echo, error(500)]
    broken = run(server, retries=0, concurrency=1, time_limit="10m")
    assert broken.score == 0.75 and "Lost:       task t5: no answer" in str(broken)
    assert run(server).score == 1 and len(server.asked) == 5


def test_a_wrong_key_stops_the_run_loses_nothing_and_is_written_nowhere(server):
    server.script.append(echo)
    server.otherwise = error(401, f"Incorrect API key provided: {KEY}")
    with pytest.raises(InputError, match="the key in OPENAI_API_KEY was refused"):
        run(server, concurrency=1)
    assert read("run/report.json")["tasks_answered"] == 1
    server.otherwise, server.script = echo, [error(500, KEY), completion(KEY)]
    assert run(server, retries=0, concurrency=1).score == 0.5
    assert not any(
        KEY.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("status", [400, 402, 404])
def test_a_refusal_that_no_task_would_escape_ends_the_work(server, status):
    server.otherwise = error(status, "no such model")
    with pytest.raises(InputError, match=r"refuses requests for the model m .*no such model"):
        solver(server).solve(TASKS[0])


def test_the_cap_is_never_passed_and_holds_over_restarts(server):
    with pytest.raises(RunError, match=r"raise prompting\.token_cap"):
        run(server, token_cap=50)
    assert not server.asked
    options = {"prompt": "few_shot", "max_reply_tokens": 10, "out": "capped"}
    spent = [run(server, token_cap=cap, **options).report["tokens"] for cap in (800, 800, 0)]
    assert 0 < spent[0] == spent[1] < spent[2] == 440 and len(server.asked) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "prompting needs a chat model"),
        (
            {"settings": {"prompting.endpoint": f"http://me:{KEY}@127.0.0.1/v1"}},
            "without a password",
        ),
        ({"settings": {"prompting.key_variable": KEY}}, "key_variable"),
    ],
)
def test_nothing_is_sent_until_a_model_is_named_and_no_secret_is_a_setting(options, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        solve(TASKS, preset="prompting", **options)
    assert KEY not in str(refusal.value)


def test_an_endpoint_needs_no_torch(server):
    program = f"""
import sys, arckit, arckit.lab
from arckit.prompting.study import Study
study = Study("m", "out", {server.settings!r})
assert study.solved(arckit.Arc2D().tasks(1), "json") == [False] and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_study_counts_what_is_solved(server):
    study = Study("m", "out", server.settings)
    assert [row["few_shot"] for row in study.encodings(TASKS, objects=True)] == ["4 of 4"] * 4
    table = study.families({"subset": TASKS, **task_sets(1)}, objects=False)
    assert [row["Solved"] for row in table] == ["4 of 4", *["0 of 1"] * 11]


def test_the_regression_finds_a_planted_effect():
    tasks = Arc2D().tasks(300)
    solved = [np.count_nonzero(task.test[0].input) < 6 for task in tasks]
    strongest = max(lab.solvability(tasks, solved), key=lambda row: abs(row["Coefficient"]))
    assert strongest["Feature"] == "colored cells in the test input"
    assert strongest["Coefficient"] < -3 * strongest["Standard error"]


@pytest.mark.parametrize(("context", "counted"), [(999, "replies"), (9, "failed")])
def test_a_local_model(context, counted):
    save_chat_model("chat", context)
    config = configure("prompting", {"prompting.max_reply_tokens": 3})
    result = PromptingSolver(Setup("chat", config)).solve(TASKS[0])
    assert result.cost.counts[counted] == 2 and bool(result.cost.tokens) == (counted == "replies")


@pytest.mark.slow
def test_against_transformers_serve():
    command = "transformers serve {model} --dtype float32 --host 127.0.0.1 --port {port}"
    settings = {"server": command, "max_reply_tokens": 16, "prompt": "few_shot", "concurrency": 1}
    done = solve(TASKS[:1], model=CHAT, preset="prompting", settings={"prompting": settings})
    counts = done.report["counts"]
    assert counts["replies"] == 2 and counts["reply_tokens"] > 0 and not done.report["incidents"]


def as_in_case(server, name):
    """Returns a function that solves the case's task, with the server following its rules."""

    def follow(body):
        limit = body.get("max_tokens", 0)
        for rule in case["rules"]:
            is_met = rule.get("if_has", "model") in body and limit > rule.get("if_limit_over", -1)
            if is_met and rule.setdefault("times", 99):
                rule["times"] -= 1
                return rule["status"], rule["body"]
        raise LookupError

    case, server.otherwise = read(CASES / "servers" / f"{name}.json"), follow
    task = load_tasks(write("task.json", case["task"]))[0]
    return lambda: solver(server, encodings=["digits_pipe"]).solve(task)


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
def test_servers_as_they_really_reply(server, name):
    [[only]] = as_in_case(server, name)().candidates
    assert only.grid.tolist() == [[0, 2, 2, 0, 0]]


def test_an_empty_account_stops_the_run_at_once(server):
    with pytest.raises(InputError, match="used up its balance"):
        as_in_case(server, "no_credit")()
    assert len(server.asked) == 1


def test_an_error_inside_a_success_keeps_its_reason(server):
    server.otherwise = 200, {"error": {"message": "the pool is busy"}}
    assert "the pool is busy" in solver(server, retries=1).solve(TASKS[0]).problems[0]


def test_a_prompt_that_the_server_cut_is_noticed_and_not_cached(server):
    ask = as_in_case(server, "truncated_prompt")
    ask()
    assert "raise its context length" in PromptingDescription().warnings(ask().cost)[0]
    assert len(server.asked) == 2


@pytest.mark.parametrize(
    ("entry", "asked"),
    [
        ({"text": "", "reply_tokens": 3}, 2),
        ({"text": "4"}, 2),
        ({"text": "4", "reply_tokens": 3}, 1),
    ],
)
def test_a_failure_in_an_old_cache_is_asked_again(server, entry, asked):
    solver(server).solve(TASKS[0])
    [path] = Path("cache/replies").glob("*.json")
    write(path, {"format_version": 1, **entry})
    solver(server).solve(TASKS[0])
    assert len(server.asked) == asked


def test_a_system_turn_is_folded_in_where_there_is_none(server):
    server.script.append(error(400, "System role not supported"))
    assert solver(server, prompt="few_shot").solve(TASKS[0]).answered
    assert server.asked[1]["messages"][0]["content"].startswith("You solve visual puzzles")
    save_chat_model("chat")
    shutil.copy(CASES / "local/no_system_role.jinja", "chat/chat_template.jinja")
    config = configure("prompting", {"prompting": {"max_reply_tokens": 1, "prompt": "few_shot"}})
    assert PromptingSolver(Setup("chat", config)).solve(TASKS[0]).cost.counts["replies"] == 2
