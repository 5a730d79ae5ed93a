"""The kernel starts several runs, each with a variation of the notebook's options."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from arckit.config import Config
from arckit.kaggle.adapters import link_checkpoints
from arckit.presets import configure, dotted
from arckit.run.folder import MANIFEST, OnPublish
from arckit.run.report import Run
from arckit.run.solve import solve
from arckit.run.stages import Stage, StageSource, read_stages
from arckit.support.files import PathLike
from arckit.support.settings import Settings
from arckit.tasks.task import Task


@dataclass(frozen=True)
class SolveOptions:
    """These are the keyword arguments of `arckit.solve`."""

    out: Path
    solutions: PathLike | None = None
    model: PathLike = ""
    preset: str | None = None
    settings: Settings | None = None
    stages: StageSource | None = None
    adapters: PathLike | None = None
    workers: int | None = None
    time_limit: str | float | None = None
    started: float | None = field(default_factory=time.time)
    limit: int | None = None
    seed: int = 0
    skip_faulty: bool = False
    on_publish: OnPublish | None = None

    @property
    def config(self) -> Config:
        """This does not read the model, so the preset may not be the one that a run takes."""
        return configure(self.preset, self.settings)

    def with_settings(self, changes: Settings) -> "SolveOptions":
        return replace(self, settings=dotted(self.settings) | dict(changes))

    def for_stage(self, stage: Stage) -> "SolveOptions":
        """Return the options for running this stage by itself."""
        return replace(
            self, stages=None, preset=stage.preset, model=stage.model, settings=stage.settings
        )

    def solve(self, tasks: Sequence[Task]) -> Run:
        for folder, config in self._runs().items():
            if not config.train.keep_adapters:
                link_checkpoints(folder)
        return solve(tasks, **vars(self))

    def _runs(self) -> dict[Path, Config]:
        """Return the folder and the settings of each stage, or of the only solver."""
        if not self.stages:
            return {self.out: self.config}
        stages = enumerate(read_stages(self.stages, self.preset, self.model, self.settings), 1)
        return {self.out / "stages" / str(number): stage.config for number, stage in stages}

    def set_aside_earlier_run(self) -> None:
        if (self.out / MANIFEST).exists():
            names = (self.out.with_name(f"{self.out.name}-earlier-{n}") for n in count(1))
            self.out.rename(next(name for name in names if not name.exists()))
