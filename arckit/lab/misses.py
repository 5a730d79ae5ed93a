"""Show what a run got wrong, and why."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from matplotlib.figure import Figure

from arckit import plots
from arckit.candidates import Candidate
from arckit.lab.evidence import program_lines
from arckit.lab.scores import score, submitted
from arckit.pictures import Panel, attempt_panels
from arckit.run.report import Run
from arckit.submission import check_scorable
from arckit.support.table import Table
from arckit.tasks.task import Task


class Outcome(StrEnum):
    """One of these became of each test input."""

    SOLVED = "Solved"
    RANKED_LOW = "Ranked third or lower"
    WRONG_SHAPE = "Wrong shape"
    NEVER_FOUND = "Never found"
    NO_CANDIDATE = "No candidate"
    NOT_ATTEMPTED = "Not attempted"
    ANSWERED = "Answered"  # The test output is not known.


_CAUSES = [each for each in Outcome if each not in (Outcome.SOLVED, Outcome.ANSWERED)]


def misses(run: Run) -> Table:
    """Count the missed test inputs by cause, for all tasks and then for each family."""
    table = Table()
    for family, tasks in [("all", run.tasks), *_families(run.tasks).items()]:
        row = {"Family": family, "Tasks": len(tasks), "Solved": score(run, tasks)}
        counts = Counter(outcome for task in tasks for outcome in outcomes(run, task))
        table.append(row | {cause.value: counts[cause] for cause in _CAUSES})
    return table


def gallery(run: Run, most: int = 8) -> Figure:
    """Draw up to `most` missed test inputs, each with its answer and both attempts."""
    rows = []
    for task in run.tasks:
        check_scorable(task)
        tests = zip(task.test, submitted(run, task), outcomes(run, task), strict=True)
        for pair, attempts, outcome in tests:
            if outcome in _CAUSES:
                truth = [Panel(task.id, pair.input), Panel(outcome, pair.grids[-1])]
                rows.append(truth + attempt_panels(attempts, pair.output))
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
    return "\n".join(lines)


def _listing(candidate: Candidate, title: str) -> list[str]:
    if not candidate.programs:
        return []
    heading = f"# {title}: {candidate.verified} of its {len(candidate.programs)} programs fit"
    return [heading, *program_lines(candidate), ""]


def outcomes(run: Run, task: Task) -> list[Outcome]:
    """Return what became of each of the task's test inputs."""
    return [_outcome(run, task, test) for test in range(len(task.test))]


def _outcome(run: Run, task: Task, test: int) -> Outcome:
    answer = task.test[test].output
    attempts = submitted(run, task)[test]
    if answer is not None and any(np.array_equal(grid, answer) for grid in attempts):
        return Outcome.SOLVED
    result = run.results.get(task.id)
    if not result:
        return Outcome.NOT_ATTEMPTED
    rivals = result.candidates[test]
    if not rivals:
        return Outcome.NOT_ATTEMPTED if result.problems else Outcome.NO_CANDIDATE
    if answer is None:
        return Outcome.ANSWERED
    if any(np.array_equal(rival.grid, answer) for rival in rivals):
        return Outcome.RANKED_LOW
    if all(rival.grid.shape != answer.shape for rival in rivals[:2]):
        return Outcome.WRONG_SHAPE
    return Outcome.NEVER_FOUND


def _families(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """Group tasks by their id without its final number, as 1D-ARC and ConceptARC name them."""
    families = defaultdict(list)
    for task in tasks:
        families[re.sub(r"[-_ ]?\d+$", "", task.id)].append(task)
    ids_name_families = 1 < len(families) <= len(tasks) / 2
    return dict(sorted(families.items())) if ids_name_families else {}
