"""Why test inputs were missed."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from arckit import plots
from arckit.lab.runs import score
from arckit.pictures import Panel, panels
from arckit.run.report import Run
from arckit.support.errors import printable
from arckit.support.table import Table
from arckit.tasks.task import Task, TaskSet

RIGHT = "right"
CAUSES = ("ranked third or lower", "wrong shape", "never found", "not attempted")


def verdict(run: Run, task: Task, test: int) -> str:
    result = run.results.get(task.id)
    if not result or (result.problems and not result.candidates[test]):
        return "not attempted"
    answer, rivals = task.test[test].grids[-1], result.candidates[test]
    for place, candidate in enumerate(rivals):
        if np.array_equal(candidate.grid, answer):
            return RIGHT if place < 2 else "ranked third or lower"
    if rivals and all(candidate.grid.shape != answer.shape for candidate in rivals[:2]):
        return "wrong shape"
    return "never found"


def misses(run: Run) -> Table:
    """Test inputs by the cause of their miss, for all tasks and then for each family."""
    table = Table()
    for family, tasks in [("all", run.tasks), *_families(run.tasks).items()]:
        solved = score(replace(run, tasks=TaskSet(tasks)))
        counts = Counter(verdict(run, t, test) for t in tasks for test in range(len(t.test)))
        causes = {cause.capitalize(): counts[cause] for cause in CAUSES}
        table.append({"Family": family, "Tasks": len(tasks), "Solved": solved, **causes})
    return table


def _families(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """By the id without its final number, as in 1D-ARC and ConceptARC, if that groups them."""
    families = defaultdict(list)
    for task in tasks:
        families[re.sub(r"[-_ ]?\d+$", "", task.id)].append(task)
    return dict(sorted(families.items())) if 1 < len(families) <= len(tasks) / 2 else {}


def gallery(run: Run, most: int = 8) -> Figure:
    """Missed test inputs, each with its answer and both attempts."""
    lines, submission = [], run.submission
    for task in run.tasks:
        shown = panels(task, submission[task.id])[len(task.train) :]
        for test, (question, attempts) in enumerate(zip(shown[::2], shown[1::2], strict=True)):
            if (cause := verdict(run, task, test)) != RIGHT:
                given, answer = (panel.grid for panel in question)
                lines.append([Panel(task.id, given), Panel(cause.capitalize(), answer), *attempts])
    if not lines:
        (figure := plots.Picture(figsize=(3, 0.4))).suptitle("Nothing was missed.")
        return figure
    spread = np.unique(np.linspace(0, len(lines) - 1, most).astype(int))
    return plots.draw([lines[index] for index in spread], f"{len(spread)} of {len(lines)} misses")


def programs(run: Run, task_id: str) -> str:
    """The program behind each of a task's attempts, as text that is safe to print."""
    lines, result = [], run.results.get(run.tasks.find(task_id).id)
    for test, rivals in enumerate(result.candidates if result else ()):
        for place, candidate in enumerate(rivals[:2], 1):
            if best := max(candidate.programs, key=lambda program: program.fits, default=None):
                fitting = f"{candidate.verified} of its {len(candidate.programs)} programs fit"
                lines += [
                    f"# test[{test}], attempt {place}: {fitting}",
                    *best.code.splitlines(),
                    "",
                ]
    return (
        "\n".join(printable(line.expandtabs(4)) for line in lines) or "No program gave an answer."
    )
