"""The forecast from a trial, against the simulation of the whole run."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from simulation import SPEEDS, Simulation, sized_tasks

from arckit import Run, TaskSet
from arckit.kaggle.forecast import Forecast
from arckit.presets import configure

TASKS = TaskSet(task for task in sized_tasks(60) if int(task.id) % 3)  # those that stay in doubt
T4 = SPEEDS["architects-plus", "T4"]


@pytest.mark.parametrize("preset", ["architects-2024", "architects-plus", "poe-2025"])
@pytest.mark.parametrize("hours", [1, 12])
def test_the_forecast_is_near_the_real_schedule(preset, hours):
    config, few = configure(preset), TASKS[::10]
    trial = Simulation(few, configure(preset, {"train.enabled": False}), T4, Path())
    trial.run(float("inf"))
    measured = {"load_seconds": 0, "training_tokens": 1000, "training_seconds": T4[0]}
    run = Run(Path(), few, trial.results, {"measurements": [measured], "model_calls": 1})
    forecast = Forecast(run, config, hours * 3600, workers=2).on(TASKS)
    (real := Simulation(TASKS, config, T4, Path(), workers=2)).run(hours * 3600)
    assert forecast["hours used"] == pytest.approx(real.now / 3600, rel=0.25)
    assert forecast["tasks reached"] == len(real.results) == 40


@pytest.mark.parametrize(("free_gib", "kept"), [(20, 13), (100, 40)])
def test_the_forecast_counts_the_disk(free_gib, kept, monkeypatch):
    config = configure("architects-plus")
    few = TASKS[::10]
    trial = Simulation(few, configure("architects-plus", {"train.enabled": False}), T4, Path())
    trial.run(float("inf"))
    measured = {"load_seconds": 0, "training_tokens": 1000, "training_seconds": T4[0]}
    report = {"measurements": [measured | {"adapter_bytes": 2**30}], "model_calls": 1}
    Path("checkpoints").mkdir()
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free_gib * 2**30))

    forecast = Forecast(Run(Path(), few, trial.results, report), config, 6 * 3600, 2).on(TASKS)
    assert forecast["adapters kept"] == f"{kept} of 40"  # The last 8 GiB are a reserve.
    real = Simulation(TASKS, config, T4, Path(), workers=2, room=kept)
    real.run(6 * 3600)
    assert sum(result.learnt.is_kept for result in real.results.values()) == kept
    assert forecast["hours used"] == pytest.approx(real.now / 3600, rel=0.25)
