"""Stages that work beside the others. Files are the gates that show who waits for whom."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from helpers import is_gone, read, small_tasks, wait_for, write

from arckit import InputError, lab, solve
from arckit.run import machine

TASKS = small_tasks(3)
MODEL = {"settings": {"train.enabled": False, "search.views": 2, "score.views": 2}}
MINE = """
import os, time

def wait(gate):
    while not os.path.exists(gate):
        time.sleep(0.02)

def note(name, task):
    with open(name, "a") as log:
        print(task.id, os.getpid(), repr(os.environ.get("CUDA_VISIBLE_DEVICES")), file=log)

def program(task, gate="mine.py"):
    wait(gate)
    note("program", task)
    return [[[[7]]]]

def main(task):
    note("main", task)
    wait("program")
    return [[[[8]]]]

def stalling(task):
    note("program", task)
    if len(open("program").readlines()) > 1:
        wait("go")
    return [[[[7]]]]

def dying(task):
    os._exit(1)
"""


def stage(name, my=(), **more):
    Path("mine.py").write_text(MINE)
    return {"settings": {"solver": f"mine.py:{name}", "my": dict(my)}, **more}


def noted(name, column):
    lines = Path(name).read_text().splitlines() if Path(name).exists() else []
    return [line.split()[column] for line in lines]


def scored(run, number):
    results = lab.open_run(run.folder / f"stages/{number}", TASKS).results.values()
    return sum(any(c.grid.tolist() == [[7]] and c.scores for c in x.candidates[0]) for x in results)


@pytest.mark.parametrize("time_limit", [None, "10m"])
def test_it_works_beside_the_others_without_a_gpu(time_limit, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    stages = [stage("main", workers=1), stage("program", {"gate": "main"}, background=True)]
    run = solve(TASKS, stages=stages, time_limit=time_limit)
    assert {(a.item(), b.item()) for [(a, b)] in run.submission.values()} == {(8, 7)}
    assert set(noted("program", 2)) == {"''"} and set(noted("main", 2)) == {"'0'"}
    assert "in the background" in str(run)
    limits = [read(run.folder / f"stages/{n}/report.json")["time_limit"] for n in (1, 2)]
    assert limits == ([pytest.approx(595, abs=10)] * 2 if time_limit else [None, None])


def test_it_takes_the_cores_that_the_gpus_workers_leave(monkeypatch):
    monkeypatch.setattr(machine, "_cores", lambda: 4)
    for gpus, asked, expected in [("0,1", None, 2), ("0,1", 3, 3), ("0,1,2,3", None, 1)]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
        assert len(machine.background_environments(asked)) == expected


def test_without_a_limit_the_model_waits_for_it_and_the_answers_repeat():
    gate = {"gate": "beside/stages/1/logs/worker-0.log"}
    stages = [MODEL, stage("program", gate, background=True)]
    beside = solve(TASKS, stages=stages, workers=1, out="beside")
    in_turn = solve(TASKS, stages=stages, workers=0)
    assert scored(beside, 1) == scored(in_turn, 1) == 3
    assert beside.submission.to_json() == in_turn.submission.to_json()


def test_with_a_limit_the_model_waits_for_nothing_and_late_answers_are_merged():
    stages = [stage("program", {"gate": "out/stages/2/report.json"}, background=True), MODEL]
    run = solve(TASKS, stages=stages, workers=1, out="out", time_limit="10m")
    assert scored(run, 2) == 0
    assert all([[7]] in [c.grid.tolist() for c in x.candidates[0]] for x in run.results.values())


def test_its_failure_costs_only_itself():
    run = solve(TASKS[:1], stages=[stage("dying", background=True), MODEL], workers=1)
    assert run.score == 1 and "exit status 1" in run.report["stages"][0]["failure"]


def test_an_interruption_stops_it_and_it_resumes():
    write("tasks.json", TASKS.to_json())
    write("stages.json", [stage("stalling", background=True), stage("main")])
    command = [sys.executable, "-m", "arckit", "solve", "tasks.json", "--stages", "stages.json"]
    with subprocess.Popen([*command, "--out", "out"]) as process:
        wait_for(
            lambda: len(noted("program", 0)) == 2 and Path("out/stages/2/report.json").exists()
        )
        worker = psutil.Process(int(noted("program", 1)[0]))
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and wait_for(lambda: is_gone(worker))
    assert read("out/report.json")["stages"][0]["tasks_answered"] == 1
    Path("go").touch()
    subprocess.run([*command, "--out", "out"], check=True)
    assert len(noted("program", 0)) == 4 and len(noted("main", 0)) == 3


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"background": "yes"}, "background: input should be a valid boolean"),
        ({"workers": -1}, "workers: input should be greater than or equal to 0"),
        ({"background": True, "settings": {"prompting.server": "serve {port}"}}, "gets no GPU"),
    ],
)
def test_a_wrong_stage_is_refused(entry, message):
    with pytest.raises(InputError, match=f"stage 1: .*{message}"):
        solve(TASKS, stages=[entry])
