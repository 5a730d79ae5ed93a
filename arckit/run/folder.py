"""The run folder holds the results, each node's journal, and the submission made from them."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from arckit.candidates import Result
from arckit.run.journal import Incident, Journal
from arckit.run.machine import Node
from arckit.run.reads import READS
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

MANIFEST = "run.json"
SUBMISSION = "submission.json"
REPORT = "report.json"
# A folder without a manifest must have none of these, as they would not be ours.
OUTPUTS = (
    SUBMISSION,
    REPORT,
    READS,
    "nodes/[0-9].json",
    "nodes/[0-9][0-9].json",
    "nodes/stages.json",
)
_FOLDERS = ("candidates", "checkpoints", "logs", "nodes")
OWN_NAMES = (MANIFEST, SUBMISSION, REPORT, READS, *_FOLDERS, "stages")
_RESULTS = "candidates/*." + "[0-9a-f]" * 8 + ".json"
_ADAPTERS = "*-" + "[0-9a-f]" * 16 + ".safetensors"
_RESERVE = 8 * 2**20  # bytes are held back, so that a full disk still takes the last submission
_PUBLISH_SECONDS = 2
_WRITING_SHARE = 0.02  # of the time at most, however large the submission is

T = TypeVar("T")
OnPublish = Callable[[Mapping[str, Result]], None]
Reporter = Callable[[], dict[str, Any]]


class RunFolder:
    """A write that fails is noted and tried again later, while the run goes on from memory."""

    def __init__(
        self, path: Path, tasks: TaskSet, node: Node, on_publish: OnPublish | None = None
    ) -> None:
        self.path = path
        self.tasks = tasks
        self.node = node
        self.checkpoints = path / "checkpoints"
        self.results: dict[str, Result] = {}
        self._on_publish = on_publish
        self._reserve = path / f".reserve-{node.rank}"
        self._copies: dict[str, bytes] = {}  # of the files that identify the job
        self._failures: dict[Path, str] = {}  # why each file's last write failed
        self._unsaved: set[str] = set()
        self._modified: dict[str, int] = {}  # when each result's file was last changed
        self._has_news = False
        self._publish_at = 0.0

        self.journal = Journal()  # this takes the incident if the stored one is damaged
        self.journal = self._recover(self._journal_path(node.rank), Journal) or self.journal
        self._make(path)
        self._collect()
        self.publish()
        self._try(self._reserve, lambda path: path.write_bytes(bytes(_RESERVE)))

    def log(self, worker: int) -> Path:
        prefix = f"node-{self.node.rank}-" if self.node.count > 1 else ""
        return self.path / "logs" / f"{prefix}worker-{worker}.log"

    def add(self, result: Result) -> None:
        self.results[result.task_id] = result
        self._unsaved.add(result.task_id)
        self._save_result(result.task_id)

    def save(self, path: Path, data: object) -> bool:
        return self._try(path, partial(write_versioned, data=data))

    def take_adapters(self, other: Path, is_joint: bool) -> str | None:
        """Link another run's adapters, and for joint ones take its shards. Return any warning."""
        found = list(other.glob(f"checkpoints/{'joint' if is_joint else 'adapter'}-*.safetensors"))
        if is_joint and not self.journal.shares:
            theirs = read_as(Journal, other / "nodes" / f"{self.node.rank}.json")
            self.journal.shares = theirs.shares
        for path in found:
            own = self.checkpoints / path.name
            if not own.exists():
                try:
                    own.hardlink_to(path)  # safe, as a checkpoint is replaced and never rewritten
                except OSError:
                    shutil.copyfile(path, own)
        return None if found else f"{other} has no adapters; it needed train.keep_adapters=true"

    def mark_news(self) -> None:
        self._has_news = True

    def publish_if_due(self) -> None:
        began = time.monotonic()
        if self._has_news and began >= self._publish_at:
            self._has_news = False
            self.publish()
            pause = max(_PUBLISH_SECONDS, (time.monotonic() - began) / _WRITING_SHARE)
            self._publish_at = began + pause

    def publish(self) -> None:
        """Bring the submission and everything else on disk up to date."""
        if not all((self.path / name).exists() for name in (MANIFEST, *_FOLDERS)):
            self._unsaved |= self.results.keys()  # someone has deleted the folder
            self._try(self.path / MANIFEST, lambda _: self._make(self.path))
        for name in (MANIFEST, READS):
            with suppress(OSError):
                self._copies[name] = (self.path / name).read_bytes()
        self._try(self.path / SUBMISSION, self._write_submission)
        for task_id in sorted(self._unsaved):
            self._save_result(task_id)
        self.save(self._journal_path(self.node.rank), self.journal)

    def close(self) -> None:
        discard(self._reserve)
        self._failures.pop(self._reserve, None)
        self.publish()

    def conclude(self, report: Reporter) -> None:
        """Write the report. If anything is still not saved, try elsewhere, and say so."""
        self._try(self.path / REPORT, partial(self._write_report, report))
        if not self._failures:
            return
        names = [path.name for path in self._failures if path.parent == self.path]
        if self._unsaved:
            names.append(f"the results of {len(self._unsaved)} tasks")
        cause = next(iter(self._failures.values()))
        lost = f"{self.path}: could not save {', '.join(names) or 'its journal'} ({cause})"
        for parent in (Path.cwd, Path.home, tempfile.gettempdir):
            try:
                other = self._rescue(Path(parent()), report())
            except (OSError, RuntimeError):
                continue
            raise RunError(f"{lost}; all but the adapters is saved in {other}")
        raise RunError(f"{lost}, and no other folder takes them")

    def journals(self) -> list[Journal]:
        """Return the journal of every node that has started."""
        ranks = (rank for rank in range(self.node.count) if rank != self.node.rank)
        others = (self._recover(self._journal_path(rank), Journal) for rank in ranks)
        return [self.journal, *filter(None, others)]

    def _rescue(self, parent: Path, report: dict[str, Any]) -> Path:
        other = Path(tempfile.mkdtemp(prefix="arckit-rescued-", dir=parent))
        try:
            self._make(other)
            make_submission(self.tasks, self.results).save(other / SUBMISSION)
            write_json(other / REPORT, report, indent=1)
            for task_id, result in self.results.items():
                write_versioned(result_path(other, task_id), result)
        except OSError:
            shutil.rmtree(other, ignore_errors=True)
            raise
        return other

    def _make(self, folder: Path) -> None:
        for name in _FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name, content in self._copies.items():
            if not (folder / name).exists():
                with replacing(folder / name) as file:
                    file.write_bytes(content)

    def _try(self, path: Path, write: Callable[[Path], object]) -> bool:
        try:
            write(path)
        except OSError as error:
            self._failures[path] = error.strerror or one_line(error)
            incident = Incident("run folder", "not written", self._failures[path], "retried")
            if incident not in self.journal.incidents:
                self.journal.incidents.append(incident)
            return False
        self._failures.pop(path, None)
        return True

    def _write_submission(self, path: Path) -> None:
        with self._turn_among_nodes():
            make_submission(self.tasks, self.results).save(path)
        if self._on_publish:
            self._on_publish(self.results)

    def _write_report(self, report: Reporter, path: Path) -> None:
        with self._turn_among_nodes():
            write_json(path, report(), indent=1)

    @contextmanager
    def _turn_among_nodes(self) -> Iterator[None]:
        """The nodes write one at a time, so the last has seen all that the others saved."""
        with FileLock(self.path / ".submission.lock", timeout=30):
            if self.node.count > 1:
                self._collect()
            yield

    def _save_result(self, task_id: str) -> None:
        if self.save(result_path(self.path, task_id), self.results[task_id]):
            self._unsaved.discard(task_id)

    def _collect(self) -> None:
        """Read the results that are new on disk."""
        for task in self.tasks:
            path = result_path(self.path, task.id)
            with suppress(FileNotFoundError):
                modified = path.stat().st_mtime_ns
                if task.id not in self._unsaved and modified != self._modified.get(task.id):
                    self._modified[task.id] = modified
                    result = self._recover(path, Result)
                    if result and len(result.candidates) == len(task.test):
                        self.results[task.id] = result

    def _recover(self, path: Path, kind: type[T]) -> T | None:
        try:
            return read_as(kind, path) if path.exists() else None
        except NewerFormat:
            raise
        except InputError as error:
            name = str(path.relative_to(self.path))
            cause = str(error).removeprefix(f"{path}: ")
            self.journal.incidents.append(Incident(name, "unreadable", cause, "made anew"))
            return None

    def _journal_path(self, rank: int) -> Path:
        return self.path / "nodes" / f"{rank}.json"


