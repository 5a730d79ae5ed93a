"""Several solvers one after another, under one time limit and with one submission.

Each stage is a run of its own, in `stages/N`. The folder above holds their merged results.
"""

import math
import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import Field, ValidationError

from arckit.candidates import Result
from arckit.config import Config
from arckit.presets import configure
from arckit.run.budget import Clock
from arckit.run.folder import REPORT, Incident, RunFolder, read_results, result_path
from arckit.run.merging import merge_results
from arckit.run.report import Run
from arckit.run.solvers import describe_solver
from arckit.submission import make_submission, score_submission
from arckit.support.errors import InputError, OtherJob, RunError, one_line, unknown, warn
from arckit.support.files import PathLike, read_as, read_json, read_versioned
from arckit.support.manifest import differences
from arckit.support.settings import Settings, adapter_of, describe, flatten
from arckit.tasks.task import TaskSet, excerpt

StageSource = PathLike | Sequence[Mapping[str, Any]]
_Share = Annotated[float, Field(gt=0, le=1, strict=True)]
_PROPOSALS = 4  # for each test input


@dataclass(frozen=True)
class Stage:
    preset: str | None  # None follows the model
    model: str
    settings: dict[str, Any]
    time: _Share | None = None  # of what is left; by default the stages share it equally
    tasks: _Share = 1
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)] = 1

    @property
    def config(self) -> Config:
        return configure(self.preset, self.settings)

    @property
    def options(self) -> dict[str, Any]:
        return {"preset": self.preset, "model": self.model, "settings": self.settings}

    @property
    def identity(self) -> dict[str, Any]:
        """Only what the user gave, so that it outlives a preset's retuning."""
        binding = describe_solver(config := self.config).identity(config).items()
        given = {k: x for k, x in binding if {k, k.partition(".")[0]} & self.settings.keys()}
        return {"preset": self.preset, "model": self.model, "tasks": float(self.tasks), **given}


