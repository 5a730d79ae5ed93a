"""Whatever an own solver does with one task, it costs only that task."""

import json
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from helpers import is_gone, wait_for
from mirrors import RIGHT, TASKS, solve_with, told

from arckit import RunError, lab
from arckit.submission import read_submission


@pytest.mark.parametrize("arguments", ["task", "task, budget"])
def test_a_stuck_task_leaves_the_others_their_time_and_is_named(arguments):
    code = f"import time\ndef solve({arguments}):\n    while task.id == 't0':\n"
    code += f"        try: time.sleep(1)\n        except Exception: pass\n    return {RIGHT}"
    # The first job's deadline comes after 1.8 of the 12 seconds that are left for work.
    tasks = [TASKS[0], *(replace(TASKS[1], id=f"u{n}") for n in range(19))]

    def stop_once_answered(results):
        answered = sum(result.answered for result in results.values())
        if answered == 19 and not Path("stopped").exists():
            Path("stopped").touch()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve_with(code, tasks, workers=1, time_limit=15, out="out", on_publish=stop_once_answered)
    run = lab.open_run("out", tasks)
    assert run.report["filler"] == ["t0"] and "t0" in told(run)


@pytest.mark.parametrize(
    ("error", "starts"),
    [
        ("ValueError('not my kind')", 1),
        ("SystemExit(1)", 1),
        ("RuntimeError('CUDA error: an illegal memory access')", 3),
    ],
)
def test_a_worker_is_restarted_only_if_it_may_be_unsound(error, starts):
    code = "import os\ndef solve(task):\n    open(f'{os.getpid()}.pid', 'w')\n"
    code += f"    if task.id == 't0': raise {error}\n    return {RIGHT}"
    run = solve_with(code, workers=1)
    assert run.score == 0.75 and len(list(Path().glob("*.pid"))) == starts


def test_a_preparation_that_raised_is_done_again():
    code = "class solve:\n    tries = 0\n    def prepare(self, tasks):\n        self.tries += 1\n"
    code += "        assert self.tries > 1\n        self.ready = True\n"
    code += f"    def solve(self, task): return self.ready and {RIGHT}"
    assert solve_with(code).score == 1


def test_numpy_numbers_are_saved_like_plain_ones():
    code = """import arckit, collections, numpy as np
class solve:
    def describe(self): return {'rate': np.float32(0.5), 'where': __import__('pathlib').Path('a')}
    def solve(self, task):
        best = arckit.Candidate(task.test[0].input[:, ::-1], {np.int64(0): np.float32(-0.5)})
        best.scores = {np.uint8(0): np.float16(-1), 1: np.array(-np.inf)}
        result = arckit.Result(task.id, [[best]], complete=np.True_, losses=np.ones(2, np.float32))
        result.cost.tokens = np.int32(3)
        return result"""
    run = lab.open_run(solve_with(code).folder, TASKS)
    [[best]] = run.results["t0"].candidates
    assert (best.found, best.scores) == ({0: -0.5}, {0: -1, 1: float("-inf")})
    assert (run.score, run.report["tokens"], run.report["rate"]) == (1, 12, 0.5)


def test_evidence_that_is_no_number_names_the_solver():
    code = "import arckit\ndef solve(task):\n"
    code += "    return arckit.Result(task.id, [[arckit.Candidate([[1]], {0: 'high'})]])"
    with pytest.raises(
        RunError, match=r"mine\.py, line 2, in solve: its Result: candidates\.found"
    ):
        solve_with(code)


@pytest.mark.parametrize(
    "form", ["[grids]", "arckit.Result('', [[*map(arckit.Candidate, grids)]])"]
)
def test_a_grid_that_is_too_large_is_dropped_and_named(form):
    code = "import arckit, numpy as np\ndef solve(task):\n"
    code += (
        "    grids = [np.zeros((31, 2), int)] * (task.id == 't2') + [task.test[0].input[:, ::-1]]\n"
    )
    run = solve_with(f"{code}    return {form}")
    read_submission(run.folder / "submission.json", TASKS)
    assert run.report["score_first_attempt"] == 1 and "dropped (task t2)" in told(run)


def test_many_candidates_are_not_compared_with_each_other(monkeypatch):
    monkeypatch.setattr("numpy.array_equal", lambda a, b: pytest.fail("a pairwise comparison"))
    code = "import numpy as np\ndef solve(task):\n"
    code += "    return [np.random.default_rng(0).integers(2, size=(3000, 3, 3))]"
    run = solve_with(code, TASKS[0].without_answers())
    assert 500 < len(run.results["t0"].candidates[0]) <= 512


def test_endless_printing_keeps_only_the_end_of_the_log():
    code = "import os\ndef solve(task):\n    for _ in range(40 * (task.id == 't0')):\n"
    code += f"        print(2**19 * 'x'); os.write(2, 2**19 * b'y')\n    return {RIGHT}"
    logs = solve_with(code, workers=1).folder / "logs"
    assert sum(log.stat().st_size for log in logs.iterdir()) < 17 * 2**20
    assert "task 't3'" in (logs / "worker-0.log").read_text()


def test_children_and_grandchildren_end_with_the_run():
    code = f"""import json, subprocess
def solve(task):
    daemon = subprocess.check_output('setsid sleep 60 >/dev/null & echo $!', shell=True)
    bare = subprocess.Popen(['sleep', '60'], env={{}}, start_new_session=True)
    json.dump([int(daemon), bare.pid, subprocess.Popen(['sleep', '60']).pid], open('pids', 'w'))
    return {RIGHT}"""
    solve_with(code, TASKS[0], workers=1)
    for pid in json.loads(Path("pids").read_text()):
        wait_for(lambda pid=pid: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)), 5)


def test_a_death_is_noticed_although_a_forked_child_holds_the_pipes():
    code = "import os, time\ndef solve(task):\n    if not os.path.exists('died'):\n"
    code += "        open('died', 'w')\n        os._exit(9) if os.fork() else time.sleep(600)\n"
    run = solve_with(f"{code}    return {RIGHT}", workers=1)
    assert run.score == 1 and [each["cause"] for each in run.report["incidents"]] == ["died"]
