"""The kernel of `--evaluate`, on the user's own tasks."""

import json
from pathlib import Path

import pytest
from entries import build, built_parameters, refusal, unpacked
from helpers import small_tasks, write

from arckit import TaskSet

EVALUATION = Path("build/evaluate/evaluate.ipynb")
TASKS = small_tasks(12)
QUESTIONS = TaskSet(task.without_answers() for task in TASKS).to_json()


def test_the_chosen_tasks_travel_in_the_evaluation_kernel_alone(built):
    solutions = write("solutions.json", {t.id: [t.test[0].output.tolist()] for t in TASKS})
    build("--evaluate", "10", "--tasks", write("mine.json", QUESTIONS), "--solutions", solutions)
    parameters = built_parameters(EVALUATION)
    content = unpacked("empty", EVALUATION)[parameters["tasks"]]
    assert json.loads(content) == TASKS[:10].to_json()
    assert parameters["time_limit"] == "4140s"  # A tenth of the time is for ten tasks.
    assert built_parameters()["tasks"] is None
    assert unpacked("submitted") == {}


def test_tasks_in_a_dataset_are_named_for_the_kernel_to_find(built):
    build("--dataset", "me/sets", "--evaluate", "--tasks", "me\\sets\\mine.json")
    assert built_parameters(EVALUATION)["tasks"] == "me/sets/mine.json"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tasks mine.json", "are for the kernel of --evaluate"),
        ("--evaluate --tasks mine.json", "mine.json: has no test outputs"),
        ("--evaluate --tasks me/sets/mine.json", "me/sets/mine.json"),
        ("--evaluate --solutions mine.json", "with --tasks"),
        ("--dataset me/sets --evaluate --tasks me/sets --solutions mine.json", "like the tasks"),
    ],
)
def test_an_evaluation_that_could_give_no_score_is_refused(built, options, cause, capsys):
    write("mine.json", QUESTIONS)
    assert cause in refusal(f"build {options}", capsys)
