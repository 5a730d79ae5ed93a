"""Compare the speed of training, search and scoring with that of a release's checkout.

Run it in the root of a clone, as `python -m benchmarks.release CHECKOUT`.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import arckit
from arckit import InputError, RunError, Task, TaskSet
from arckit.support.files import PathLike, write_json
from arckit.support.settings import Settings
from arckit.support.table import Table

CLONE = Path(__file__).parents[1]
# Both copies do the same work, whatever their presets say, and no training stops early.
_SETTINGS = {
    "train.sequences": 64,
    "train.max_tokens": 512,
    "train.good_loss": 0,
    "train.known_loss": 0,
}

_Reply = dict[str, Any]  # It holds the `seconds` by part, and the `answers`.


@dataclass(frozen=True)
class _Copy:
    """A process has imported one copy of arckit, and waits for something to time."""

    folder: Path
    process: "subprocess.Popen[str]"

    def time(self, task_id: str | None) -> _Reply:
        print(json.dumps(task_id), file=self.process.stdin, flush=True)
        return self.reply()

    def reply(self) -> _Reply:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise RunError(f"{self.folder}: its timing has failed; the error is shown above")
        return dict(json.loads(line))


def compare_with_release(
    release: PathLike,
    tasks: Sequence[Task],
    settings: Settings | None = None,
    repeats: int = 3,
    model: str = "starter",
    threads: int = 1,
) -> Table:
    """Time the library's calls and `solve` in both copies. A ratio below 1 means we are faster.

    The copies alternate, so that a change in the machine's load hits both. Of the `repeats` of
    each piece of work, the fastest counts. For `starter`, both load the release's.
    """
    if model == "starter":
        model = str(Path(release, "arckit/llm/starter").expanduser().resolve())
    with TemporaryDirectory() as folder:
        tasks_file = Path(folder, "tasks.json")
        write_json(tasks_file, TaskSet(tasks).to_json())
        job: dict[str, Any] = {"tasks": str(tasks_file), "model": model, "threads": threads}
        job["settings"] = {**_SETTINGS, **(settings or {})}
        with _started(Path(release), job) as theirs, _started(CLONE, job) as ours:
            library = _compare("library", ours, theirs, [task.id for task in tasks], repeats)
            whole_run = _compare("solve", ours, theirs, [None], repeats)
    return Table(library + whole_run)


def importing(checkout: Path) -> dict[str, str]:
    """Return the environment variables with which Python imports this checkout's arckit."""
    folder = checkout.expanduser().resolve()
    if not (folder / "arckit" / "__init__.py").exists():
        raise InputError(f"{folder}: no arckit/__init__.py, so not a checkout of arckit")
    # With a safe path, no worker imports the arckit of the working directory.
    return {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}


@contextmanager
def _started(folder: Path, job: dict[str, Any]) -> Iterator[_Copy]:
    folder = folder.expanduser().resolve()
    script = Path(__file__).with_name("timed_calls.py")
    with subprocess.Popen(
        [sys.executable, str(script), json.dumps(job)],
        env=os.environ | importing(folder),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        copy = _Copy(folder, process)
        imported = Path(copy.reply()["file"])
        if imported.parents[1] != folder:
            raise RunError(f"{folder}: Python imported {imported} in its place")
        yield copy


def _compare(
    name: str, ours: _Copy, theirs: _Copy, requests: Sequence[str | None], repeats: int
) -> list[dict[str, object]]:
    our_replies: list[list[_Reply]] = [[] for _ in requests]
    their_replies: list[list[_Reply]] = [[] for _ in requests]
    sides = [(ours, our_replies), (theirs, their_replies)]
    for _ in range(repeats):
        for index, request in enumerate(requests):
            sides.reverse()  # Neither copy always goes first.
            for copy, replies in sides:
                replies[index].append(copy.time(request))

    rows: list[dict[str, object]] = []
    for part in our_replies[0][0]["seconds"]:
        our_seconds = _fastest(our_replies, part)
        their_seconds = _fastest(their_replies, part)
        rows.append(
            {
                "work": f"{name}, {part}",
                "our seconds": our_seconds,
                "the release's": their_seconds,
                "ratio": our_seconds / their_seconds if their_seconds else "",
                "same answers": _answers(our_replies) == _answers(their_replies),
            }
        )
    return rows


def _fastest(replies: list[list[_Reply]], part: str) -> float:
    """Sum the fastest repeat of each request."""
    return float(sum(min(reply["seconds"][part] for reply in repeated) for repeated in replies))


def _answers(replies: list[list[_Reply]]) -> list[Any]:
    return [reply["answers"] for repeated in replies for reply in repeated]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", metavar="CHECKOUT")
    parser.add_argument("--tasks", help="a path or a dataset; default: generated tasks")
    parser.add_argument("--count", type=int, default=4, help="of the tasks; default: 4")
    parser.add_argument("--repeats", type=int, default=3, help="default: 3")
    parser.add_argument("--settings", type=json.loads, help="a JSON object with dotted keys")
    options = parser.parse_args()
    try:
        if options.tasks:
            tasks = arckit.load_tasks(options.tasks)[: options.count]
        else:
            tasks = arckit.Arc2D(sides=(5,)).tasks(options.count)
        print(compare_with_release(options.release, tasks, options.settings, options.repeats))
    except (InputError, RunError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
