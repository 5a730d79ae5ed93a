"""Run the programs solver against a scripted server."""

import json
from contextlib import closing

from chatting import completion, program

from arckit import Pair, Setup, Task
from arckit.presets import configure
from arckit.programs.solver import ProgramsSolver

MIRROR = Task("mirror", (Pair([[1, 2]], [[2, 1]]), Pair([[3, 3]], [[3, 3]])), (Pair([[4, 5]]),))
RIGHT = program("return [row[::-1] for row in grid]")
WRONG = program("return grid")


def call_with(arguments, **fields):
    function = {"name": "python", "arguments": arguments}
    return {"id": "c", "type": "function", "function": function} | fields


def tool_call(code, **fields):
    return completion(None, tool_calls=[call_with(json.dumps({"code": code}))], **fields)


def make_solver(server, **programs):
    settings = server.settings(concurrency=1) | {"programs": {"attempts": 1} | programs}
    return ProgramsSolver(Setup("m", configure("programs", settings)))


def solve(server, task=MIRROR, **programs):
    with closing(make_solver(server, **programs)) as solver:
        return solver.solve(task)


def answers(result):
    return [(candidate.grid.tolist(), candidate.verified) for candidate in result.candidates[0]]
