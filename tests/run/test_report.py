import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import write
from mirrors import TASKS, right_if, save, solve_with

import arckit
from arckit import TaskSet
from arckit.cli import main
from arckit.llm.model_files import STARTER

ONLY_FIRST = right_if("task.id.startswith('t0')")


def test_a_description_cannot_overwrite_the_report():
    lies = dict.fromkeys(["score", "score_unseen", "tasks", "stages", "preset", "seed"], 1)
    code = f"class solve:\n    def describe(self): return {lies} | {{'backend': 7, 'depth': 2}}\n"
    run = solve_with(f"{code}    def solve(self, task): return {ONLY_FIRST}")
    assert all(run.report.get(key) != 1 for key in lies) and run.score == 0.25
    assert run.report["depth"] == 2 and "Ran with:   7, preset starter" in str(run)


def test_a_task_that_is_there_twice_counts_once_in_the_unseen_score(capsys):
    twin = replace(TASKS[0], id="t0 again", train=TASKS[0].train[::-1])
    tasks = TaskSet([*TASKS, twin])
    run = solve_with(f"def solve(task): return {ONLY_FIRST}", tasks)
    assert (run.score_unseen, run.score, run.report["tasks_answered"]) == (0.25, 0.4, 5)
    assert str(run).index("25.0% (score_unseen)") < str(run).index("Score:      40.0%")
    assert main(["score", str(run.folder), write("tasks.json", tasks.to_json())]) == 0
    assert capsys.readouterr().out.startswith("Unseen: 25.0% (score_unseen), on the 4 distinct")


@pytest.mark.parametrize("how", ["given", "loaded", "staged"])
def test_tasks_that_the_model_has_seen_are_left_out_of_the_unseen_score(how):
    shutil.copytree(STARTER, "leaky")
    np.save("leaky/trained-pairs.npy", np.array([TASKS[0].train[1].fingerprint], np.uint64))
    code = f"import arckit\ndef solve(task): return {ONLY_FIRST}"
    if how == "staged":
        save("mine.py", code)
        stages = [{"settings": {"solver": "mine.py:solve"}, "model": "leaky"}]
        run = arckit.solve(TASKS, stages=stages, workers=0)
    elif how == "loaded":
        run = solve_with(f"{code}\narckit.load_model('leaky')")
    else:
        run = solve_with(code, model="leaky")
    assert (run.score_unseen, run.score, run.report["seen"]) == (0, 0.25, ["t0"])
    assert "such as t0, so a score on them is too high" in str(run)


def test_without_seen_or_repeated_tasks_there_is_one_score():
    run = solve_with(f"def solve(task): return {ONLY_FIRST}")
    assert run.score_unseen == run.score == 0.25 and "Unseen" not in str(run)
