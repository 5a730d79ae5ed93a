"""The campaign's runs with a solver of the user's, which misbehaves on one task or is edited."""

import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from helpers import is_gone, read, wait_for, write
from mirrors import mirror_tasks, save

from arckit.submission import read_submission

SOLVER = """\
import os, subprocess, sys, time
import arckit, numpy as np
sys.path.insert(0, "lib")

def solve({arguments}):
    print(task.id, os.getpid(), file=open("asked", "a"))
    grid = task.test[0].input[:, ::-1]
    answer = [[grid]]
    if task.id == {victim!r}:
        {misdeed}
    return answer
"""
RESULT = "answer = arckit.Result('', [[arckit.Candidate({})]])"
FAULTS = {
    "stuck": "time.sleep(999)",
    "stuck with a budget": "time.sleep(999)",
    "exception": "raise ValueError",
    "numpy evidence": RESULT.format("grid, {np.int8(0): np.float32(-1)}"),
    "oversized grid": RESULT.format("np.zeros((40, 40), int)"),
    "many candidates": "answer[0] += list(np.random.randint(10, size=(20_000, 4, 4)))",
    "endless printing": "[print(1000 * 'x') for _ in range(100_000)]",
    "grandchild": "os.system('setsid sleep 999 & echo $! > child')",
    "edited helper": "import helper; answer = [[grid * helper.FLAG]]",
    "edited data": "answer = [[grid * int(open('flag').read())]]",
    "user's stage folder": "pass",
}
LOST = ("stuck", "stuck with a budget", "exception", "oversized grid")


def run(fault, rng):
    tasks = mirror_tasks(8, seed=rng.randrange(1000))
    victim, workers = rng.choice(tasks.ids), rng.choice([1, 2])
    arguments = "task, budget" if fault == "stuck with a budget" else "task"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        code = SOLVER.format(arguments=arguments, victim=victim, misdeed=FAULTS[fault])
        save(folder / "mine.py", code)
        write(folder / "tasks.json", tasks.to_json())
        options = ["--workers", str(workers), "--set", "solver=mine.py:solve"]
        if fault.startswith("stuck"):
            options += ["--time-limit", "25s"]
        if fault.startswith("edited"):
            set_flag(folder, 0)
            stale = solve(folder, options)
            assert read(stale / "report.json")["score"] == 7 / 8
            (folder / "asked").unlink()
            assert solve(folder, options) == stale and not (folder / "asked").exists(), "repeated"
            set_flag(folder, 1)
        if fault == "user's stage folder":
            save(folder / "runs/out/stages/1/notes", "mine")
            options += ["--out", "runs/out", "--stages", write(folder / "stages.json", [{}])]
        out = solve(folder, options)
        read_submission(out / "submission.json", tasks)
        check(fault, folder, out, victim, workers)
    return f"{workers} workers"


def set_flag(folder, flag):
    save(folder / "flag", str(flag))
    save(folder / "lib/helper.py", f"FLAG = {flag}")


def solve(folder, options):
    command = [sys.executable, "-m", "arckit", "solve", "tasks.json", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return max(folder.glob("runs/*/report.json"), key=lambda file: file.stat().st_mtime).parent


def check(fault, folder, out, victim, workers):
    report = read(out / "report.json")
    told = str([report["incidents"], report["warnings"]])
    assert report["filler"] == ([victim] if fault in LOST else []), (fault, told)
    assert report["score"] == report["tasks_answered"] / 8, (fault, "wrong answers")
    assert (victim in told) == (fault in LOST), (fault, told)
    assert sum(log.stat().st_size for log in out.glob("logs/*")) < 20e6, "the logs grew"
    if fault == "exception":
        assert len(set((folder / "asked").read_text().split()[1::2])) <= workers, "restarted"
    if fault == "grandchild":
        child = int((folder / "child").read_text())
        wait_for(lambda: not psutil.pid_exists(child) or is_gone(psutil.Process(child)), 5)
    if fault == "user's stage folder":
        assert (out / "stages/1/notes").read_text() == "mine"
