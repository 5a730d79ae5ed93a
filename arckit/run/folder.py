"""The run folder: results, each node's journal, and the submission and report made from them."""

import platform
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock

from arckit.answers.candidates import Cost, Result
from arckit.answers.submissions import Submission, make_submission, score_submission
from arckit.config import Config
from arckit.run.solvers import describe_solver
from arckit.run.worker import Node
from arckit.support.errors import InputError, NewerFormat, printable
from arckit.support.files import read_as, read_versioned, safe_name, write_versioned
from arckit.support.seeds import stable_hash
from arckit.support.settings import Settings
from arckit.tasks.task import TaskSet

MANIFEST, SUBMISSION, REPORT = "run.json", "submission.json", "report.json"
_RESERVE = 8 * 2**20  # bytes held back, so that a full disk still takes the last submission
_PACKAGES = "arckit-kaggle numpy torch transformers peft bitsandbytes unsloth openai"
_DESCRIPTION = ("backend", "quantization", "dtype", "device")
FELL_BACK = "fell back to"  # an incident's action, before the settings
_FINAL = ("gave up", "discarded the adapter")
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
    measurements: list[dict[str, Any]] = field(default_factory=list)  # for each worker's start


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

    def take_adapters(self, other: Path, is_joint: bool) -> str | None:
        """Link another run's adapters, and for joint ones take its shards. Returns any warning."""
        found = list(other.glob(f"checkpoints/{'joint' if is_joint else 'adapter'}-*.safetensors"))
        if is_joint and not self.journal.shares:
            self.journal.shares = read_as(
                Journal, other / "nodes" / f"{self.node.rank}.json"
            ).shares
        for path in found:
            if not (own := self.checkpoints / path.name).exists():
                try:
                    own.hardlink_to(path)  # safe, as a checkpoint is replaced and never rewritten
                except OSError:
                    shutil.copyfile(path, own)
        return None if found else f"{other} has no adapters; it needed train.keep_adapters=true"

    def publish(self) -> None:
        """Bring the submission and everything else on disk up to date."""
        self.attempt(self.submission, self._write_submission)
        for task_id in sorted(self._unsaved):
            self._save_result(task_id)
        self.save(self._journal_path(self.node.rank), self.journal)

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

    def save(self, path: Path, data: object, indent: int | None = None) -> bool:
        return self.attempt(path, partial(write_versioned, data=data, indent=indent))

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


@dataclass(frozen=True)
class Run:
    """What `solve` and `lab.open_run` return."""

    folder: Path
    tasks: TaskSet
    results: dict[str, Result] = field(repr=False)
    report: dict[str, Any] = field(repr=False)

    @property
    def score(self) -> float | None:
        return cast(float | None, self.report["score"])

    @property
    def submission(self) -> Submission:
        return make_submission(self.tasks, self.results)

    def __str__(self) -> str:
        # A merged or reranked run has no workers' entries in its report.
        report: dict[str, Any] = defaultdict(tuple, self.report)
        answered = report["tasks_answered"] or sum(r.answered for r in self.results.values())
        time = f" in {report['seconds']['total']:.0f} s" if report["seconds"] else ""
        score = "unknown without the test outputs" if self.score is None else f"{self.score:.1%}"
        lines = [
            f"Answered:   {answered} of {len(self.tasks)} tasks{time}",
            f"Score:      {score}",
            f"Submission: {self.folder / SUBMISSION}",
        ]
        if how := [report[key] for key in _DESCRIPTION if report.get(key)]:
            lines.append(f"Ran with:   {', '.join(how)}")
        if steps := report.get("equivalent_steps"):
            parts = (f"{stage} {count:,.0f}" for stage, count in steps.items())
            lines.append(f"Compute:    {', '.join(parts)} (in fine-tuning steps)")
        elif counts := report["counts"]:
            lines.append(f"Counted:    {', '.join(f'{name} {n:,}' for name, n in counts.items())}")
        if count := len(report["faulty"]):
            lines.append(f"Faulty:     {count} left out, listed in {self.folder / REPORT}")
        if count := len(report["skipped"]):
            advice = "the same command goes on with them"
            if report["time_limit"] and not self.results:
                advice = "none got its turn; give more time, or a lighter model or preset"
            lines.append(f"Skipped:    {count}; {advice}")
        if count := len(report["incidents"]):
            lines.append(f"Incidents:  {count}, listed in {self.folder / REPORT}")
        final = [i for i in report["incidents"] if i["action"] in _FINAL]
        lines += [f"Lost:       {i['subject']}: {i['cause']} ({i['message']})" for i in final[:3]]
        for incident in [i for i in report["incidents"] if i["action"].startswith(FELL_BACK)][:1]:
            lines.append("Fallback:   {subject} {action}: {cause} ({message})".format(**incident))
        lines += [f"Warning:    {warning}" for warning in report["warnings"]]
        return "\n".join(map(printable, lines))


def make_report(folder: RunFolder, config: Config, options: Settings) -> dict[str, Any]:
    tasks, results, journals = folder.tasks, folder.results, folder.journals()
    cost = sum((result.cost for result in results.values()), Cost())
    training = [summary for journal in journals for _, summary in sorted(journal.training.items())]
    filler = [task.id for task in tasks if task.id not in results or not results[task.id].answered]
    submission, scorable = make_submission(tasks, results), all(t.has_answers for t in tasks)
    return {
        "format_version": 1,
        "tasks": len(tasks),
        "tasks_answered": len(tasks) - len(filler),
        "score": score_submission(submission, tasks) if scorable else None,
        "score_first_attempt": score_submission(submission, tasks, 1) if scorable else None,
        "seconds": {
            "train": cost.train + sum(summary["seconds"] for summary in training),
            "search": cost.search,
            "score": cost.score,
            "total": max(journal.seconds for journal in journals),
        },
        "model_calls": cost.model_calls,
        "tokens": cost.tokens,
        "counts": dict(cost.counts),
        "backend": None,
        "quantization": None,
        **folder.journal.solver,
        "training": training,
        "measurements": [entry for journal in journals for entry in journal.measurements],
        "incidents": [asdict(incident) for journal in journals for incident in journal.incidents],
        "skipped": [task.id for task in tasks if task.id not in results],
        "filler": filler,
        **describe_solver(config).report(config, sum(x["steps"] for x in training), cost),
        **options,
        "config": asdict(config),
        "versions": _versions(),
    }


def warnings_beside(submission: Path) -> list[str]:
    """Those of the run that wrote it, if its report is in the same folder."""
    with suppress(InputError):
        report = read_versioned(submission.with_name(REPORT))
        return [printable(str(warning)) for warning in report.get("warnings", [])]
    return []


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
