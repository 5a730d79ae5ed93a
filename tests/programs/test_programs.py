"""The programs solver against a scripted server, and its sandbox on files that we set up."""

import json
import shlex
import socket
import sys
from pathlib import Path

import psutil
import pytest
from chatting import completion, error, scripted
from helpers import ROOT, is_gone, wait_for

from arckit import InputError, Pair, RunError, Setup, Task, lab, load_tasks, solve
from arckit.config import ProgramsConfig
from arckit.presets import configure
from arckit.programs import prompts, sandbox
from arckit.programs.sandbox import Session
from arckit.programs.solver import ProgramsSolver

MIRROR = Task("mirror", (Pair([[1, 2]], [[2, 1]]), Pair([[3, 3]], [[3, 3]])), (Pair([[4, 5]]),))
RIGHT, COPY = "return [row[::-1] for row in grid]", "return grid"


def program(body):
    return completion(f"Here:\n```python\ndef transform(grid):\n    {body}\n```")


def call(code, **more):
    function = {"name": "python", "arguments": json.dumps({"code": code})}
    return completion(
        None, tool_calls=[{"id": "c", "type": "function", "function": function}], **more
    )


@pytest.fixture
def server():
    with scripted(program(RIGHT)) as state:
        yield state


def solved(server, task=MIRROR, **programs):
    settings = server.settings | {
        "prompting.concurrency": 1,
        "programs": {"attempts": 1} | programs,
    }
    return ProgramsSolver(Setup("m", configure("programs", settings))).solve(task)


def answers(result):
    return [(c.grid.tolist(), c.verified) for c in result.candidates[0]]


def test_a_program_is_repaired_after_feedback(server):
    server.script += [completion("No idea."), program(COPY)]
    assert answers(solved(server)) == [([[5, 4]], 1)] and len(server.asked) == 3
    said = server.asked[-1]["messages"][-1]["content"]
    assert "Demonstration 1: 2 wrong cells: [0][0] is 1, not 2" in said and "2: right" in said


def test_fitting_programs_outvote_the_others_and_each_attempt_is_a_request(server):
    server.script += [program(COPY), program(COPY)]
    for _ in range(2):
        assert answers(solved(server, attempts=3, rounds=1)) == [([[5, 4]], 1), ([[4, 5]], 0)]
    assert len(server.asked) == 3


def test_a_session_keeps_its_variables_and_reasoning_goes_back(server):
    server.script += [
        call("axis = train[0][0].ndim - 1", reasoning_content="hm"),
        call("axis + 41"),
    ]
    server.script.append(call("check(lambda grid: np.flip(grid, axis))"))
    [[best]] = solved(server).candidates
    _, thought, _, _, shown = server.asked[-1]["messages"]
    assert (thought["reasoning_content"], shown["content"]) == ("hm", "42")
    assert best.grid.tolist() == [[5, 4]] and "axis = " in best.programs[0].code


def test_what_a_server_refuses_is_left_out(server):
    server.script += [error(400, '"auto" tool choice requires a parser')]
    server.script += [completion("Hm.", reasoning="so"), error(400, "reasoning is not an input")]
    assert answers(solved(server)) == [([[5, 4]], 1)]
    assert "tools" not in server.asked[-1] and "reasoning" not in server.asked[-1]["messages"][1]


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
def test_a_bad_program_costs_one_attempt_and_nothing_else(server, body, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    (solutions := Path("solutions.json")).write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        body = body.replace("HERE", repr(str(Path.cwd()))).replace(
            "PORT", str(listener.getsockname()[1])
        )
        server.script.append(program(f"{body}\n    return [[9]]"))
        result = solved(server, attempts=2, rounds=1, seconds=2)
    assert answers(result) == [([[5, 4]], 1)] and result.complete and not result.problems
    assert solutions.stat().st_mode & 0o400 and not Path("written").exists()


def test_a_program_has_the_libraries_and_a_scratch_folder():
    code = "import scipy.ndimage\nopen('a', 'w').write('7')\nprint(open('a').read())"
    with Session(ProgramsConfig(seconds=60)) as session:
        assert session.run(code) == sandbox.Execution("7\n")
        assert "variables are gone" in session.run("import os; os._exit(0)").error
        assert "NameError" in session.run("scipy").error


def test_without_confinement_nothing_runs_unless_the_user_consents(monkeypatch):
    Path("child.py").write_text(sandbox._CHILD.read_text().replace("libseccomp.so.2", "libnone.so"))
    monkeypatch.setattr(sandbox, "_CHILD", Path("child.py").resolve())
    with pytest.raises(InputError, match=r"set programs\.unconfined=true"):
        solve(MIRROR, model="m", preset="programs")
    with Session(ProgramsConfig(unconfined=True)) as session:
        assert session.run("1 + 1").printed == "2\n"


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("```\ndef transform(g): 1\n```\n```py\ndef transform(g): 2\n```\n```\n0 1\n```", "2"),
        ("1. So:\r\n   ```python\r\n   def transform(g): 3\r\n", "3"),
        ("def transform(g): 4", "4"),
        ("<think>```\ndef transform(g): 5\n```</think>None.", None),
    ],
)
def test_finding_the_program(reply, found):
    assert (prompts.find_program(reply) or "").strip() == (
        f"def transform(g): {found}" if found else ""
    )


def test_the_run_starts_restarts_and_ends_its_server(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    command = f"{shlex.join([sys.executable, str(ROOT / 'tests/chatting.py')])} {{port}} {{model}}"
    task = Task("copy", (Pair([[1]], [[1]]),), (Pair([[2]], [[2]]),))
    run = solve(task, model="a; b", preset="programs", settings={"prompting.server": command})
    assert run.score == 1 and not run.report["incidents"]
    assert (run.folder / "logs/server.log").read_text().count("x a; b") == 2
    servers = list(map(int, Path("servers").read_text().split()))
    wait_for(
        lambda: all(not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)) for pid in servers)
    )
    assert lab.open_run(run.folder, task).results["copy"].candidates[0][0].verified == 2
    with pytest.raises(RunError, match=r"ended with status 1"):
        solve(
            task,
            model="m",
            preset="programs",
            settings={"prompting.server": "false {port}"},
        )


@pytest.mark.slow
def test_six_replayed_attempts_solve_35_of_40_tasks(server, shared):
    public = load_tasks(f"{shared}/data/arc-agi-1:all")
    lines = map(json.loads, (shared / "data/program-replies.jsonl").read_text().splitlines())
    replies = {line["task"]: [each["reply"] for each in line["replies"]] for line in lines}
    left = {prompts.opening(public[name], 99): each for name, each in replies.items()}

    def replay(body):
        own = left[body["messages"][0]["content"]]
        return completion(own.pop() if own else "No more.")

    server.otherwise, settings = (
        replay,
        server.settings | {"programs": {"attempts": 6, "rounds": 1}},
    )
    run = solve([public[name] for name in replies], model="m", preset="programs", settings=settings)
    assert len(server.asked) == 240 and run.score * 40 >= 35
