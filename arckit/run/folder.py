"""The run folder: results, the journal of each node, and the submission made from them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from arckit.answers.candidates import Result
from arckit.answers.submissions import make_submission
from arckit.run.process import Node
from arckit.support.errors import InputError, NewerFormat
from arckit.support.files import read_as, safe_name, write_versioned
from arckit.support.seeds import stable_hash
from arckit.tasks.task import TaskSet

MANIFEST, SUBMISSION, REPORT = "run.json", "submission.json", "report.json"
_RESERVE = 8 * 2**20  # bytes held back, so that a full disk still takes the last submission
T = TypeVar("T")
OnPublish = Callable[[Mapping[str, Result]], None]


@dataclass(frozen=True)
class Incident:
    subject: str  # "task ID", "training N", "worker N" or a file
    cause: str
    message: str
    action: str


@dataclass
class Journal:
    """What a node remembers from one start to the next, beside the results."""

    shares: list[list[str]] = field(default_factory=list)  # the shards, which adapters fit
    training: dict[int, dict[str, Any]] = field(default_factory=dict)  # joint, by shard
    solver: dict[str, Any] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    seconds: float = 0


class RunFolder:
    """A write that fails is noted and tried again later; the run goes on from memory."""

    def __init__(
        self, path: Path, tasks: TaskSet, node: Node, on_publish: OnPublish | None = None
    ) -> None:
        self.path, self.tasks, self.node, self._on_publish = path, tasks, node, on_publish
        self.checkpoints, self.submission = path / "checkpoints", path / SUBMISSION
        for name in ("candidates", "checkpoints", "logs", "nodes"):
            (path / name).mkdir(exist_ok=True)
        self.journal = Journal()
        self.journal = self._recover(self._journal_path(node.rank), Journal) or self.journal
        self.results: dict[str, Result] = {}
        self._unsaved: set[str] = set()
        self._seen: dict[str, int] = {}  # when each result file was last changed
        self._collect()
        self._reserve = path / f".reserve-{node.rank}"
        self.publish()
        self.attempt(self._reserve, lambda path: path.write_bytes(bytes(_RESERVE)))

    def log(self, worker: int) -> Path:
        prefix = f"node-{self.node.rank}-" if self.node.count > 1 else ""
        return self.path / "logs" / f"{prefix}worker-{worker}.log"

    def add(self, result: Result) -> None:
        self.results[result.task_id] = result
        self._unsaved.add(result.task_id)
        self._save_result(result.task_id)

    def publish(self) -> None:
        """Bring the submission and everything else on disk up to date."""
        self.attempt(self.submission, self._write_submission)
        for task_id in sorted(self._unsaved):
            self._save_result(task_id)
        self.attempt(
            self._journal_path(self.node.rank), partial(write_versioned, data=self.journal)
        )

    def close(self) -> None:
        self._reserve.unlink(missing_ok=True)
        self.publish()

    def abandon(self) -> None:
        """After a refusal. With nothing saved, the corrected command may use the folder."""
        if not self.results and not any(self.checkpoints.glob("*.safetensors")):
            self._journal_path(self.node.rank).unlink(missing_ok=True)
            for name in (SUBMISSION, REPORT, MANIFEST):
                (self.path / name).unlink(missing_ok=True)

    def journals(self) -> list[Journal]:
        """Of every node that has started."""
        ranks = (rank for rank in range(self.node.count) if rank != self.node.rank)
        others = (self._recover(self._journal_path(rank), Journal) for rank in ranks)
        return [self.journal, *filter(None, others)]

    def note(self, incident: Incident) -> None:
        self.journal.incidents.append(incident)

    def attempt(self, path: Path, write: Callable[[Path], object]) -> bool:
        try:
            write(path)
        except OSError as error:
            incident = Incident("run folder", "not written", str(error.strerror), "retried")
            if incident not in self.journal.incidents:
                self.note(incident)
            return False
        return True

    def _write_submission(self, path: Path) -> None:
        # Under the lock, the node that writes last has seen all that the others saved.
        with FileLock(self.path / ".submission.lock", timeout=30):
            if self.node.count > 1:
                self._collect()
            make_submission(self.tasks, self.results).save(path)
        if self._on_publish:
            self._on_publish(self.results)

    def _save_result(self, task_id: str) -> None:
        if self.attempt(
            result_path(self.path, task_id), partial(write_versioned, data=self.results[task_id])
        ):
            self._unsaved.discard(task_id)

    def _collect(self) -> None:
        for task in self.tasks:
            path = result_path(self.path, task.id)
            with suppress(FileNotFoundError):
                changed = path.stat().st_mtime_ns
                if task.id not in self._unsaved and changed != self._seen.get(task.id):
                    self._seen[task.id] = changed
                    result = self._recover(path, Result)
                    if result and len(result.candidates) == len(task.test):
                        self.results[task.id] = result

    def _recover(self, path: Path, kind: type[T]) -> T | None:
        try:
            return read_as(kind, path) if path.exists() else None
        except NewerFormat:
            raise
        except InputError as error:
            cause = str(error).removeprefix(f"{path}: ")
            self.note(Incident(str(path.relative_to(self.path)), "unreadable", cause, "made anew"))
            return None

    def _journal_path(self, rank: int) -> Path:
        return self.path / "nodes" / f"{rank}.json"


def result_path(folder: Path, task_id: str) -> Path:
    # An id is the user's text. The hash keeps apart ids that differ only in case or symbols.
    return folder / "candidates" / f"{safe_name(task_id)}.{stable_hash(task_id)[:8]}.json"
