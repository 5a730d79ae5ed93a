from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import small_tasks

from arckit.candidates import Cost, Result
from arckit.config import RunConfig
from arckit.run.budget import Pace
from arckit.run.clock import Clock
from arckit.run.display import Display
from arckit.run.messages import Beat
from arckit.run.schedule import Schedule
from arckit.run.simulation import SimulatedTime
from arckit.solver import Plan

[TASK] = small_tasks(1)


def time_left(tasks, cost, beats):
    """Each task has taken `cost` so far, and the first is training, with these beats by time."""
    time = SimulatedTime()
    clock = Clock(0, now=time)
    schedule = Schedule([tasks], {}, Pace(Plan(), RunConfig(), clock, 1))
    for task in tasks:
        schedule.pace.measure(task, None, Result(task.id, [], cost=cost))
    worker = SimpleNamespace(job=schedule.take(0), load_seconds=0, is_idle=False)
    supervisor = SimpleNamespace(workers={0: worker}, schedule=schedule, clock=clock)
    display = Display(supervisor, lambda done, note: None)
    for time.now, progress in beats.items():
        display.hear(0, Beat("training", progress))
    return display.time_left()


@pytest.mark.parametrize(
    ("first", "last", "shown"),
    [
        (0.1, 0.3, "about 00:36 left"),  # 50 s for the whole training
        (0.7, 0.9, "about 00:06 left"),  # the same, resumed from a checkpoint
        (0.001, 0.001, "about 00:01 left"),  # one step says nothing of the speed
    ],
)
def test_the_time_left_follows_the_speed_of_the_training_under_way(first, last, shown):
    assert time_left([TASK], Cost(search=0.01), {49.9: first, 60: last}) == shown


def test_one_long_training_does_not_set_the_time_left_for_all_tasks():
    tasks = [replace(TASK, id=str(n)) for n in range(61)]
    shown = time_left(tasks, Cost(train=1), {1: 0.5, 6: 1})  # 10 s in all
    assert shown.startswith("about 02:4")  # between 01:00 and 10:00
