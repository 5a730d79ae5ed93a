"""Whole runs against a simulated clock."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from helpers import ROOT, read
from hypothesis import example, given, settings
from hypothesis import strategies as st
from simulation import SPEEDS, Simulation, pace_of, sized_tasks

from arckit import Candidate, Result, Solver
from arckit.candidates import Cost, TrainingRecord
from arckit.presets import configure
from arckit.run.clock import Clock, parse_duration
from arckit.run.messages import Failed
from arckit.run.schedule import Schedule, deal

TASKS, HOUR = sized_tasks(60), 3600
T4 = SPEEDS["architects-plus", "T4"]
PER_TASK = ("poe-2025", {})
KINDS = [("architects-2024", {}), ("architects-plus", {}), PER_TASK, ("starter", {})]


def assert_never_weaker(history):
    learnt = {}
    for _, result in history:
        assert result.learnt.total >= learnt.get(result.task_id, 0)
        learnt[result.task_id] = result.learnt.total


@pytest.mark.parametrize("search_cost", [1, 3])
def test_the_default_kernel_spends_its_time_on_the_doubtful_tasks(search_cost):
    parameters = read(ROOT / "kernel-parameters.json")
    config, limit = configure("architects-plus"), parse_duration(parameters["time_limit"])
    world = Simulation(sized_tasks(100), config, (T4[0], search_cost * T4[1]), Path(), workers=2)
    assert world.run(limit) > 0.85 * limit and world.now < limit
    for result in world.results.values():
        assert result.learnt.joint == 32 and bool(result.learnt.own) != result.is_sure
    assert len(world.results) == 100


@pytest.mark.parametrize("room", [math.inf, 0])
@pytest.mark.parametrize("search_cost", [1, 3])
def test_nvarc_answers_every_task_and_never_weakens_an_adapter(search_cost, room):
    training, search = SPEEDS["nvarc-2025", "L4"]
    tasks, speeds = sized_tasks(240), (training, search_cost * search)
    world = Simulation(tasks, configure("nvarc-2025"), speeds, Path(), 4, room)
    world.run(11.5 * HOUR)
    assert len(world.results) == 240 and world.now < 11.5 * HOUR
    assert all(r.answered and r.learnt.own >= 64 for r in world.results.values())
    assert_never_weaker(world.history)


@pytest.mark.parametrize(
    ("preset", "card", "count", "workers", "room"),
    [("architects-plus", "T4", 100, 2, 17), ("nvarc-2025", "L4", 240, 4, 11)],
)
def test_no_training_is_wasted_when_the_disk_is_full(preset, card, count, workers, room):
    speeds = SPEEDS[preset, card]
    world = Simulation(sized_tasks(count), configure(preset), speeds, Path(), workers, room)
    assert world.run(11.5 * HOUR) > 0.9 * 11.5 * HOUR
    doubtful = [result for result in world.results.values() if not result.is_sure]
    assert sum(result.learnt.is_kept for result in doubtful) == room
    for result in doubtful:
        assert result.cost.training == result.learnt.own > 0


@pytest.mark.parametrize(
    "kind", [*KINDS, ("architects-2024", {"train.mode": "sequential"})], ids=str
)
@pytest.mark.parametrize("hours", [0.3, 1, 2])
def test_everyone_gets_an_answer_first_and_the_time_is_used(kind, hours):
    world = Simulation(TASKS, configure(*kind), T4, Path())
    assert 0.85 * hours * HOUR < world.run(hours * HOUR) < hours * HOUR
    first = [job for job, _ in world.history[: len(TASKS)]]
    assert [job.task.size for job in first] == sorted(task.size for task in TASKS)
    assert not any(job.previous for job in first)


@pytest.mark.parametrize("hours", [0.1, 0.5])
def test_training_too_short_to_help_is_not_begun(hours):
    (world := Simulation(TASKS, configure(*PER_TASK), T4, Path())).run(hours * HOUR)
    assert min(filter(None, (result.learnt.own for result in world.results.values()))) >= 8


@given(
    kind=st.sampled_from(KINDS),
    limits=st.lists(st.floats(20, 20_000) | st.just(math.inf), min_size=2, max_size=4),
    workers=st.integers(1, 2),
    room=st.sampled_from([math.inf, 2, 0]),
)
# In this one, rounding leaves the clock just short of the deadline.
@example(kind=KINDS[1], limits=[math.inf, *[3131.5089440655443] * 2], workers=2, room=2)
@settings(max_examples=40)
def test_further_time_never_leaves_a_result_from_less_training(kind, limits, workers, room):
    with TemporaryDirectory() as folder:
        world = Simulation(TASKS[:6], configure(*kind), T4, Path(folder), workers, room)
        for limit in limits:
            world.run(limit)
    assert_never_weaker(world.history)


def test_training_that_runs_out_of_memory_for_good_leaves_a_search_without_it():
    schedule = Schedule([TASKS[:1]], {}, pace_of(configure(*PER_TASK), Clock(0)))
    jobs = []
    while job := schedule.take(0):
        jobs.append((job.budget.adapt, job.budget.memory_retries))
        schedule.failed(job, Failed("out of memory", ""))
    assert jobs == [(adapt, halvings) for adapt in (True, False) for halvings in range(3)]


def test_a_retry_gets_no_more_training_time():
    timed = pace_of(configure("architects-2024"), Clock(time.time(), 3600))
    schedule = Schedule(deal(TASKS, 1), {}, timed)
    schedule.failed(first := schedule.take(None), Failed("died", ""))
    assert schedule.take(None).budget.train_deadline == first.budget.train_deadline


def test_shards_cost_about_the_same():
    costs = [sum(task.size for task in shard) for shard in deal(TASKS, 2)]
    assert max(costs) < 1.05 * min(costs)


class Stuck(Solver):
    """It takes `seconds[id]` for a task whatever its budget, after preparing for `seconds[""]`."""

    def __init__(self, world, seconds):
        self.world, self.seconds = world, dict(seconds)

    def prepare(self, tasks, budget):
        self.world.now += self.seconds.pop("", 0)
        return []

    def solve(self, task, budget, previous):
        self.world.now += (seconds := self.seconds.get(task.id, 60))
        sure = [[Candidate([[1]], {0: 0.0})]]
        return Result(task.id, sure, cost=Cost(search=seconds), effort=budget.effort)


def run_stuck(seconds, workers=1):
    config = configure(settings={"train.enabled": False})
    world = Simulation(
        TASKS, config, T4, Path(), workers, make_solver=partial(Stuck, seconds=seconds)
    )
    world.run(12 * HOUR)
    return world


@pytest.mark.parametrize("workers", [1, 2])
def test_the_supervisor_stops_stuck_jobs_and_the_others_get_their_answers(workers):
    stuck = {task.id for task in deal(TASKS, 1)[0][:40:10]}
    world = run_stuck(dict.fromkeys(stuck, math.inf), workers)
    assert {name for name, result in world.results.items() if not result.answered} == stuck
    assert {(each.subject, each.cause) for each in world.incidents} == {
        (f"task {name}", "out of time") for name in stuck
    }
    assert world.now < 12 * HOUR


@pytest.mark.parametrize("place", [-2, -3])
def test_a_stuck_job_leaves_time_for_the_last_few_tasks(place):
    stuck = deal(TASKS, 1)[0][place].id
    world = run_stuck({stuck: math.inf})
    assert [task.id for task in TASKS if not world.results[task.id].answered] == [stuck]


def test_a_long_preparation_does_not_count_against_the_first_task():
    world = run_stuck({"": 5 * HOUR})
    assert not world.incidents and all(world.results[task.id].answered for task in TASKS)


def test_nan_in_a_first_training_still_leaves_a_whole_search():
    schedule = Schedule([TASKS[:1]], {}, pace_of(configure(*PER_TASK), Clock(time.time(), HOUR)))
    first = schedule.take(0)
    glance = Result(TASKS[0].id, [[Candidate([[1]])]], effort=first.budget.effort)
    schedule.done(first, replace(glance, learnt=TrainingRecord()))
    schedule.failed(schedule.take(0), Failed("nan", ""))
    retry = schedule.take(0).budget
    assert glance.effort < retry.effort == 1 and not retry.adapt
