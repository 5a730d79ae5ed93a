"""These tests read the JSON in a run's page. `test_browser.py` looks at what is drawn from it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, read, write
from lab_runs import ALSO_WRONG, RIGHT, WIDE, WRONG, contents, made_up, task_named, two_stages

from arckit import InputError, Pair, Result, Task, TaskSet, lab, solve
from arckit.cli import main

TASKS = TaskSet(map(task_named, "xy"))
PAGE = Path("page.html")


def parts(page=PAGE):
    """Return the page's index, and the details of each task by its id."""
    blocks = re.findall(r'<script type="application/json".*?>(.*?)</script>', page.read_text())
    index, *details = map(json.loads, blocks)
    return index, {task["id"]: each for task, each in zip(index["tasks"], details, strict=True)}


def written(source, submission=None):
    return parts(lab.write_page(source, PAGE, submission))


def filters(index):
    return {task["id"]: task["filters"] for task in index["tasks"]}


def origins(task):
    """Return who has each candidate for the first test input, by the candidate's one row."""
    candidates = task["test"][0]["candidates"]
    return {each["grid"][0]: [origin["name"] for origin in each["origins"]] for each in candidates}


def each_kind():
    low = [WRONG, ALSO_WRONG, RIGHT]
    return made_up(second=[WRONG, RIGHT], low=low, wide=[WIDE], wrong=[WRONG], empty=[], left=None)


def test_each_task_is_under_the_filter_of_its_outcome():
    index, _ = written(each_kind())
    assert filters(index) == {
        "second": ["Solved"],
        "low": ["Ranked too low"],
        "wide": ["Never found"],
        "wrong": ["Never found"],
        "empty": ["Unanswered"],
        "left": ["Unanswered"],
    }


def test_without_test_outputs_a_task_is_answered_or_not():
    run = each_kind()
    index, details = written(replace(run, tasks=TaskSet(x.without_answers() for x in run.tasks)))
    assert index["filters"] == ["Answered", "Unanswered"]
    assert list(filters(index).values()) == [["Answered"]] * 4 + [["Unanswered"]] * 2
    assert [each["verdict"] for each in details["wrong"]["test"][0]["candidates"]] == ["", "none"]
    assert "unknown without the test outputs" in PAGE.read_text()


def test_a_submission_file_is_shown_and_scored_as_it_is():
    answers = [RIGHT, RIGHT, RIGHT, [[0]]]
    task = Task("t", [Pair(WRONG, RIGHT)], [Pair(WRONG, answer) for answer in answers])
    attempts = [([[0]], [[1]]), ([[2]], [[2]]), ([[0]], [[0]]), ([[0]], [[0]])]
    theirs = {"t": [{"attempt_1": first, "attempt_2": second} for first, second in attempts]}
    index, details = written(task, write("theirs.json", theirs))
    shown = [[each["grid"][0] for each in test["candidates"]] for test in details["t"]["test"]]
    assert shown == [["0", "1"], ["2", "2"], ["0", "0"], ["0", "0"]]
    assert index["tasks"][0]["tests"] == ["Solved", "Never found", "Unanswered", "Solved"]
    assert filters(index) == {"t": ["Never found", "Unanswered"]}
    assert "<dd>50.0%</dd>" in PAGE.read_text()


def test_tasks_alone_make_a_page():
    assert main(["show", write("t.json", TASKS.to_json()), "--html", "new/p", "--task", "y"]) == 0
    index, details = parts(Path("new/p"))
    assert (index["filters"], index["first"]) == ([], 1)
    assert details["x"]["train"] == [{"input": ["120"], "output": ["1"]}]
    assert details["x"]["test"] == [{"input": ["2"], "output": ["1"]}]


def test_each_candidate_has_its_stages_with_their_own_evidence():
    run = two_stages(TASKS)
    before = contents(run.folder)
    _, details = written(TASKS, run.folder)
    assert contents(run.folder) == before

    by_grid = {each["grid"][0]: each["origins"] for each in details["x"]["test"][0]["candidates"]}
    [right] = by_grid["1"]
    assert right["name"].startswith("stage 1 (") and right["rank"] == 3
    assert dict(right["evidence"]) == {
        "Found under": "1 of 4 views",
        "Best probability": "25%",
        "Scored under": "2 views",
        "Mean score": "-25.00",
    }
    [program] = by_grid["11"]
    assert program["name"].startswith("stage 2 (") and program["program"] == "print('</script>')"
    assert [origin["onlyScored"] for origin in by_grid["2"]] == [False, True]
    assert [curve["losses"] for curve in details["x"]["curves"]] == [[2, 1, 0.5]]


