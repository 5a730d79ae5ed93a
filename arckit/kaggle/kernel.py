"""What runs on Kaggle: finding the inputs, and solving with what is attached.

The commit run is short and fails loudly, and the rerun never raises.
"""

import os
import shutil
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from arckit.answers.candidates import Result
from arckit.answers.solver import Description
from arckit.answers.submissions import make_submission, read_submission
from arckit.config import Config
from arckit.kaggle.wheels import MARKER, install_wheelhouse
from arckit.presets import configure
from arckit.run.budget import parse_duration
from arckit.run.folder import FELL_BACK, Run
from arckit.run.measurements import as_table, speed
from arckit.run.solve import solve
from arckit.run.solvers import describe_solver
from arckit.support.errors import InputError, RunError, one_line, warn
from arckit.support.files import PathLike
from arckit.support.settings import as_options, flatten
from arckit.tasks.load import load_tasks
from arckit.tasks.task import TaskSet

_TRIAL_SECONDS = 45 * 60  # at most; the commit run ends when its few tasks do


@dataclass(frozen=True)
class Kernel:
    competition: str
    wheels: str | None = None  # the kernel whose output is the wheelhouse
    _results: dict[str, Result] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_rerun(self) -> bool:
        return os.environ.get("KAGGLE_IS_COMPETITION_RERUN", "").lower() not in ("", "0", "false")

    @property
    def submission(self) -> Path:
        return kaggle_root() / "working" / "submission.json"

    def solve(self, tasks: PathLike | None = None, **options: Any) -> Run | None:
        """Takes the options of `arckit.solve`. `model` may name an attached model."""
        options = {"started": time.time(), "model": "", "settings": None, **options}
        run = None
        with self._forgiving():
            chosen = self._start(tasks)
            with self._forgiving():  # the image's own packages may do
                if self.wheels:
                    install_wheelhouse(find_input(MARKER, self.wheels))
            options["model"] = _find_model(options["model"], describe_solver(_config(options)))
            print(f"Model: {options['model'] or 'random weights'}")
            options["out"] = Path(options.get("out") or self.submission.with_name("run"))
            options["on_publish"] = partial(self._publish, chosen)
            run = self._rerun(chosen, options) if self.is_rerun else _commit_run(chosen, options)
            # Last of all, so that the file that is scored is the file that was checked.
            self._publish(chosen, run.results)
            read_submission(self.submission, chosen)
        return run

    def _start(self, tasks: PathLike | None) -> TaskSet:
        """Leave a valid submission before anything else can go wrong."""
        path = Path(tasks or find_input("arc-agi_test_challenges.json", self.competition))
        if (sample := path.with_name("sample_submission.json")).exists():
            shutil.copyfile(sample, self.submission)  # in case we cannot read the tasks
        self._publish(chosen := load_tasks(path), {})
        return chosen

    def _rerun(self, tasks: TaskSet, options: dict[str, Any]) -> Run:
        for _ in range(2):  # the second try resumes, with its adapters
            with self._forgiving():
                return solve(tasks, **options)
        left = [t for t in tasks if t.id not in self._results or not self._results[t.id].answered]
        settings = flatten(options["settings"] or {})
        if not describe_solver(_config(options)).needs_training:
            settings["train.enabled"] = False
        options = options | {"settings": settings, "out": options["out"] / "last-try"}
        return solve(left, **options)

    def _publish(self, tasks: TaskSet, results: Mapping[str, Result]) -> None:
        self._results.update(results)  # a later try adds to what the earlier ones found
        make_submission(tasks, self._results).save(self.submission)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """An exception would void the rerun's submission, however good the file."""
        try:
            yield
        except Exception:
            if not self.is_rerun:
                raise
            traceback.print_exc()


def _config(options: dict[str, Any]) -> Config:
    return configure(options.get("preset", "starter"), options["settings"])


def _find_model(model: PathLike, solver: Description) -> PathLike:
    is_at_hand = not solver.needs_model and (not model or Path(model).exists())
    if is_at_hand or Path(model, solver.marker).exists():
        return model
    return find_input(solver.marker, str(model)).parent


def _commit_run(tasks: TaskSet, options: dict[str, Any]) -> Run:
    """The real model on the shortest tasks and the longest, which is where memory runs out."""
    *shorter, longest = sorted(tasks, key=lambda task: task.size)
    solver = describe_solver(config := _config(options))
    settings = flatten(options["settings"] or {}) | solver.trial(config) | {"run.max_effort": 1}
    seconds = min(parse_duration(options.get("time_limit")), _TRIAL_SECONDS)
    trial: dict[str, Any] = {"settings": settings, "time_limit": seconds, "limit": None}
    run = solve([*shorter[:3], longest], **options | trial)
    print(as_table(run.report["measurements"]))
    if incidents := [i for i in run.report["incidents"] if not i["action"].startswith(FELL_BACK)]:
        trouble = "{subject}: {cause} ({message})".format(**incidents[0])
        raise RunError(f"the commit run had trouble. {trouble}")
    if longest.id not in run.results or not run.results[longest.id].cost.model_calls:
        raise RunError(f"the commit run never got to try the longest task, {longest.id}")
    if not run.report["tasks_answered"] and not solver.needs_training:
        print("WARNING: the model ran but answered none of its trial tasks. Do not submit this.")
    if not run.report["incidents"] and (fallback := solver.fallback(config, run.report)):
        _compare(run, fallback, options | trial)
    return run


def _compare(first: Run, fallback: dict[str, Any], options: dict[str, Any]) -> None:
    """The same trial as the rerun would go on with it after a failure, and which is faster."""
    print(f"The same trial with {as_options(fallback)}:")
    changes = {"settings": options["settings"] | fallback, "out": options["out"] / "fallback"}
    options = options | changes | {"started": None, "on_publish": None}
    try:
        second = solve(first.tasks, **options)
    except (InputError, RunError) as error:
        warn([f"the rerun has nothing to fall back on: {one_line(error)}"])
        return
    print(as_table(second.report["measurements"]))
    warn("{subject}: {cause} ({message})".format(**i) for i in second.report["incidents"][:1])
    ours, other = (speed(run.report["measurements"], "training") for run in (first, second))
    if ours and other:
        faster, slower = (first, second) if ours >= other else (second, first)
        ratio = f"{max(ours / other, other / ours):.2f} times as fast as {slower.report['backend']}"
        advice = "" if faster is first else f"; push with --set {as_options(fallback)}"
        print(f"Faster: {faster.report['backend']} trains {ratio}{advice}.")


def kaggle_root() -> Path:
    return Path(os.environ.get("ARCKIT_KAGGLE_ROOT", "/kaggle"))


def find_input(marker: str, source: str = "") -> Path:
    """The one file named `marker`. Among several, the name of its `source` must decide."""
    inputs = kaggle_root() / "input"
    walk = os.walk(inputs, followlinks=True)
    found = sorted(Path(folder, marker) for folder, _, files in walk if marker in files)
    if not found:
        raise InputError(f"{inputs}: no {marker} in any input; is {source or 'it'} attached?")
    # Both layouts end in the source's name without the owner, and lower its case.
    parts = source.lower().split("/")
    ending = "/".join(["", *(parts[1:] or parts)])
    named = [path for path in found if path.parent.as_posix().lower().endswith(ending)]
    if len(matches := named or found) > 1:
        raise InputError(f"{inputs}: several inputs fit: {', '.join(map(str, matches))}")
    return matches[0]
