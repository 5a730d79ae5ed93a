"""Whole runs against a simulated clock."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from arckit import Pair, Task
from arckit.answers.candidates import Cost, Result
from arckit.presets import configure
from arckit.run.budget import Clock, Pace
from arckit.run.schedule import Schedule, deal
from arckit.run.worker import Failed

PAIRS = [(Pair(*np.zeros((2, side, side), np.int8)),) for side in (9, 3, 30, 15, 20, 6) * 10]
TASKS = [Task(str(index), pairs, pairs) for index, pairs in enumerate(PAIRS)]
SECONDS_A_TOKEN = 0.01
FULL = SECONDS_A_TOKEN * sum(task.size for task in TASKS)


def simulate(limit, mode, monkeypatch):
    """One worker whose training would take forever. Returns the jobs and when they end."""
    now, results, jobs = time.time(), {}, []
    monkeypatch.setattr("arckit.run.budget.time", SimpleNamespace(time=lambda: now))
    started, config = now, configure("architects-2024", {"train.mode": mode})
    schedule = Schedule(deal(TASKS, 1), results, Pace(config, Clock(now, limit), 1))
    while not schedule.finished:
        jobs.append(job := schedule.take(0))
        now, result = max(now, job.budget.train_deadline), None
        if job.task:
            effort = job.budget.effort - (job.previous.effort if job.previous else 0)
            seconds = min(SECONDS_A_TOKEN * job.task.size * effort, job.budget.deadline - now)
            now += seconds
            result = Result(job.task.id, [[]], cost=Cost(search=seconds), effort=job.budget.effort)
            results[job.task.id] = result
        schedule.done(job, result)
    return [job for job in jobs if job.task], now - started


@pytest.mark.parametrize("mode", ["joint", "per_task", "sequential"])
@pytest.mark.parametrize("limit", [FULL / 3, FULL, 4 * FULL])
def test_everyone_gets_an_attempt_first_and_the_time_is_used(limit, mode, monkeypatch):
    jobs, seconds = simulate(limit, mode, monkeypatch)
    attempts, refinements = jobs[: len(TASKS)], jobs[len(TASKS) :]
    assert [job.task.size for job in attempts] == sorted(task.size for task in TASKS)
    assert not any(job.previous for job in attempts)
    assert refinements and all(job.budget.effort > job.previous.effort for job in refinements)
    assert 0.85 * limit < seconds < limit


def test_a_retry_gets_no_more_training_time():
    timed = Pace(configure("architects-2024"), Clock(time.time(), 3600), 1)
    schedule = Schedule(deal(TASKS, 1), {}, timed)
    schedule.failed(first := schedule.take(None), Failed("died", ""))
    assert schedule.take(None).budget.train_deadline == first.budget.train_deadline


def test_shards_cost_about_the_same():
    costs = [sum(task.size for task in shard) for shard in deal(TASKS, 2)]
    assert max(costs) < 1.05 * min(costs)