def read_stages(
    source: StageSource,
    preset: str | None = "starter",
    model: PathLike = "starter",
    settings: Settings | None = None,
) -> list[Stage]:
    """The run's own preset and settings are defaults, and so is its model for a like solver."""
    place, given = "stages", cast(Any, source)
    if isinstance(source, str | os.PathLike):
        place, given = os.fspath(source), read_json(Path(source).expanduser())
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"{place}: expected a list of stages, got {excerpt(given)}")
    solver, known, stages = configure(preset, settings).solver, [f.name for f in fields(Stage)], []
    for number, entry in enumerate(given, 1):
        try:
            if not isinstance(entry, Mapping):
                raise InputError(f"expected an object, got {excerpt(entry)}")
            if foreign := [str(key) for key in entry if key not in known]:
                raise unknown("key", foreign[0], known)
            own = {key: x for key, x in entry.items() if x is not None}
            own |= {key: str(x) for key, x in own.items() if isinstance(x, Path)}
            usual = {"preset": preset, "model": os.fspath(model), "settings": {}}
            stage: Stage = adapter_of(Stage).validate_python(usual | own)
            shared = flatten(settings or {})
            if "preset" in own:  # which has a solver of its own
                shared.pop("solver", None)
            stage = replace(stage, settings=shared | flatten(stage.settings))
            describe_solver(config := stage.config)
        except (InputError, ValidationError) as error:
            cause = describe(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{place}: stage {number}: {cause}") from None
        has_model = "model" in own or config.solver == solver
        stages.append(stage if has_model else replace(stage, model="starter"))
    return stages


def time_share(stages: Sequence[Stage], index: int) -> float:
    return stages[index].time or 1 / (len(stages) - index)


@dataclass
class Progress:
    next: int = 0  # the stage that a new start begins with; after the last it is the first again
    chosen: dict[int, list[str]] = field(default_factory=dict)  # each stage's tasks, for good
    failures: dict[int, str] = field(default_factory=dict)
    identities: list[dict[str, Any]] = field(default_factory=list)


class Stages:
    def __init__(self, stages: list[Stage], folder: RunFolder, clock: Clock) -> None:
        self.stages, self.folder, self.clock, self.tasks = stages, folder, clock, folder.tasks
        self._file = folder.path / "nodes" / "stages.json"
        self.progress = read_as(Progress, self._file) if self._file.exists() else Progress()
        self._take_changes()
        self.results = [read_results(self._path(n), self.tasks) for n in range(len(stages))]
        self._publish(self.tasks.ids)

    def _take_changes(self) -> None:
        """A stage without results may be mended, and stages may be added."""
        progress, now = self.progress, [stage.identity for stage in self.stages]
        pairs = zip_longest(progress.identities, now, fillvalue=dict[str, Any]())
        changed = {n: found for n, pair in enumerate(pairs) if (found := differences(*pair))}
        for index, found in changed.items():
            if any(self._path(index).glob("candidates/*.json")):
                cause = f"holds a run whose stage {index + 1} has {next(iter(found.values()))}"
                raise OtherJob(f"{self.folder.path}: {cause}; choose another folder")
        for index in changed:
            shutil.rmtree(self._path(index), ignore_errors=True)
            progress.chosen.pop(index, None)
            progress.failures.pop(index, None)
        if changed:  # the stages before it keep their results, and need no more of the time
            undone = (n for n in range(len(now)) if n in changed or not self._is_done(n))
            progress.next = next(undone, 0)
        progress.identities = now

    def _is_done(self, index: int) -> bool:
        ids = self.progress.chosen.get(index, [])
        return bool(ids) and all(result_path(self._path(index), name).exists() for name in ids)

    def _path(self, index: int) -> Path:
        return self.folder.path / "stages" / str(index + 1)

    def run(self, solve: Callable[..., Run]) -> None:
        """`solve` returns only after its workers have ended, so the GPUs are free for the next."""
        progress = self.progress
        for index in range(progress.next, len(self.stages)):
            # A stage keeps a margin of its own, so ours need only cover the last merge.
            left = self.clock.limit - (time.time() - self.clock.started) - self.clock.margin / 3
            if left <= 0:
                break
            stage, share = self.stages[index], time_share(self.stages, index)
            ids = progress.chosen.setdefault(index, self._least_certain(index))
            progress.failures.pop(index, None)
            self._publish([])
            before = self._merged(index, ids).items()
            try:
                solve(
                    TaskSet(self.tasks[name] for name in ids),
                    **stage.options,
                    out=self._path(index),
                    clock=Clock(time.time(), share * left),
                    on_publish=partial(self._take, index),
                    proposals={
                        k: [[c.grid for c in x[:_PROPOSALS]] for x in r.candidates]
                        for k, r in before
                    },
                )
            except OtherJob:
                raise
            except (InputError, RunError, OSError) as error:
                progress.failures[index] = one_line(error)
                warn([f"stage {index + 1} failed: {progress.failures[index]}"])
            progress.next = (index + 1) % len(self.stages)
            self._publish([])

    def _least_certain(self, index: int) -> list[str]:
        def doubt(name: str) -> float:
            found = (each[name] for each in self.results[:index] if name in each)
            return min((result.doubt + (not result.answered) for result in found), default=2)

        ordered = sorted(self.tasks, key=lambda task: (-doubt(task.id), task.size))
        count = math.ceil(round(self.stages[index].tasks * len(ordered), 6)) or 1
        chosen = {task.id for task in ordered[:count]}
        return [name for name in self.tasks.ids if name in chosen]

    def _take(self, index: int, results: Mapping[str, Result]) -> None:
        changed = [name for name, x in results.items() if x is not self.results[index].get(name)]
        self.results[index].update(results)
        self._publish(changed)

    def _publish(self, changed: Sequence[str]) -> None:
        for result in self._merged(len(self.stages), changed).values():
            self.folder.add(result)
        self.folder.publish()
        self.folder.save(self._file, self.progress)

    def _merged(self, count: int, ids: Sequence[str]) -> dict[str, Result]:
        """Of the first so many stages."""
        weights = [stage.weight for stage in self.stages[:count]]
        return merge_results(self.results[:count], weights, ids)

    def report(self) -> dict[str, Any]:
        """Each stage's time and what it added, and all that the stages' own reports warn of."""
        parts = ("stages", "warnings", "incidents", "training", "measurements")
        whole: dict[str, Any] = {key: [] for key in parts}
        before = make_submission(self.tasks, {}).to_json()
        for index, stage in enumerate(self.stages):
            own: dict[str, Any] = {}
            with suppress(InputError):  # it never began
                own = read_versioned(self._path(index) / REPORT)
            after = make_submission(self.tasks, self._merged(index + 1, self.tasks.ids)).to_json()
            entry = {
                "solver": str(stage.config.solver),
                "preset": stage.preset,
                "model": stage.model,
                "tasks": len(self.progress.chosen.get(index, ())),
                "tasks_answered": sum(result.answered for result in self.results[index].values()),
                "tasks_changed": sum(after[name] != before[name] for name in after),
                "seconds": own.get("seconds", {}).get("total", 0),
                "score": score_submission(after, self.tasks) if self.tasks.has_answers else None,
                "failure": self.progress.failures.get(index),
            }
            name, before = f"stage {index + 1}", after
            whole["stages"].append(entry)
            whole["warnings"] += [f"{name}: {warning}" for warning in own.get("warnings", [])]
            if failure := entry["failure"]:
                whole["incidents"].append(asdict(Incident(name, "failed", str(failure), "gave up")))
            whole["incidents"] += [
                x | {"subject": f"{name}, {x['subject']}"} for x in own.get("incidents", [])
            ]
            for key in ("training", "measurements"):
                whole[key] += own.get(key, [])
        return whole
