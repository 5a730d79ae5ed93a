"""The tasks of a stage: what it may see, and how they are recorded."""

from collections.abc import Iterator, Sequence

from arckit.config import Config
from arckit.seeds import stable_hash
from arckit.tasks.reading import load_tasks
from arckit.tasks.task import Pair, Task


def training_tasks(config: Config) -> Sequence[Task]:
    return load_tasks(config.hrm.training_tasks) if config.hrm.training_tasks else ()


def finetuning_tasks(evaluation: Sequence[Task], training: Sequence[Task]) -> list[Task]:
    """Both sets, less every pair that would answer one of the evaluation's test inputs.

    Public training sets hold tasks of other evaluation sets, test outputs and all.
    """
    questions = [task.without_answers() for task in evaluation]
    asked = {pair.fingerprint for task in questions for pair in task.test}

    def safe(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
        return tuple(pair for pair in pairs if Pair(pair.input).fingerprint not in asked)

    kept = (Task(task.id, safe(task.train), safe(task.test)) for task in training)
    return [*questions, *(task for task in kept if task.train)]


def traces(tasks: Sequence[Task]) -> Iterator[int]:
    """Hashes of what is learnt. A test pair also goes by its input, for when that is all we get."""
    for task in tasks:
        yield from (pair.fingerprint for pair in task.answered_pairs)
        yield from (Pair(pair.input).fingerprint for pair in task.test if pair.output is not None)


def identify_pairs(tasks: Sequence[Task]) -> str:
    """For a manifest: all that there is to learn from these tasks."""
    pairs = [[pair.fingerprint for pair in task.train + task.test] for task in tasks]
    return f"{len(tasks)} tasks with hash {stable_hash(pairs)[:16]}"
