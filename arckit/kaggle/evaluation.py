"""An evaluation scores tasks whose answers are known. Only the kernel of `--evaluate` has this."""

import os
from pathlib import Path

from arckit.kaggle.inputs import PUBLIC_FILE, find_input, input_path
from arckit.support.errors import warn
from arckit.support.files import PathLike
from arckit.tasks.load import load_tasks
from arckit.tasks.task import TaskSet

_PUBLIC_SOLUTIONS = "arc-agi_evaluation_solutions.json"


def tasks_to_score(
    competition: str, tasks: PathLike | None, solutions: PathLike | None, limit: int | None
) -> TaskSet:
    """Load the given tasks, or else the competition's public evaluation tasks."""
    path = _located(tasks) if tasks else find_input(PUBLIC_FILE, competition)
    if solutions:
        solutions = _located(solutions)
    elif not tasks:
        solutions = path.with_name(_PUBLIC_SOLUTIONS)

    chosen = load_tasks(path, solutions)[:limit]
    print(f"This is an evaluation with the real settings, on {len(chosen)} tasks of {path.name}.")
    if not chosen.has_answers:
        warn([f"{path}: has no test outputs, so there will be no score"])
    return chosen


def _located(given: PathLike) -> Path:
    """A path that is not there as it stands begins with a dataset, as in `owner/slug/file`."""
    name, colon, split = os.fspath(given).partition(":")
    path = Path(name)
    if path.is_absolute() or path.exists() or len(path.parts) < 2:
        return Path(given)
    owner, slug, *rest = path.parts
    return Path(f"{input_path(f'{owner}/{slug}').joinpath(*rest)}{colon}{split}")
