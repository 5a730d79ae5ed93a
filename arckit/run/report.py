"""A finished run describes itself in its report, and in the summary that `solve` prints."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, cast

from arckit.candidates import Cost, Result
from arckit.config import Config
from arckit.run.folder import REPORT, SUBMISSION, RunFolder
from arckit.run.journal import DISCARDED, FELL_BACK, GAVE_UP, Incident
from arckit.solver import Description
from arckit.submission import Submission, make_submission, score_task
from arckit.support.displayed import Displayed
from arckit.support.errors import InputError, printable
from arckit.support.files import PathLike, read_versioned
from arckit.support.settings import Settings
from arckit.tasks.task import Task, TaskSet, distinct

if TYPE_CHECKING:
    from arckit.llm.model import Model

_PACKAGES = "arckit-kaggle numpy torch transformers peft bitsandbytes unsloth openai"
_HOW_IT_RAN = ("backend", "quantization", "dtype", "device")
# Only some reports have these entries, and a solver's description must not pass for them.
_OCCASIONAL = ("stages", "merged", "rule", "equivalent_steps")


@dataclass(frozen=True)
class Run(Displayed):
    """`solve` and `lab.open_run` return this."""

    folder: Path
    tasks: TaskSet
    results: dict[str, Result] = field(repr=False)
    report: dict[str, Any] = field(repr=False)

    @property
    def score(self) -> float | None:
        """This is Kaggle's metric, over all the tasks."""
        return cast(float | None, self.report["score"])

    @property
    def score_unseen(self) -> float | None:
        """This is the score on the distinct tasks that the model was not trained on."""
        return cast(float | None, self.report.get("score_unseen"))

    @property
    def submission(self) -> Submission:
        return make_submission(self.tasks, self.results)

    @property
    def losses(self) -> list[float]:
        """These are of the first joint training, or else of the longest one on a single task."""
        joint = (entry.get("losses", []) for entry in self.report.get("training", []))
        own = (result.losses for result in self.results.values())
        return next(joint, None) or max(own, key=len, default=[])

    def model(
        self, task_id: str, model: PathLike | None = None, settings: Settings | None = None
    ) -> "Model":
        """Load the language model with the weights that answered this task, if they were kept.

        Args:
            task_id: The id of one of the run's tasks.
            model: Where the run's model is, if it has moved.
            settings: Changes to the run's settings. Your own code applies only if it is given here.
        """
        from arckit.run.weights import model_of

        return model_of(self.folder, self.tasks, task_id, model, settings)

    def __str__(self) -> str:
        report: dict[str, Any] = defaultdict(tuple, self.report)  # a stored one may lack entries
        lines = [*self._outcome(report), *self._work(report), *self._troubles(report)]
        return "\n".join(printable(f"{title + ':':<12}{text}") for title, text in lines)

    def _outcome(self, report: dict[str, Any]) -> Iterator[tuple[str, str]]:
        answered = report["tasks_answered"] or sum(r.answered for r in self.results.values())
        time = f" in {report['seconds']['total']:.0f} s" if report["seconds"] else ""
        yield "Answered", f"{answered} of {len(self.tasks)} tasks{time}"
        unseen = describe_unseen(report)
        if unseen:
            yield "Unseen", unseen
        is_known = self.score is not None
        yield "Score", f"{self.score:.1%}" if is_known else "unknown without the test outputs"
        yield "Submission", str(self.folder / SUBMISSION)

    def _work(self, report: dict[str, Any]) -> Iterator[tuple[str, str]]:
        for number, stage in enumerate(report["stages"], 1):
            did = "{solver} took {tasks} tasks in {seconds:.0f} s, and changed {tasks_changed}"
            score = "" if stage["score"] is None else f"; then the score was {stage['score']:.1%}"
            beside = "in the background, " if stage.get("background") else ""
            yield f"Stage {number}", f"{beside}{did.format(**stage)}{score}"
        how = [str(report[key]) for key in _HOW_IT_RAN if report[key]]
        if how:
            preset = [f"preset {report['preset']}"] if report["preset"] else []
            yield "Ran with", ", ".join([*how, *preset])
        if report["equivalent_steps"]:
            parts = (f"{part} {count:,.0f}" for part, count in report["equivalent_steps"].items())
            yield "Compute", f"{', '.join(parts)} (in fine-tuning steps)"
        elif report["counts"]:
            yield "Counted", ", ".join(f"{name} {n:,}" for name, n in report["counts"].items())

    def _troubles(self, report: dict[str, Any]) -> Iterator[tuple[str, str]]:
        if report["faulty"]:
            yield "Faulty", f"{len(report['faulty'])} left out, listed in {self.folder / REPORT}"
        if report["skipped"]:
            advice = "the same command goes on with them"
            if report["merged"]:
                advice = "its sources have no result for them"
            elif report["time_limit"] and not self.results:
                advice = "none got its turn; give more time, or a lighter model or preset"
            yield "Skipped", f"{len(report['skipped'])}; {advice}"
        incidents = [Incident(**entry) for entry in report["incidents"]]
        if incidents:
            yield "Incidents", f"{len(incidents)}, listed in {self.folder / REPORT}"
        failures = [each for each in incidents if each.action in (GAVE_UP, DISCARDED)]
        for lost in failures[:3]:
            yield "Lost", str(lost)
        first = next((each for each in incidents if each.action.startswith(FELL_BACK)), None)
        if first:
            yield "Fallback", f"{first.subject} {first.action}: {first.cause} ({first.message})"
        for warning in report["warnings"]:
            yield "Warning", warning


