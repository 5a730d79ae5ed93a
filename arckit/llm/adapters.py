"""The solver keeps track of its trained weights here, in memory and in the run's checkpoints.

An adapter is the weights that train, be they LoRA's or all. The tasks of a shard share one, and a
task may have its own on top of that. Every job begins by loading the adapter that it needs, and
one is recorded only once its training has ended, so a job that fails leaves nothing behind.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from arckit.candidates import TrainingRecord
from arckit.llm.model import Model
from arckit.neural.checkpoints import (
    Weights,
    checkpoint_in,
    has_room,
    read_checkpoint,
    save_checkpoint,
    snapshot,
)
from arckit.support.files import discard
from arckit.tasks.task import Task


class Adapters:
    def __init__(self, model: Model, folder: Path | None) -> None:
        self._model = model
        self._folder = folder
        self.forget_shard()

    def forget_shard(self) -> None:
        self.shard: Sequence[Task] = ()
        self.chain: list[str] = []  # the tasks that sequential training has gone through
        self._joint_sequences = 0.0  # for each task
        self._shared: Weights | None = None  # None stands for the initial weights

    def is_for(self, shard: Sequence[Task]) -> bool:
        return [task.id for task in shard] == [task.id for task in self.shard]

    def set_shared(self, joint_sequences: float = 0) -> None:
        """Make the model's present weights those from which each task of the shard starts."""
        self._shared = snapshot(self._model.trainable)
        self._joint_sequences = joint_sequences

    def load_shared(self) -> TrainingRecord:
        self._model.reset(self._shared)
        return TrainingRecord(joint=self._joint_sequences)

    def load(self, task: Task) -> TrainingRecord:
        """Load the task's kept adapter or else the shared one, and return its training so far."""
        path = self.checkpoint("adapter", [task])
        if not (path and path.exists()):
            return self.load_shared()
        kept = read_checkpoint(path)
        self._model.reset(kept.weights)
        return TrainingRecord(**kept.notes["learnt"])

    def keep(self, task: Task, record: TrainingRecord, is_wanted: bool) -> TrainingRecord:
        """Save a new adapter if it is wanted and the disk has room, and say so in its record."""
        path = self.checkpoint("adapter", [task])
        if record.is_kept or not path:
            return record
        kept = replace(record, is_kept=True)
        is_affordable = is_wanted and (path.exists() or self.has_room(path))
        if is_affordable and save_checkpoint(path, self._model.trainable, [], learnt=asdict(kept)):
            return kept
        discard(path)  # an older adapter is weaker than the result
        return record

    def has_room(self, path: Path) -> bool:
        return has_room(path, self.bytes_each)

    @property
    def bytes_each(self) -> int:
        return sum(weight.nbytes for weight in self._model.trainable.values())

    def resume_chain(self) -> None:
        """Catch up with sequential training, which another worker may have taken further."""
        path = self.checkpoint("sequence", self.shard)
        if path and path.exists():
            saved = read_checkpoint(path)
            self._shared = saved.weights
            self.chain = saved.notes["learnt"]

    def extend_chain(self, task: Task) -> None:
        self.set_shared()
        self.chain.append(task.id)
        path = self.checkpoint("sequence", self.shard)
        if path:
            save_checkpoint(path, self._model.trainable, [], learnt=self.chain)

    def checkpoint(self, kind: str, tasks: Sequence[Task]) -> Path | None:
        return checkpoint_in(self._folder, kind, tasks)
