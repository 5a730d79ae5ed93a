"""Time training, search and scoring in whichever copy of arckit this process imports.

`release.py` starts this script once for each copy, so it may use public names only. It reads one
request a line from standard input, and answers each with one line of JSON.
"""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

import arckit

VIEWS = 8
CUTOFF = 0.05


def time_library(model: arckit.Model, task: arckit.Task) -> dict[str, Any]:
    """Train on one task, search and score, as a user of the library does."""
    model.reset()
    views = arckit.augment(task, VIEWS)
    _, training = _timed(lambda: model.finetune(task))
    candidates, search = _timed(lambda: model.search(task, views, CUTOFF))
    found = [candidate.grid for candidate in candidates]
    # The test input is scored too, so that there is work even if the search found nothing.
    _, scoring = _timed(lambda: model.score(task, [*found, task.test[0].input], views))
    seconds = {"training": training, "search": search, "scoring": scoring}
    return {"seconds": seconds, "answers": [grid.tolist() for grid in found]}


def time_solve(job: dict[str, Any]) -> dict[str, Any]:
    """Solve all the tasks with one worker, and take the seconds from the report."""
    with TemporaryDirectory() as folder:
        options = {"model": job["model"], "settings": job["settings"]}
        run = arckit.solve(job["tasks"], out=folder, workers=1, **options)
    names = {"train": "training", "search": "search", "score": "scoring", "total": "in all"}
    seconds = {name: run.report["seconds"][part] for part, name in names.items()}
    return {"seconds": seconds, "answers": run.submission.to_json()}


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, perf_counter() - start


def main() -> None:
    job = json.loads(sys.argv[1])
    replies = sys.stdout
    with redirect_stdout(sys.stderr):
        torch.set_num_threads(job["threads"])
        tasks = arckit.load_tasks(job["tasks"])
        model = arckit.load_model(job["model"], settings=job["settings"])
        time_library(model, tasks[0])  # This warms up.
        print(json.dumps({"file": arckit.__file__}), file=replies, flush=True)
        for line in sys.stdin:
            task_id = json.loads(line)  # None asks for a whole run.
            reply = time_solve(job) if task_id is None else time_library(model, tasks[task_id])
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
