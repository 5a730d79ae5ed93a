"""This file says whether a command with stages is the job that a run folder holds."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arckit.run.folder import MANIFEST, has_results
from arckit.run.identity import Identity, given_settings
from arckit.run.preflight import try_hooks
from arckit.run.runner import RunOptions
from arckit.run.solvers import Method, choose_method
from arckit.run.stages import Stage
from arckit.support.errors import InputError
from arckit.support.files import read_as, read_versioned
from arckit.support.manifest import differences
from arckit.tasks.task import TaskSet, identify


@dataclass
class Progress:
    next: int = 0  # the stage that a new start begins with; after the last it is the first again
    chosen: dict[int, list[str]] = field(default_factory=dict)  # each stage's tasks, for good
    failures: dict[int, str] = field(default_factory=dict)
    identities: list[dict[str, Any]] = field(default_factory=list)


class StagedJob:
    """Every stage is checked now, and not after the hours of the stages before it."""

    def __init__(self, stages: list[Stage], options: RunOptions) -> None:
        self.stages = stages
        self.options = options
        self.manifest = {
            "tasks": identify(options.tasks),
            "seed": options.seed,
            "stages": "several",
        }
        self.identities: list[Identity] = []
        self.folder_keys: list[dict[str, Any]] = []
        for number, stage in enumerate(stages, 1):
            try:
                method = choose_method(**stage.options)
                model = method.find_model(options.tasks)
                if method.config.has_language_model_solver and not stage.background:
                    try_hooks(options.tasks, method.config, is_inline=self.workers_of(stage) == 0)
            except InputError as error:
                raise InputError(f"stage {number}: {error}") from None
            self.identities.append(Identity(method, model, options.tasks, options.seed))
            self.folder_keys.append(_folder_key(stage, method))

    def workers_of(self, stage: Stage) -> int | None:
        """The run's workers are for its GPUs, so a background stage inherits only `workers=0`."""
        if stage.workers is not None:
            return stage.workers
        of_run = self.options.workers
        return None if stage.background and of_run != 0 else of_run

    def mismatch(self, folder: Path) -> str | None:
        """A stage without results may be mended, and stages may be added."""
        if not (folder / MANIFEST).exists():
            return None
        stored = read_versioned(folder / MANIFEST)
        if "stages" not in stored:
            return "no stages"
        changes = differences({key: stored.get(key) for key in self.manifest}, self.manifest)
        if changes:
            return next(iter(changes.values()))
        progress = read_progress(folder)
        for index in range(max(len(progress.identities), len(self.stages))):
            if has_results(stage_folder(folder, index)):
                change = self.change_of_stage(index, folder, progress)
                if change:
                    return f"stages, of which stage {index + 1} has {change}"
        return None

    def change_of_stage(self, index: int, folder: Path, progress: Progress) -> str | None:
        if index >= len(self.stages):
            return "results, but is now left out"
        if index < len(progress.identities):
            stored_share = progress.identities[index]["tasks"]
            if stored_share != self.stages[index].tasks:
                return f"tasks = {stored_share}, not {self.stages[index].tasks}"
        tasks = self.options.tasks
        chosen = TaskSet(tasks[name] for name in progress.chosen.get(index, tasks.ids))
        identity = replace(self.identities[index], tasks=chosen)
        return identity.mismatch(stage_folder(folder, index))


def _folder_key(stage: Stage, method: Method) -> dict[str, Any]:
    key = {"preset": method.preset, "model": stage.model, "tasks": float(stage.tasks)}
    if stage.background:
        key["background"] = True
    return key | given_settings(method)


def stage_folder(folder: Path, index: int) -> Path:
    return folder / "stages" / str(index + 1)


def progress_file(folder: Path) -> Path:
    return folder / "nodes" / "stages.json"


def read_progress(folder: Path) -> Progress:
    file = progress_file(folder)
    return read_as(Progress, file) if file.exists() else Progress()
