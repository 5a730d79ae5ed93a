"""These are made-up runs for the tests of the lab."""

from pathlib import Path

from helpers import grid

from arckit import Candidate, Pair, Result, Run, Task, TaskSet

RIGHT = grid([1])
WRONG = grid([2])
ALSO_WRONG = grid([3])
WIDE = grid([1, 1])


def task_named(name):
    """Return a task whose answer is `RIGHT`, and that equals no task of another name."""
    digits = [int(digit) for letter in name for digit in str(ord(letter))]
    return Task(name, [Pair([digits], RIGHT)], [Pair(WRONG, RIGHT)])


def made_up(name="made-up", **rankings):
    """Return a run with these grids or candidates for each task. None gives it no result."""
    results = {
        task_id: Result(task_id, [[_as_candidate(answer) for answer in answers]])
        for task_id, answers in rankings.items()
        if answers is not None
    }
    return Run(Path(name), TaskSet(map(task_named, rankings)), results, {"warnings": []})


def _as_candidate(answer):
    return answer if isinstance(answer, Candidate) else Candidate(answer, {0: -1.0})


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
