"""Show what a run got wrong, and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from arckit import plots
from arckit.candidates import Candidate
from arckit.lab.scores import score
from arckit.pictures import Panel, attempt_panels
from arckit.run.report import Run
from arckit.submission import check_scorable
from arckit.support.errors import printable
from arckit.support.table import Table
from arckit.tasks.task import Task

_RANKED_LOW = "Ranked third or lower"
_WRONG_SHAPE = "Wrong shape"
_NEVER_FOUND = "Never found"
_NOT_ATTEMPTED = "Not attempted"
_CAUSES = (_RANKED_LOW, _WRONG_SHAPE, _NEVER_FOUND, _NOT_ATTEMPTED)


def misses(run: Run) -> Table:
    """Count the missed test inputs by cause, for all tasks and then for each family."""
    table = Table()
    for family, tasks in [("all", run.tasks), *_families(run.tasks).items()]:
        row = {"Family": family, "Tasks": len(tasks), "Solved": score(run, tasks)}
        counts = Counter(
            _cause_of_miss(run, task, test) for task in tasks for test in range(len(task.test))
        )
        table.append(row | {cause: counts[cause] for cause in _CAUSES})
    return table


def gallery(run: Run, most: int = 8) -> Figure:
    """Draw up to `most` missed test inputs, each with its answer and both attempts."""
    submission = run.submission
    rows = []
    for task in run.tasks:
        check_scorable(task)
        for test, pair in enumerate(task.test):
            cause = _cause_of_miss(run, task, test)
            if cause:
                attempts = attempt_panels(submission[task.id][test], pair.output)
                rows.append([Panel(task.id, pair.input), Panel(cause, pair.grids[-1]), *attempts])
    if not rows:
        figure = plots.Picture(figsize=(3, 0.4))
        figure.suptitle("Nothing was missed.")
        return figure
    evenly_spaced = np.unique(np.linspace(0, len(rows) - 1, most).astype(int))
    shown = [rows[index] for index in evenly_spaced]
    return plots.draw(shown, f"{len(shown)} of {len(rows)} misses")


def programs(run: Run, task_id: str) -> str:
    """Return the program behind each of a task's attempts, as text that is safe to print."""
    result = run.results.get(run.tasks.find(task_id).id)
    rankings = result.candidates if result else []
    lines = []
    for test, rivals in enumerate(rankings):
        for attempt, candidate in enumerate(rivals[:2], 1):
            lines += _listing(candidate, f"test[{test}], attempt {attempt}")
    if not lines:
        return "No program gave an answer."
    return "\n".join(printable(line.expandtabs(4)) for line in lines)


def _listing(candidate: Candidate, title: str) -> list[str]:
    if not candidate.programs:
        return []
    best = max(candidate.programs, key=lambda program: program.fits)
    heading = f"# {title}: {candidate.verified} of its {len(candidate.programs)} programs fit"
    return [heading, *best.code.splitlines(), ""]


def _cause_of_miss(run: Run, task: Task, test: int) -> str | None:
    """Return why this test input was missed, or None if it was solved."""
    result = run.results.get(task.id)
    if not result or (result.problems and not result.candidates[test]):
        return _NOT_ATTEMPTED
    answer = task.test[test].grids[-1]
    rivals = result.candidates[test]
    is_right = [np.array_equal(rival.grid, answer) for rival in rivals]
    if any(is_right[:2]):
        return None
    if any(is_right):
        return _RANKED_LOW
    if rivals and all(rival.grid.shape != answer.shape for rival in rivals[:2]):
        return _WRONG_SHAPE
    return _NEVER_FOUND


def _families(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """Group tasks by their id without its final number, as 1D-ARC and ConceptARC name them."""
    families = defaultdict(list)
    for task in tasks:
        families[re.sub(r"[-_ ]?\d+$", "", task.id)].append(task)
    ids_name_families = 1 < len(families) <= len(tasks) / 2
    return dict(sorted(families.items())) if ids_name_families else {}
