"""What runs on Kaggle: finding the inputs, and solving with what is attached.

The commit run is a short trial that fails loudly, an evaluation is a whole run on public tasks,
and the rerun never raises.
"""

import os
import shutil
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from arckit.candidates import Result
from arckit.kaggle.trial import commit_run, config_of, set_aside
from arckit.kaggle.wheels import MARKER, install_wheelhouse
from arckit.presets import configure
from arckit.run.report import Run
from arckit.run.solve import solve
from arckit.run.solvers import describe_solver
from arckit.run.stages import read_stages
from arckit.submission import FILLER, make_submission, read_submission
from arckit.support.errors import InputError, OtherJob, warn
from arckit.support.files import PathLike, read_json, write_json
from arckit.support.settings import flatten
from arckit.tasks.load import load_tasks
from arckit.tasks.task import Pair, Task, TaskSet

ROOT, RERUN = "ARCKIT_KAGGLE_ROOT", "KAGGLE_IS_COMPETITION_RERUN"
TEST, TASKS = "arc-agi_test_challenges.json", "tasks.json"
_CHALLENGES, _SOLUTIONS = (f"arc-agi_evaluation_{x}.json" for x in ("challenges", "solutions"))


@dataclass(frozen=True)
class Kernel:
    competition: str
    wheels: str | None = None  # the kernel whose output is the wheelhouse
    evaluate: int | bool | None = None  # so many of the public evaluation tasks, or all
    _results: dict[str, Result] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_rerun(self) -> bool:
        return os.environ.get(RERUN, "").lower() not in ("", "0", "false")

    @property
    def submission(self) -> Path:
        return kaggle_root() / "working" / "submission.json"

    def solve(self, tasks: PathLike | None = None, **options: Any) -> Run | None:
        """Takes the options of `arckit.solve`. `model` may name an attached model."""
        options = {"started": time.time(), "model": "", "settings": None, **options}
        out = options["out"] = Path(options.get("out") or self.submission.with_name("run"))
        run = None
        with self._forgiving(), self._without_adapters(out, options):
            if not self.is_rerun and (self.evaluate or options.get("solutions")):
                return self._evaluation(tasks, options)
            path = Path(tasks or find_input(TEST, self.competition))
            every, chosen = self._start(path)
            options |= {"on_publish": partial(self._publish, every), "solutions": None}
            self._prepare(options)
            if self.is_rerun:
                run = self._rerun(chosen, options)
            else:
                public = path.with_name(_CHALLENGES)
                run = commit_run(chosen, load_tasks(public) if public.exists() else None, options)
                write_json(out / TASKS, run.tasks.to_json())
            # Last of all, so that the file that is scored is the file that was checked.
            self._publish(every, run.results)
            read_submission(self.submission, every)
        return run

    def _start(self, path: Path) -> tuple[list[Task], TaskSet]:
        """Leave a valid submission before anything else. Returns all tasks, and the sound ones."""
        if (sample := path.with_name("sample_submission.json")).exists():
            shutil.copyfile(sample, self.submission)  # in case we cannot read the tasks
        if blanks := _blanks(path, sample):
            self._publish(blanks, {})
        sound = load_tasks(path, skip_faulty=True)
        warn(f"this task gets filler: {fault}" for fault in sound.faults)
        every = list({task.id: task for task in [*blanks, *sound]}.values())
        every = every[: len(blanks) or None]  # a malformed task can pass for several others
        self._publish(every, {})
        return every, TaskSet((task for task in every if task.id in sound), sound.faults)

    def _prepare(self, options: dict[str, Any]) -> None:
        with self._forgiving():  # the image's own packages may do
            if self.wheels:
                install_wheelhouse(find_input(MARKER, "/".join(self.wheels.split("/")[:2])))
        if given := options.get("stages"):
            preset = options.pop("preset", "starter")
            stages = read_stages(given, preset, options["model"], options["settings"])
            options |= {"model": "", "settings": None, "stages": []}
            for stage in stages:
                with self._forgiving():  # the others may do
                    options["stages"].append(asdict(stage) | _in_kernel(stage.options))
        else:
            options |= _in_kernel(options)

    def _evaluation(self, tasks: PathLike | None, options: dict[str, Any]) -> Run:
        """It leaves no submission.json of the kernel's, so that nobody submits it by mistake."""
        path = Path(tasks or find_input(_CHALLENGES, self.competition))
        solutions = options.get("solutions") or (None if tasks else path.with_name(_SOLUTIONS))
        chosen = load_tasks(path, solutions)[: None if self.evaluate is True else self.evaluate]
        print(
            f"This is an evaluation with the real settings, on {len(chosen)} tasks of {path.name}."
        )
        self._prepare(options)
        run = _solve_anew(chosen, options | {"solutions": None})
        write_json(run.folder / TASKS, run.tasks.to_json())
        return run

    @contextmanager
    def _without_adapters(self, out: Path, options: dict[str, Any]) -> Iterator[None]:
        """All that is in the working folder becomes the kernel's output."""
        try:
            yield
        finally:
            is_output = out.resolve().is_relative_to(self.submission.parent.resolve())
            parts = options.get("stages") if isinstance(options.get("stages"), list) else None
            asked = (flatten(x.get("settings") or {}) for x in parts or [options])
            if is_output and not any(configure(settings=x).train.keep_adapters for x in asked):
                for adapter in list(out.glob("**/checkpoints/*.safetensors")):
                    adapter.unlink()

    def _rerun(self, tasks: TaskSet, options: dict[str, Any]) -> Run:
        for _ in range(2):  # the second try resumes, with its adapters
            with self._forgiving():
                return _solve_anew(tasks, options)
        left = [t for t in tasks if t.id not in self._results or not self._results[t.id].answered]
        settings = flatten(options["settings"] or {})
        if not options.get("stages") and not describe_solver(config_of(options)).needs_training:
            settings["train.enabled"] = False
        options = options | {"settings": settings, "out": options["out"] / "last-try"}
        return solve(left, **options)

    def _publish(self, tasks: Sequence[Task], results: Mapping[str, Result]) -> None:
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