def result_path(folder: Path, task_id: str) -> Path:
    # An id is the user's text. The hash keeps apart ids that differ only in case or symbols.
    return folder / "candidates" / f"{safe_name(task_id)}.{stable_hash(task_id)[:8]}.json"


def has_results(folder: Path) -> bool:
    return any(folder.glob(_RESULTS))


def has_work(folder: Path) -> bool:
    return has_results(folder) or bool(_saved_checkpoints(folder))


def _saved_checkpoints(folder: Path) -> list[Path]:
    """Return our adapters, and whatever else has come into `checkpoints` since the run began."""
    if not (folder / MANIFEST).exists():
        return []
    began = (folder / MANIFEST).stat().st_mtime
    paths = folder.glob("checkpoints/*")
    return [path for path in paths if path.match(_ADAPTERS) or path.lstat().st_mtime > began]


def release(folder: Path) -> None:
    """Free a folder without results for another job. Only files that a run wrote are deleted."""
    if not (folder / MANIFEST).exists():
        return
    checkpoints = _saved_checkpoints(folder)
    if checkpoints:  # we cannot tell who wrote them, so they are only moved out of the way
        aside = Path(tempfile.mkdtemp(prefix="checkpoints-earlier-", dir=folder))
        for path in checkpoints:
            path.rename(aside / path.name)
    for pattern in (*OUTPUTS, MANIFEST):
        for path in list(folder.glob(pattern)):
            discard(path)


def tasks_of(folder: Path, tasks: TaskSet) -> TaskSet | None:
    """Return the tasks that the run was given, if they are all among `tasks`."""
    ids = read_json(folder / SUBMISSION)
    own = TaskSet(task for task in tasks if isinstance(ids, dict) and task.id in ids)
    manifest = folder / MANIFEST
    is_whole = manifest.exists() and read_versioned(manifest).get("tasks") == identify(own)
    return own if is_whole else None


def read_results(folder: Path, tasks: Sequence[Task]) -> dict[str, Result]:
    """Return the results that are there and whole."""
    results = {}
    for task in tasks:
        with suppress(InputError):
            results[task.id] = read_as(Result, result_path(folder, task.id))
    return results
