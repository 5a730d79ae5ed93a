"""Solve one part of ARC-AGI-1's evaluation set with two checkouts, side by side on a core each.

Usage: python legs/evaluate.py TASKS PART SCRATCH NAME=CHECKOUT NAME=CHECKOUT

The parts 0 to 3 are every fourth task at 30 s each. `small` has those of up to 300 cells, at 9 s.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

source, part, scratch, *checkouts = sys.argv[1:]
tasks = {file: json.loads(file.read_text()) for file in sorted(Path(source).glob("*.json"))}


def cells(task):
    pairs = task["train"]
    return mean(sum(len(grid) * len(grid[0]) for grid in pair.values()) for pair in pairs)


def solve(core, checkout):
    name, code = checkout.split("=")
    out = Path(scratch, f"{name}-{part}")
    command = ["taskset", "-c", str(core), sys.executable, "-m", "arckit", "solve", folder]
    command += ["--out", out, "--workers", "1", "--time-limit", f"{limit}s"]
    start = time.monotonic()
    with Path(f"{out}.log").open("w") as log:
        environment = os.environ | {"PYTHONPATH": code}
        subprocess.run(command, cwd=code, env=environment, stdout=log, stderr=log, check=True)
    seconds = round(time.monotonic() - start)
    submission = json.loads((out / "submission.json").read_text())

    def score(*attempts):
        return sum(
            mean(
                any(answer[attempt] == pair["output"] for attempt in attempts)
                for answer, pair in zip(submission[file.stem], tasks[file]["test"], strict=True)
            )
            for file in chosen
        )

    two, one = score("attempt_1", "attempt_2"), score("attempt_1")
    with Path(__file__).with_name("evaluation.csv").open("a") as table:
        print(name, part, len(chosen), limit, seconds, two, one, sep=",", file=table)


if part == "small":
    chosen = [file for file, task in tasks.items() if cells(task) <= 300]
    limit = 9 * len(chosen)
else:
    chosen = list(tasks)[int(part) :: 4]
    limit = 30 * len(chosen)
folder = Path(scratch, f"tasks-{part}")
folder.mkdir(parents=True)
for file in chosen:
    shutil.copy(file, folder)
with ThreadPoolExecutor() as pool:
    list(pool.map(solve, range(2), checkouts))