def _blanks(path: Path, sample: Path) -> list[Task]:
    """For a file in the competition's form, a stand-in for each task, however malformed."""
    tasks = read_json(path) if path.name == TEST else None
    if not isinstance(tasks, dict):
        return []

    def tests(name: str) -> int:
        if isinstance(own := tasks[name], dict) and isinstance(own.get("test"), list):
            return len(own["test"])
        return len(read_json(sample).get(name, [0])) if sample.exists() else 1

    return [Task(name, (), (Pair(FILLER),) * tests(name)) for name in tasks]


def _solve_anew(tasks: TaskSet, options: dict[str, Any]) -> Run:
    """The same job resumes. After a change in the editor, the earlier run makes room."""
    try:
        return solve(tasks, **options)
    except OtherJob:
        set_aside(options["out"])
        return solve(tasks, **options)


def _in_kernel(options: dict[str, Any]) -> dict[str, Any]:
    """The folder of the attached model, and the settings with those that only Kaggle allows."""
    model, solver = options["model"], describe_solver(config_of(options))
    is_at_hand = not solver.needs_model and (model in ("", "starter") or Path(model).exists())
    if not is_at_hand and not Path(model, solver.marker).exists():
        found = find_input(solver.marker, str(model))
        model = found.parent if solver.marker else found
    print(f"Model: {model or 'none'}")
    added = {} if ROOT in os.environ else solver.on_kaggle()  # a rehearsal is on the user's machine
    return {"model": str(model), "settings": added | flatten(options["settings"] or {})}


def kaggle_root() -> Path:
    return Path(os.environ.get(ROOT, "/kaggle"))


def find_input(marker: str, source: str = "") -> Path:
    """The one file named `marker` in the input `source`, or in any input if that is empty.

    Without a marker, it is the source's folder.
    """
    inputs = kaggle_root() / "input"
    walk = os.walk(inputs, followlinks=True)
    found = sorted(
        Path(folder, marker) for folder, _, files in walk if not marker or marker in files
    )

    def is_in_source(path: Path) -> bool:
        """The old layout leaves out the owner. Both lower the case."""
        place, name = f"/{path.relative_to(inputs).as_posix().lower()}/", source.lower()
        return f"/{name}/" in place or place.startswith(f"/{name.partition('/')[2]}/")

    if not (matches := [path for path in found if not source or is_in_source(path)]):
        others = f" Others have one: {', '.join(map(str, found))}" if found and marker else ""
        raise InputError(
            f"{inputs}: no {marker or 'file'} in {source or 'any input'}; is it attached?{others}"
        )
    if marker and len(matches) > 1:
        raise InputError(f"{inputs}: several inputs fit: {', '.join(map(str, matches))}")
    return matches[0]
