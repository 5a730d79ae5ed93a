"""Choose the pairs that a stage may see, and keep track of those that it has seen."""

from collections.abc import Sequence

from arckit.config import Config
from arckit.support.seeds import stable_hash
from arckit.tasks.load import load_tasks
from arckit.tasks.task import Pair, Task


def training_tasks(config: Config) -> Sequence[Task]:
    return load_tasks(config.hrm.training_tasks) if config.hrm.training_tasks else ()


def finetuning_tasks(evaluation: Sequence[Task], training: Sequence[Task]) -> list[Task]:
    """Return both sets, less every pair that would answer one of the evaluation's test inputs.

    Public training sets hold tasks of other evaluation sets, test outputs and all.
    """
    questions = [task.without_answers() for task in evaluation]
    asked = {pair.fingerprint for task in questions for pair in task.test}

    def safe(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
        return tuple(pair for pair in pairs if Pair(pair.input).fingerprint not in asked)

    cleaned = [Task(task.id, safe(task.train), safe(task.test)) for task in training]
    return questions + [task for task in cleaned if task.train]


def fingerprints(task: Task) -> set[int]:
    """Return the hashes of the pairs that training on this task shows to the model.

    A test pair also goes by its input alone, as a later run may not have its output.
    """
    whole_pairs = {pair.fingerprint for pair in task.answered_pairs}
    test_inputs = {Pair(pair.input).fingerprint for pair in task.test if pair.output is not None}
    return whole_pairs | test_inputs


def identify_pairs(tasks: Sequence[Task]) -> str:
    """Describe for a manifest all that there is to learn from these tasks."""
    pairs = [[pair.fingerprint for pair in task.train + task.test] for task in tasks]
    return f"{len(tasks)} tasks with hash {stable_hash(pairs)[:16]}"
