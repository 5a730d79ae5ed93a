import subprocess
import sys
from pathlib import Path

import pytest
from helpers import read, small_tasks, wait_for, write

from arckit import Candidate, InputError, RunError, Task, TaskSet, lab, solve
from arckit.candidates import Program
from arckit.run.merging import merge_rankings
from arckit.submission import read_submission

TASKS = TaskSet(Task(f"t{n}", task.train, task.test) for n, task in enumerate(small_tasks(4)))
MINE = """
import os, time

def answer(task, name, grids):
    with open("asked", "a") as log:
        print(name, task.id, file=log)
    while os.path.exists(f"hold-{name}") and open("asked").read().count(name) > 1:
        time.sleep(0.05)
    return [grids]

first = lambda task: answer(task, "first", [[[1]]] if task.id < "t2" else [])
second = lambda task: answer(task, "second", [[[2]]])
broken = lambda task: 1 / 0
"""


def stage(name, **more):
    Path("mine.py").write_text(MINE)
    return {"settings": {"solver": f"mine.py:{name}"}, **more}


def attempts(run):
    return [[int(grid[0, 0]) for grid in run.submission[name][0]] for name in TASKS.ids]


def test_a_stage_takes_the_least_certain_tasks():
    run = solve(TASKS, stages=[stage("first"), stage("second", tasks=0.5)], workers=0)
    assert attempts(run) == [[1, 0], [1, 0], [2, 0], [2, 0]]
    assert [(x["tasks"], x["tasks_changed"]) for x in run.report["stages"]] == [(4, 2), (2, 2)]
    assert "Stage 2:" in str(run) and attempts(lab.open_run(run.folder, TASKS)) == attempts(run)
    with pytest.raises(InputError, match=r"stage 2 has tasks = 0\.5, not 1"):
        solve(TASKS, stages=[stage("first"), stage("second")], out=run.folder)


def test_a_failed_stage_leaves_its_time_and_weights_decide():
    stages = [stage("broken", time=0.9), stage("first"), stage("second", weight=2)]
    run = solve(TASKS[:1], stages=stages, time_limit="10m", out="out", workers=0)
    assert [grid.item() for grid in run.submission["t0"][0]] == [2, 1]
    assert "mine.py, line 13" in run.report["stages"][0]["failure"] and "Lost:" in str(run)
    assert 240 < read("out/stages/2/report.json")["time_limit"] < 300
    with pytest.raises(RunError, match="no task was solved"):
        solve(TASKS[:1], stages=stages[:1], workers=0)


def test_a_stage_without_results_may_be_mended_and_more_may_be_added():
    for stages in (
        [stage("broken")],
        [stage("second", tasks=0.25)],
        [stage("second", tasks=0.25), stage("first")],
    ):
        run = solve(TASKS[:1], stages=[stage("first"), *stages], out="out", workers=0)
    assert Path("asked").read_text().split()[::2] == ["first", "second", "first"]
    assert not run.report["incidents"]


def test_a_kill_in_each_stage_loses_nothing():
    write("tasks.json", TASKS.to_json())
    write("stages.json", [stage("first"), stage("second")])
    command = [sys.executable, "-m", "arckit", "solve", "tasks.json", "--stages", "stages.json"]
    command += ["--out", "out", "--time-limit", "10m", "--workers", "1"]
    Path("asked").touch()
    for name in ("first", "second"):
        (hold := Path(f"hold-{name}")).touch()
        with subprocess.Popen(command) as process:
            wait_for(lambda name=name: Path("asked").read_text().count(name) > 1)
            process.kill()
        read_submission("out/submission.json", TASKS)
        hold.unlink()
    subprocess.run(command, check=True)
    assert attempts(lab.open_run("out", TASKS)) == [[1, 2], [1, 2], [2, 0], [2, 0]]
    assert len(Path("asked").read_text().splitlines()) == 10  # only the two that were cut off twice


def test_a_language_model_scores_what_came_before():
    model = {"settings": {"train.enabled": False, "search.views": 2, "score.views": 2}}
    run = solve(TASKS[:1], stages=[stage("first"), model], workers=0)
    [rivals] = lab.open_run(run.folder / "stages/2", TASKS).results["t0"].candidates
    assert rivals[-1].grid.tolist() == [[1]] and len(rivals[-1].scores) == 2 and run.score == 1


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({}, "s.json: expected a list of stages"),
        ([{}, "starter"], "s.json: stage 2: expected an object"),
        ([{"tme": 0.5}], "stage 1: unknown key tme; the nearest is time"),
        ([{"time": 70}], "stage 1: time: input should be less than or equal to 1"),
        ([{}, {"settings": {"solver": "mine.py:secnd"}}], "stage 2: .* the nearest is second"),
        ([{"preset": "programs", "model": "./chat"}], "stage 1: ./chat: no such model folder"),
        ([{"tasks": True}], "stage 1: tasks: input should be a valid number"),
        ([{"settings": {"search.view": 1}}], "stage 1: unknown setting search.view"),
        ([{}, {"model": "./missing"}], "stage 2: missing: no such model folder"),
    ],
)
def test_a_mistake_in_any_stage_is_refused_before_the_first(stages, message):
    stage("first")
    with pytest.raises(InputError, match=message):
        solve(TASKS, stages=write("s.json", stages))
    assert not Path("runs").exists()


def test_the_order_of_programs_and_direct_answers():
    def written(color, *fits):
        return Candidate([[color]], {0: 0.0}, programs=[Program("", each) for each in fits])

    direct = [Candidate([[color]], {0: -1.0}) for color in (3, 5, 1)]
    programs = [
        written(6, False, False),
        written(4, True),
        written(2, True, True),
        written(1, True),
    ]
    assert [c.grid.item() for c in merge_rankings([programs, direct], [1, 1])] == [1, 2, 3, 4, 5, 6]


def test_folders_and_plain_submissions_merge():
    run = solve(TASKS, **stage("first"), workers=0)
    right = {t.id: [{"attempt_1": [[0]], "attempt_2": t.test[0].output.tolist()}] for t in TASKS}
    given = [run.folder, write("theirs.json", right)]
    assert lab.merge(given, "a").run.score is None
    assert lab.merge(given, "b", TASKS).run.score == lab.merge([run, given[1]], "c").run.score == 1
    assert read("a/submission.json") == read("b/submission.json")
