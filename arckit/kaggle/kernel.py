"""What runs on Kaggle: the kernel, and the wheelhouse that gives it packages without internet.

The commit run is short and fails loudly, and the rerun never raises.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from arckit.answers.candidates import Result
from arckit.answers.solver import Description
from arckit.answers.submissions import make_submission, read_submission
from arckit.config import Config
from arckit.presets import configure
from arckit.run.budget import parse_duration
from arckit.run.folder import Run
from arckit.run.solve import solve
from arckit.run.solvers import describe_solver
from arckit.support.errors import InputError, RunError
from arckit.support.files import PathLike, read_json, read_versioned, write_versioned
from arckit.support.settings import flatten
from arckit.tasks.load import load_tasks
from arckit.tasks.task import TaskSet

_TRIAL_SECONDS = 45 * 60  # at most; the commit run ends when its few tasks do
MARKER = "wheelhouse.json"
_PINS = "transformers==5.17.0 peft==0.22.0 bitsandbytes==0.50.2 accelerate==1.16.0"
REQUIREMENTS = tuple(_PINS.split())
_THE_IMAGES = ("torch", "triton", "nvidia-", "cuda-")  # matched to its GPU driver
_PIP_SECONDS = 1200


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
    if incidents := run.report["incidents"]:
        trouble = "{subject}: {cause} ({message})".format(**incidents[0])
        raise RunError(f"the commit run had trouble. {trouble}")
    if longest.id not in run.results or not run.results[longest.id].cost.model_calls:
        raise RunError(f"the commit run never got to try the longest task, {longest.id}")
    if not run.report["tasks_answered"] and not solver.needs_training:
        print("WARNING: the model ran but answered none of its trial tasks. Do not submit this.")
    return run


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


def build_wheelhouse(out: PathLike, requirements: Sequence[str] | None = None) -> list[str]:
    """Download what this environment lacks of `requirements`. Returns the wheels' names."""
    out, requirements = Path(out), requirements or REQUIREMENTS
    out.mkdir(parents=True, exist_ok=True)
    lacking = _lacking(requirements)
    if clashes := [pin for pin in lacking if pin.lower().startswith(_THE_IMAGES)]:
        raise InputError(f"requirements: they would replace the image's torch ({clashes[0]})")
    with tempfile.TemporaryDirectory(dir=out) as fresh:
        if lacking:
            _pip("wheel", "--no-deps", "--wheel-dir", fresh, *lacking)
        names = [wheel.replace(out / wheel.name).name for wheel in sorted(Path(fresh).iterdir())]
    write_versioned(out / MARKER, {"wheels": names}, indent=1)
    return names


def install_wheelhouse(marker: Path) -> None:
    """Install beside the image's packages, not over them, and put ours first on the path."""
    wheels = [marker.with_name(name) for name in read_versioned(marker)["wheels"]]
    supported = set(sys_tags())
    for wheel in wheels:
        if supported.isdisjoint(parse_wheel_filename(wheel.name)[3]):
            python = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise InputError(f"{wheel}: not for Python {python} here; push the wheels kernel again")
    if wheels:
        site = tempfile.mkdtemp(prefix="arckit-site-")
        _pip("install", "--no-index", "--no-deps", "--target", site, *map(str, wheels))
        sys.path.insert(0, site)
        invalidate_caches()


def _lacking(requirements: Sequence[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")  # not stdout, which pip colors in a notebook
        _pip("install", "--dry-run", "--report", str(report), "--", *requirements)
        return ["{name}=={version}".format(**p["metadata"]) for p in read_json(report)["install"]]


def _pip(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-color", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_PIP_SECONDS)
    if done.returncode:
        raise RunError(f"pip {arguments[0]} failed: {' '.join(done.stderr.split())[-500:]}")
