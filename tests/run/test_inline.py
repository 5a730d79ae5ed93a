"""With `workers=0`, a run works in the calling process."""

import os
import sys

import pytest
from mirrors import RIGHT, TASKS, solve_with

import arckit
from arckit import RunError


def test_a_breakpoint_stops_here_and_what_the_solver_remembers_is_no_change(monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(os.getpid()))
    asked = []

    def solve(task):
        breakpoint()
        asked.append(task.id)
        return [[pair.input[:, ::-1]] for pair in task.test]

    first, again = (arckit.solve(TASKS, settings={"solver": solve}, workers=0) for _ in range(2))
    assert stops == [os.getpid()] * 4 and asked == TASKS.ids
    assert first.folder == again.folder and first.score == 1 and first.report["workers"] == 0


@pytest.mark.parametrize("error", ["ValueError", "MemoryError", "RuntimeError('CUDA error')"])
def test_nothing_is_restarted(error):
    code = "class solve:\n    def __init__(self): print('.', end='', file=open('built', 'a'))\n"
    code += f"    def solve(self, task):\n        if task.id == 't1': raise {error}\n"
    run = solve_with(f"{code}        return {RIGHT}")
    assert run.score == 0.75 and os.stat("built").st_size == 1  # noqa: PTH116
    assert "Traceback" in (run.folder / "logs/worker-0.log").read_text()


def test_a_solver_that_cannot_be_built_ends_the_run():
    with pytest.raises(RunError, match=r"no worker can start.*mine\.py, line 2"):
        solve_with("class solve:\n    def __init__(self): 1 / 0")


def test_a_solver_cannot_change_the_callers_tasks():
    code = "class solve:\n    def prepare(self, tasks):\n"
    code += "        for task in tasks: task.test[0].input[:] = 0\n"
    before = TASKS.to_json()
    assert solve_with(f"{code}    def solve(self, task): return {RIGHT}").score == 1
    assert TASKS.to_json() == before


def test_a_solver_changes_the_working_folder_only_for_itself():
    os.mkdir("sub")  # noqa: PTH102
    code = "import os\nos.chdir('sub')\ndef solve(task):\n    assert os.getcwd().endswith('sub')\n"
    run = solve_with(f"{code}    return {RIGHT}", out="out")
    assert run.score == 1 and len(list(run.folder.glob("candidates/*"))) == 4