def make_report(
    folder: RunFolder,
    description: Description,
    config: Config,
    seen: Iterable[str],
    warnings: Sequence[str],
) -> dict[str, Any]:
    tasks = folder.tasks
    results = folder.results
    journals = folder.journals()
    cost = sum((result.cost for result in results.values()), Cost())
    training = [summary for journal in journals for _, summary in sorted(journal.training.items())]
    filler = [task.id for task in tasks if task.id not in results or not results[task.id].answered]
    report = {
        "format_version": 1,
        "tasks": len(tasks),
        "tasks_answered": len(tasks) - len(filler),
        **scores(tasks, make_submission(tasks, results), seen),
        "seconds": {
            "train": cost.train + sum(summary["seconds"] for summary in training),
            "search": cost.search,
            "score": cost.score,
            "total": max(journal.seconds for journal in journals),
        },
        "model_calls": cost.model_calls,
        "tokens": cost.tokens,
        "counts": dict(cost.counts),
        "training": training,
        "measurements": [entry for journal in journals for entry in journal.measurements],
        "incidents": [asdict(incident) for journal in journals for incident in journal.incidents],
        "skipped": [task.id for task in tasks if task.id not in results],
        "filler": filler,
        "faulty": list(tasks.faults),
        **description.report(config, sum(summary["steps"] for summary in training), cost),
        "warnings": [*warnings, *description.warnings(cost), *_task_warnings(tasks, results)],
        "config": asdict(config),
        "versions": dict(_versions()),
    }
    described = {"backend": None, "quantization": None, **folder.journal.solver}
    return report | {k: x for k, x in described.items() if k not in (*report, *_OCCASIONAL)}


def scores(tasks: TaskSet, submission: Submission, seen: Iterable[str]) -> dict[str, Any]:
    """Return the report's scores. `seen` has the ids of the tasks that the model was trained on."""

    def score(chosen: Sequence[Task], attempts: int = 2) -> float | None:
        if not chosen or not tasks.has_answers:
            return None
        return fmean(score_task(submission[task.id], task, attempts) for task in chosen)

    seen = set(seen)
    originals = {task.id for task in distinct(tasks)}
    unseen = [task for task in tasks if task.id in originals and task.id not in seen]
    return {
        "score_unseen": score(unseen),
        "score": score(tasks),
        "score_first_attempt": score(tasks, attempts=1),
        "tasks_unseen": len(unseen),
        "seen": [name for name in tasks.ids if name in seen],
        "repeated": [name for name in tasks.ids if name not in originals],
    }


def describe_unseen(report: Mapping[str, Any]) -> str | None:
    """Put `score_unseen` into words, if it leaves out any task."""
    if report["score"] is None or not (report["seen"] or report["repeated"]):
        return None
    if not report["tasks_unseen"]:
        return "no score_unseen, as the model was trained on every task"
    tasks = f"{report['tasks_unseen']} distinct tasks that the model was not trained on"
    return f"{report['score_unseen']:.1%} (score_unseen), on the {tasks}"


def report_beside(submission: Path) -> dict[str, Any]:
    """Return the report of the run that wrote a submission, if it is in the same folder."""
    with suppress(InputError):
        return read_versioned(submission.with_name(REPORT))
    return {}


def warnings_beside(submission: Path) -> list[str]:
    return [printable(str(warning)) for warning in report_beside(submission).get("warnings", [])]


def _task_warnings(tasks: TaskSet, results: Mapping[str, Result]) -> Iterator[str]:
    ids = defaultdict(list)
    for name in tasks.ids:
        for warning in results[name].warnings if name in results else ():
            ids[warning].append(name)
    for warning, names in ids.items():
        subject = "task" if len(names) == 1 else f"{len(names)} tasks:"
        yield printable(f"{warning} ({subject} {', '.join(names)})")


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
