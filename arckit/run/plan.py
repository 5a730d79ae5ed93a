"""What the schedule needs to know of a solver: when it trains, and what a task costs it."""

from dataclasses import dataclass

from arckit.config import Config
from arckit.tasks.task import Task


@dataclass(frozen=True)
class Plan:
    views: int  # at an effort of 1
    joint: float | None = None  # the share of a time limit for joint training, if there is any
    per_task: float = 0  # the share of each task's time for training on it
    is_sequential: bool = False
    is_flat: bool = False  # all tasks cost the same

    def size(self, task: Task) -> int:
        return 1 if self.is_flat else task.size


def plan_for(config: Config) -> Plan:
    share, mode = config.run.train_share, config.train.mode if config.train.enabled else None
    if config.solver == "hrm":
        hrm = config.hrm
        if not mode or not hrm.finetune.steps:
            per_task = share if mode and hrm.overfit.steps else 0
            return Plan(hrm.variants, per_task=per_task, is_flat=True)
        later = share * hrm.overfit_share if hrm.overfit.steps else 0
        return Plan(hrm.variants, share - later, later / (1 - share + later), is_flat=True)
    if mode == "joint":
        return Plan(config.search.views, joint=share)
    return Plan(config.search.views, None, share if mode else 0, mode == "sequential")
