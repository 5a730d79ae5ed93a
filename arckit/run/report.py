"""What a finished run says of itself: its report, and the summary that `solve` prints."""

import platform
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, cast

from arckit.candidates import Cost, Result
from arckit.config import Config
from arckit.run.folder import REPORT, SUBMISSION, Incident, RunFolder
from arckit.run.solvers import describe_solver
from arckit.submission import Submission, make_submission, score_submission
from arckit.support.errors import InputError, printable
from arckit.support.files import read_versioned
from arckit.support.settings import Settings
from arckit.tasks.task import Task, TaskSet, distinct

_PACKAGES = "arckit-kaggle numpy torch transformers peft bitsandbytes unsloth openai"
_DESCRIPTION = ("backend", "quantization", "dtype", "device")
FELL_BACK = "fell back to"  # an incident's action, before the settings
_FINAL = ("gave up", "discarded the adapter")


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

    @property
    def losses(self) -> list[float]:
        """Of the first joint training, or else of the longest training on a single task."""
        joint = (entry.get("losses", []) for entry in self.report.get("training", []))
        own = (result.losses for result in self.results.values())
        return next(joint, None) or max(own, key=len, default=[])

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
        for number, stage in enumerate(report["stages"], 1):
            did = "{solver} took {tasks} tasks in {seconds:.0f} s, and changed {tasks_changed}"
            score = "" if stage["score"] is None else f"; then the score was {stage['score']:.1%}"
            lines.append(f"Stage {number}:    {did.format(**stage)}{score}")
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
        lines += [f"Lost:       {Incident(**incident)}" for incident in final[:3]]
        for incident in [i for i in report["incidents"] if i["action"].startswith(FELL_BACK)][:1]:
            lines.append("Fallback:   {subject} {action}: {cause} ({message})".format(**incident))
        lines += [f"Warning:    {warning}" for warning in report["warnings"]]
        return "\n".join(map(printable, lines))


def make_report(folder: RunFolder, config: Config, options: Settings) -> dict[str, Any]:
    tasks, results, journals = folder.tasks, folder.results, folder.journals()
    cost = sum((result.cost for result in results.values()), Cost())
    training = [summary for journal in journals for _, summary in sorted(journal.training.items())]
    filler = [task.id for task in tasks if task.id not in results or not results[task.id].answered]
    submission, scorable = make_submission(tasks, results), tasks.has_answers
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
        "warnings": [*options["warnings"], *describe_solver(config).warnings(cost)],
        "config": asdict(config),
        "versions": _versions(),
    }


def scores(tasks: TaskSet, submission: Mapping[str, Any], seen: Iterable[str]) -> dict[str, Any]:
    """Return the report's scores. `seen` has the ids of the tasks that the model was trained on."""

    def score(chosen: Sequence[Task], attempts: int = 2) -> float | None:
        is_known = bool(chosen) and tasks.has_answers
        return score_submission(submission, chosen, attempts) if is_known else None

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
