"""The run folder: results, each node's journal, and the submission made from them."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from arckit.candidates import Result
from arckit.run.worker import Node
from arckit.submission import make_submission
from arckit.support.errors import InputError, NewerFormat, RunError, one_line
from arckit.support.files import (
    discard,
    read_as,
    read_json,
    read_versioned,
    replacing,
    safe_name,
    write_json,
    write_versioned,
)
from arckit.support.seeds import stable_hash
from arckit.tasks.task import Task, TaskSet, identify

MANIFEST, SUBMISSION, REPORT = "run.json", "submission.json", "report.json"
_FOLDERS = ("candidates", "checkpoints", "logs", "nodes")
_RESERVE = 8 * 2**20  # bytes held back, so that a full disk still takes the last submission
T = TypeVar("T")
OnPublish = Callable[[Mapping[str, Result]], None]


@dataclass(frozen=True)
class Incident:
    subject: str  # "task ID", "training N", "worker N" or a file
    cause: str
    message: str
    action: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause} ({self.message})"


@dataclass
class Journal:
    """What a node remembers from one start to the next, beside the results."""

    shares: list[list[str]] = field(default_factory=list)  # the shards, which adapters fit
    training: dict[int, dict[str, Any]] = field(default_factory=dict)  # joint, by shard
    solver: dict[str, Any] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)
    seconds: float = 0
    measurements: list[dict[str, Any]] = field(default_factory=list)  # for each worker's start


class RunFolder:
    """A write that fails is noted and tried again later; the run goes on from memory."""

    def __init__(
        self, path: Path, tasks: TaskSet, node: Node, on_publish: OnPublish | None = None
    ) -> None:
        self.path, self.tasks, self.node, self._on_publish = path, tasks, node, on_publish
        self.checkpoints, self.submission = path / "checkpoints", path / SUBMISSION
        self._manifest = (path / MANIFEST).read_bytes()
        self._failures: dict[Path, str] = {}  # why each file's last write failed
        self._make(path / MANIFEST)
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

    def take_adapters(self, other: Path, is_joint: bool) -> str | None:
        """Link another run's adapters, and for joint ones take its shards. Returns any warning."""
        found = list(other.glob(f"checkpoints/{'joint' if is_joint else 'adapter'}-*.safetensors"))
        if is_joint and not self.journal.shares:
            theirs = read_as(Journal, other / "nodes" / f"{self.node.rank}.json")
            self.journal.shares = theirs.shares
        for path in found:
            if not (own := self.checkpoints / path.name).exists():
                try:
                    own.hardlink_to(path)  # safe, as a checkpoint is replaced and never rewritten
                except OSError:
                    shutil.copyfile(path, own)
        return None if found else f"{other} has no adapters; it needed train.keep_adapters=true"

    def publish(self) -> None:
        """Bring the submission and everything else on disk up to date."""
        if not all((self.path / name).exists() for name in (MANIFEST, *_FOLDERS)):
            self._unsaved |= self.results.keys()  # someone has deleted it
            self.attempt(self.path / MANIFEST, self._make)
        self.attempt(self.submission, self._write_submission)
        for task_id in sorted(self._unsaved):
            self._save_result(task_id)
        self.save(self._journal_path(self.node.rank), self.journal)

    def close(self) -> None:
        discard(self._reserve)
        self._failures.pop(self._reserve, None)
        self.publish()

    def conclude(self, report: dict[str, Any]) -> None:
        """Write the report. If anything is still not saved, try elsewhere, and say so."""
        self.attempt(self.path / REPORT, lambda path: write_json(path, report, indent=1))
        if not self._failures:
            return
        names = [path.name for path in self._failures if path.parent == self.path]
        names += [f"the results of {len(self._unsaved)} tasks"] if self._unsaved else []
        lost = f"{self.path}: could not save {', '.join(names) or 'its journal'}"
        lost += f" ({next(iter(self._failures.values()))})"
        for parent in (Path.cwd, Path.home, tempfile.gettempdir):
            with suppress(OSError, RuntimeError):
                other = self._rescue(Path(parent()), report)
                break
        else:
            raise RunError(f"{lost}, and no other folder takes them")
        raise RunError(f"{lost}; all but the adapters is saved in {other}")

    def _rescue(self, parent: Path, report: dict[str, Any]) -> Path:
        other = Path(tempfile.mkdtemp(prefix="arckit-rescued-", dir=parent))
        try:
            self._make(other / MANIFEST)
            make_submission(self.tasks, self.results).save(other / SUBMISSION)
            write_json(other / REPORT, report, indent=1)
            for task_id, result in self.results.items():
                write_versioned(result_path(other, task_id), result)
        except OSError:
            shutil.rmtree(other, ignore_errors=True)
            raise
        return other

    def _make(self, manifest: Path) -> None:
        for name in _FOLDERS:
            manifest.with_name(name).mkdir(parents=True, exist_ok=True)
        if not manifest.exists():
            with replacing(manifest) as partial:
                partial.write_bytes(self._manifest)

    def abandon(self) -> None:
        """After a refusal. With nothing saved, the corrected command may use the folder."""
        if not self.results and not any(self.checkpoints.glob("*.safetensors")):
            discard(self._journal_path(self.node.rank))
            for name in (SUBMISSION, REPORT, MANIFEST):
                discard(self.path / name)

    def journals(self) -> list[Journal]:
        """Of every node that has started."""
        ranks = (rank for rank in range(self.node.count) if rank != self.node.rank)
        others = (self._recover(self._journal_path(rank), Journal) for rank in ranks)
        return [self.journal, *filter(None, others)]

    def note(self, incident: Incident) -> None:
        self.journal.incidents.append(incident)

    def save(self, path: Path, data: object) -> bool:
        return self.attempt(path, partial(write_versioned, data=data))

    def attempt(self, path: Path, write: Callable[[Path], object]) -> bool:
        try:
            write(path)
            self._failures.pop(path, None)
        except OSError as error:
            self._failures[path] = cause = error.strerror or one_line(error)
            incident = Incident("run folder", "not written", cause, "retried")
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
        if self.save(result_path(self.path, task_id), self.results[task_id]):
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


def tasks_of(folder: Path, tasks: TaskSet) -> TaskSet | None:
    """Those that the run was given, if they are all among `tasks`."""
    ids, manifest = read_json(folder / SUBMISSION), folder / MANIFEST
    own = TaskSet(task for task in tasks if isinstance(ids, dict) and task.id in ids)
    is_whole = manifest.exists() and read_versioned(manifest).get("tasks") == identify(own)
    return own if is_whole else None


def read_results(folder: Path, tasks: Sequence[Task]) -> dict[str, Result]:
    """Those that are there and whole."""
    results = {}
    for task in tasks:
        with suppress(InputError):
            results[task.id] = read_as(Result, result_path(folder, task.id))
    return results
