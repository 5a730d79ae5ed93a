"""Running on Kaggle: the commit run is short and fails loudly, and the rerun never raises."""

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

from arckit.answers.candidate import Result
from arckit.answers.submission import make_submission, read_submission, write_submission
from arckit.config import Config
from arckit.errors import RunError
from arckit.files import PathLike
from arckit.hrm.files import MODEL as HRM_MODEL
from arckit.kaggle.mounts import find_input, kaggle_root
from arckit.kaggle.wheels import MARKER, install_wheelhouse
from arckit.presets import configure, is_read
from arckit.run.clock import parse_duration
from arckit.run.report import Run
from arckit.run.solving import solve
from arckit.settings import flatten
from arckit.tasks.reading import load_tasks
from arckit.tasks.task import TaskSet

_TRIAL_SECONDS = 45 * 60  # at most; the commit run ends when its few tasks do
# Enough steps at the full rate for the optimizer to allocate, and for float16 to overflow.
_TRIAL_SETTINGS: dict[str, Any] = {
    "train.sequences": 12,
    "train.warmup": 0.25,
    "hrm.finetune.warmup": 0.25,
    "hrm.fill_time": False,
    "run.max_effort": 1,
}
_TRIAL_STEPS = 8  # of each of the HRM's stages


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
            options["model"] = _find_model(options["model"], _config(options))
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
        if _config(options).solver != "hrm":  # which cannot answer without training
            settings["train.enabled"] = False
        options = options | {"settings": settings, "out": options["out"] / "last-try"}
        return solve(left, **options)

    def _publish(self, tasks: TaskSet, results: Mapping[str, Result]) -> None:
        self._results.update(results)  # a later try adds to what the earlier ones found
        write_submission(self.submission, make_submission(tasks, self._results))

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


def _find_model(model: PathLike, config: Config) -> PathLike:
    if config.solver != "hrm":
        is_path = Path(model, "config.json").exists()
        return model if is_path else find_input("config.json", str(model)).parent
    is_path = not model or Path(model).exists()
    return model if is_path else find_input(HRM_MODEL, str(model)).parent


def _trial_settings(config: Config) -> dict[str, Any]:
    stages = {"finetune": config.hrm.finetune, "overfit": config.hrm.overfit}
    steps = {f"hrm.{name}.steps": min(stage.steps, _TRIAL_STEPS) for name, stage in stages.items()}
    return {key: value for key, value in (_TRIAL_SETTINGS | steps).items() if is_read(key, config)}


def _commit_run(tasks: TaskSet, options: dict[str, Any]) -> Run:
    """The real model on the shortest tasks and the longest, which is where memory runs out."""
    *shorter, longest = sorted(tasks, key=lambda task: task.size)
    trial: dict[str, Any] = {
        "settings": flatten(options["settings"] or {}) | _trial_settings(_config(options)),
        "time_limit": min(parse_duration(options.get("time_limit")), _TRIAL_SECONDS),
        "limit": None,
    }
    run = solve([*shorter[:3], longest], **options | trial)
    if incidents := run.report["incidents"]:
        raise RunError(
            "the commit run had trouble. {subject}: {cause} ({message})".format(**incidents[0])
        )
    if longest.id not in run.results or not run.results[longest.id].cost.model_calls:
        raise RunError(f"the commit run never got to try the longest task, {longest.id}")
    if not run.report["tasks_answered"] and run.report["config"]["solver"] != "hrm":
        print("WARNING: the model ran but answered none of its trial tasks. Do not submit this.")
    return run
