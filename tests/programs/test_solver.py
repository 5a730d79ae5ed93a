"""The programs solver asks a scripted server. Its bad programs meet only what we set up."""

import json
import socket
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from chatting import completion, error, program
from helpers import wait_for
from programming import MIRROR, WRONG, answers, make_solver, solve, tool_call

import arckit
from arckit import Budget, InputError
from arckit.programs import prompts


def test_a_program_is_repaired_after_feedback(server):
    server.steps = [completion("No idea."), WRONG]
    assert answers(solve(server)) == [([[5, 4]], 1)]
    assert len(server.asked) == 3
    feedback = server.asked[-1]["messages"][-1]["content"]
    assert "Demonstration 1: 2 wrong cells: [0][0] is 1, not 2" in feedback
    assert "Demonstration 2: right" in feedback


def test_fitting_programs_outvote_the_others_and_each_conversation_has_its_own_replies(server):
    server.steps = [WRONG, WRONG]
    for _ in range(2):
        assert answers(solve(server, attempts=3, rounds=1)) == [([[5, 4]], 1), ([[4, 5]], 0)]
    assert len(server.asked) == 3


def test_a_session_keeps_its_variables_and_reasoning_goes_back(server):
    server.steps = [
        tool_call("axis = train[0][0].ndim - 1", reasoning_content="hm"),
        tool_call("axis + 41"),
        tool_call("check(lambda grid: np.flip(grid, axis))"),
    ]
    [[best]] = solve(server).candidates
    messages = server.asked[-1]["messages"]
    assert messages[1]["reasoning_content"] == "hm"
    assert messages[4]["content"] == "42"
    assert best.grid.tolist() == [[5, 4]]
    assert "axis = " in best.programs[0].code


def test_what_a_server_refuses_is_left_out(server):
    server.steps = [
        error(400, '"auto" tool choice requires a parser'),
        completion("Hm.", reasoning="so"),
        error(400, "reasoning is not an input"),
    ]
    assert answers(solve(server)) == [([[5, 4]], 1)]
    assert "tools" not in server.asked[-1]
    assert "reasoning" not in server.asked[-1]["messages"][1]


def test_both_a_program_and_a_call_in_one_reply_are_run(server):
    status, body = tool_call("6 * 7")
    body["choices"][0]["message"]["content"] = WRONG[1]["choices"][0]["message"]["content"]
    server.steps = [(status, body)]
    solve(server)
    response = server.asked[1]["messages"][-1]["content"]
    assert "Demonstration 2: right" in response and response.endswith("42")


def test_a_full_context_loses_old_exchanges_then_demonstrations_then_the_last_exchange(server):
    server.steps = [completion("No idea."), WRONG, *[error(400, "over the context length")] * 3]
    assert solve(server).cost.counts["shortened"] == 3
    conversations = [body["messages"] for body in server.asked[2:]]
    assert [len(messages) for messages in conversations] == [5, 3, 3, 1]
    shows_both = ["Output 2" in messages[0]["content"] for messages in conversations]
    assert shows_both == [True, True, False, False]


def test_a_conversation_that_raised_goes_on_from_its_cached_replies(server):
    server.steps = [WRONG, error(404)]
    solver = make_solver(server)
    with pytest.raises(InputError, match="refuses requests"):
        solver.solve(MIRROR)
    result = solver.solve(MIRROR)
    assert answers(result) == [([[5, 4]], 1)]
    assert (len(server.asked), result.cost.model_calls, result.cost.tokens) == (3, 2, 220)


def test_closing_ends_a_program_that_is_running(server, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    server.otherwise = program("open('running', 'w'); import time; time.sleep(60)")
    children_before = set(psutil.Process().children())
    solver = make_solver(server, seconds=60)
    solver.solve(MIRROR, Budget(deadline=0))
    wait_for(lambda: list(tmp_path.glob("arckit-*/running")))

    began = time.monotonic()
    solver.close()
    assert time.monotonic() - began < 10
    assert set(psutil.Process().children()) <= children_before
    assert list(tmp_path.glob("arckit-*")) == []
    assert len(server.asked) == 1


@pytest.mark.parametrize(
    "body",
    [
        "while True: pass",
        "while True: print('x' * 999)",
        "x = bytearray(2**32)",
        "raise SystemExit",
        "import os; os._exit(0)",
        "import os; [os.write(4, b'x' * 2**16) for _ in range(9999)]",
        "return 'a grid'",
        "return [[1], [2, 3]]",
        "open(HERE + '/solutions.json').read()",
        "open(HERE + '/written', 'w')",
        "import os; os.chmod(HERE + '/solutions.json', 0)",
        "import os; os.environ['OPENAI_API_KEY']",
        "import socket; socket.create_connection(('127.0.0.1', PORT))",
        "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', PORT))",
        "import os; os.fork() or os._exit(0)",
    ],
)
def test_a_bad_program_costs_its_conversation_and_nothing_else(server, body, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    solutions = Path("solutions.json")
    solutions.write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = body.replace("HERE", repr(str(Path.cwd())))
        body = body.replace("PORT", str(listener.getsockname()[1]))
        server.steps = [program(f"{body}\n    return [[9]]")]
        result = solve(server, attempts=2, rounds=1, seconds=2)
    assert answers(result) == [([[5, 4]], 1)]
    assert result.complete and not result.problems
    assert solutions.stat().st_mode & 0o400
    assert not Path("written").exists()


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("```\ndef transform(g): 1\n```\n```py\ndef transform(g): 2\n```\n```\n0 1\n```", "2\n"),
        ("1. So:\r\n   ```python\r\n   def transform(g): 3\r\n", "3\n"),
        ("def transform(g): 4", "4"),
    ],
)
def test_finding_the_program(reply, found):
    assert prompts.find_program(reply) == f"def transform(g): {found}"


def test_a_program_in_the_reasoning_is_no_answer():
    assert prompts.find_program("<think>```\ndef transform(g): 5\n```</think>None.") is None


@pytest.mark.slow
def test_six_replayed_conversations_solve_35_of_40_tasks(server, shared):
    public = arckit.load_tasks(f"{shared}/data/arc-agi-1:all")
    tasks = []
    replies_by_opening = {}
    for line in (shared / "data/program-replies.jsonl").read_text().splitlines():
        record = json.loads(line)
        tasks.append(public[record["task"]])
        opening = prompts.opening(tasks[-1], demonstrations=99)
        replies_by_opening[opening] = [each["reply"] for each in record["replies"]]

    def replay(body):
        replies = replies_by_opening[body["messages"][0]["content"]]
        return completion(replies.pop() if replies else "No more.")

    server.otherwise = replay
    settings = server.settings() | {"programs": {"attempts": 6, "rounds": 1}}
    run = arckit.solve(tasks, model="m", preset="programs", settings=settings)
    assert len(server.asked) == 240
    assert run.score * 40 >= 35