def test_a_merged_and_reranked_run_is_traced_from_any_folder(monkeypatch):
    theirs = {name: [{"attempt_1": [[7]], "attempt_2": [[0]]}] for name in TASKS.ids}
    merged = lab.merge([two_stages(TASKS), write("theirs.json", theirs)], "merged").run
    reranked = lab.rerank(merged, "sum_log_prob", "runs/again")
    monkeypatch.chdir("runs")
    _, details = written(TASKS, "again")
    names = origins(details["x"])
    assert list(names) == [
        "".join(map(str, x.grid[0])) for x in reranked.results["x"].candidates[0]
    ]
    assert names["7"] == ["merged, theirs.json"]
    assert names["1"][0].startswith("merged, staged, stage 1 (")
    assert len(details["x"]["curves"]) == 1


@pytest.mark.parametrize("change", ["deleted", "replaced"])
def test_a_source_that_has_changed_is_not_credited(change):
    theirs = {name: [{"attempt_1": [[7]], "attempt_2": [[8]]}] for name in TASKS.ids}
    merged = lab.merge([write("theirs.json", theirs)], "merged", TASKS).run
    Path("theirs.json").unlink()
    if change == "replaced":
        write("theirs.json", {name: [{"attempt_1": [[7]], "attempt_2": [[9]]}] for name in theirs})
    assert origins(written(merged)[1]["x"]) == {"7": [""], "8": [""]}


def test_runs_that_were_merged_in_a_circle_open():
    first = lab.rerank(made_up(x=[RIGHT, WRONG]), "votes", "first")
    again = lab.rerank(lab.rerank(first, "votes", "second"), "votes", "first")
    assert origins(written(again)[1]["x"]) == {"1": ["second"], "2": ["second"]}


def test_a_run_that_is_still_going_shows_what_it_has():
    def solver(task):
        shutil.copytree("run", f"before-{task.id}")
        return [[RIGHT]]

    solve(TASKS, settings={"solver": solver}, out="run", workers=0)
    later = max(Path().glob("before-*"), key=lambda path: len(list(path.glob("candidates/*"))))
    index, _ = written(TASKS, later)
    assert sorted(filters(index).values()) == [["Solved"], ["Unanswered"]]
    assert "still going" in PAGE.read_text()


def test_a_task_gets_its_own_curve_or_else_that_of_its_shard():
    def solver(task):
        return Result(task.id, [[]], losses=[0.25] * 2000 if task.id == "z" else [])

    tasks = TaskSet(map(task_named, "xyz"))
    solve(tasks, settings={"solver": solver}, out="run", workers=0)
    training = {shard: {"steps": 2, "losses": [shard + 2, 1]} for shard in (0, 1)}
    shards = {"shares": [["y", "z"], ["x"]], "training": training}
    write("run/nodes/0.json", read("run/nodes/0.json") | shards)
    curves = {name: task["curves"] for name, task in written(tasks, "run")[1].items()}
    assert curves == {
        "x": [{"title": "Joint training", "steps": 2, "losses": [3, 1]}],
        "y": [{"title": "Joint training", "steps": 2, "losses": [2, 1]}],
        "z": [{"title": "Own training", "steps": 2000, "losses": [0.25] * 500}],
    }


def test_a_task_that_failed_says_why():
    def solver(task):
        if task.id == "y":
            raise ValueError("<b>no luck</b>")
        return [[RIGHT]]

    _, details = written(solve(TASKS, settings={"solver": solver}, out="run", workers=0))
    assert details["x"]["messages"] == []
    assert "<b>no luck</b>" in details["y"]["messages"][0]


def test_stored_runs_open():
    stored = ROOT / "tests/stored/format-1"
    _, details = written(stored / "tasks.json", stored / "staged-run")
    assert origins(details["fill_1"]) == {
        "08888888": ["stage 1 (llm)"],
        "7": ["stage 2 (writer.py:solve)"],
    }
    for name in ("llm-run", "hrm-run"):
        _, details = written(stored / "tasks.json", stored / name)
        [training] = read(stored / name / "report.json")["training"]
        [curve] = details["fill_1"]["curves"]
        assert curve["losses"][-1] == training["last_loss"]


def test_a_run_is_shown_only_with_its_own_tasks():
    run = solve(TASKS, settings={"solver": lambda task: [[RIGHT]]}, out="run", workers=0)
    assert list(written([*TASKS, task_named("z")], run.folder)[1]) == ["x", "y"]
    with pytest.raises(InputError, match="holds a run on other tasks"):
        written([TASKS[0], replace(task_named("z"), id="y")], run.folder)
    with pytest.raises(InputError, match="merged without its tasks"):
        written(lab.merge([run.folder], "blind").run)


def test_only_a_page_of_ours_is_replaced():
    written(TASKS)
    Path("link.html").symlink_to(PAGE)
    lab.write_page(TASKS[:1], "link.html")
    assert list(parts()[1]) == ["x"]

    notes = "<!doctype html>\n<title>My notes on arckit</title>"
    PAGE.write_text(notes)
    for name in (PAGE, "link.html", f"new/../{PAGE}"):
        with pytest.raises(InputError, match="would overwrite a file that arckit did not write"):
            lab.write_page(TASKS, name)
    assert PAGE.read_text() == notes
