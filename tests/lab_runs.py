"""These are made-up runs for the tests of the lab."""

import math
from pathlib import Path

from helpers import grid

from arckit import Candidate, Pair, Program, Result, Run, Task, TaskSet, View, solve

RIGHT = grid([1])
WRONG = grid([2])
ALSO_WRONG = grid([3])
WIDE = grid([1, 1])
ODD_IDS = [
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>",
    "\"'`&amp; {{ 1 + 1 }} $x$",
    "line\u2028break",
    "__proto__",
    "constructor",
    "100% #1",
]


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


def two_stages(tasks, out="staged"):
    """Run a stage that ranks the answer third, and then one whose program gives a new grid."""

    def searcher(task):
        rivals = [Candidate(WRONG, {0: -0.1}), Candidate(ALSO_WRONG, {0: -0.2})]
        rivals.append(Candidate(RIGHT, {1: math.log(0.25)}, {0: -30.0, 1: -20.0}))
        return Result(task.id, [rivals], [View()] * 4, [View()] * 2, losses=[2.0, 1.0, 0.5])

    def writer(task):
        written = Candidate(WIDE, programs=[Program("print('</script>')", fits=False)])
        return Result(task.id, [[written, Candidate(WRONG, scores={0: -1.0})]], [View()])

    stages = [{"settings": {"solver": solver}} for solver in (searcher, writer)]
    return solve(tasks, stages=stages, out=out, workers=0)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
