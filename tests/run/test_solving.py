"""Whole runs with the starter model and real worker processes."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, grid, read, small_tasks, write

import arckit
from arckit import lab, solve
from arckit.submission import read_submission
from arckit.support.errors import InputError
from arckit.tasks.task import Pair, Task

TASKS = small_tasks(4, tests=2)
OPTIONS = {"settings": QUICK, "workers": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return arckit.solve(TASKS, out=tmp_path_factory.mktemp("run"), **OPTIONS)


def evidence(folder):
    return {path.name: read(path)["candidates"] for path in Path(folder).glob("candidates/*")}


def test_a_run_leaves_its_files_and_report(run):
    report = read(run.folder / "report.json")
    assert read_submission(run.folder / "submission.json", TASKS).keys() == set(TASKS.ids)
    assert len(evidence(run.folder)) == report["tasks"] == report["tasks_answered"] == 4
    assert report["score"] >= 0.75 and report["incidents"] == []
    assert min(*report["seconds"].values(), report["model_calls"], report["tokens"]) > 0
    assert (report["backend"], report["quantization"]) == ("transformers", None)
    assert report["config"]["search"]["views"] == 2 and "torch" in report["versions"]
    assert len(report["training"]) == len(list(run.folder.glob("logs/*"))) == 2


def test_this_process_gives_the_answers_of_a_worker_process(run):
    shutil.copytree(run.folder, "here", ignore=shutil.ignore_patterns("candidates", "checkpoints"))
    arckit.solve(TASKS, out="here", settings=QUICK, workers=0)
    assert evidence("here") == evidence(run.folder)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_answers_whatever_the_test_outputs(run):
    lies = [
        replace(t, test=tuple(replace(p, output=grid([7] * 40)) for p in t.test)) for t in TASKS
    ]
    again = arckit.solve(lies, out="again", **OPTIONS)
    assert again.score == 0
    assert read("again/submission.json") == read(run.folder / "submission.json")
    assert evidence("again") == evidence(run.folder)


@pytest.mark.slow
def test_a_resumed_run_keeps_its_adapters_with_fewer_workers(run):
    def checkpoints():
        return {path: path.stat().st_mtime_ns for path in run.folder.glob("checkpoints/*")}

    before, adapters = evidence(run.folder), checkpoints()
    for path in sorted(run.folder.glob("candidates/*"))[1:]:
        path.unlink()
    arckit.solve(TASKS, out=run.folder, settings=QUICK, workers=1)
    assert evidence(run.folder) == before and checkpoints() == adapters


def test_a_result_of_a_later_release_is_refused_and_kept(run):
    shutil.copytree(run.folder, "later")
    path = next(Path("later").glob("candidates/*"))
    write(path, later := read(path) | {"format_version": 2})
    with pytest.raises(arckit.InputError, match="format_version is 2"):
        arckit.solve(TASKS, out="later", **OPTIONS)
    assert read(path) == later


@pytest.mark.slow
def test_the_starter_solves_public_tasks(shared):
    tasks = arckit.load_tasks(shared / "data/1d-arc")[::20]
    assert arckit.solve(tasks, settings={"train.enabled": False}).score >= 0.6


@pytest.mark.parametrize("mode", ["joint", "per_task"])
def test_a_sweep_takes_the_adapters_of_an_earlier_run(mode):
    tasks, settings = small_tasks(2), QUICK | {"train.mode": mode, "train.keep_adapters": True}
    first = solve(tasks, settings=settings, out="a", workers=0)
    more = settings | {"search.min_probability": 0.01}
    second = solve(tasks, settings=more, out="b", workers=0, adapters="a")
    assert "training" in Path("a/logs/worker-0.log").read_text()
    assert "training" not in Path("b/logs/worker-0.log").read_text()
    for name, result in first.results.items():
        scores = (each.candidates[0][0].scores for each in (result, second.results[name]))
        assert next(scores) == pytest.approx(next(scores), abs=1e-4)
    table = lab.sweep([first, second])
    assert [row["search.min_probability"] for row in table] == ["0.05", "0.01"]
    assert "train.mode" not in table[0]
    with pytest.raises(InputError, match=r"a was trained with train\.sequences = 2, not 3"):
        solve(tasks, settings=settings | {"train.sequences": 3}, adapters="a")


def test_a_task_that_cannot_fit_names_the_setting_and_costs_nothing():
    huge = Pair(*np.ones((2, 70, 70), np.int8))
    run = solve(
        [Task("huge", (huge,), (huge,)), *small_tasks(1)], settings=QUICK, out="out", workers=0
    )
    assert "such as huge" in str(run) and "raise search.max_tokens to at least 99" in str(run)
    assert run.report["filler"] == ["huge"] and not run.results["huge"].cost.search
    [checkpoint] = Path("out/checkpoints").glob("*.safetensors")
    assert checkpoint.stat().st_mode == Path("out/report.json").stat().st_mode and run.losses
