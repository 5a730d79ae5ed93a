from dataclasses import replace

import pytest
import scipy
from lab_runs import RIGHT, WRONG, made_up, task_named

from arckit import TaskSet, lab, solve
from arckit.lab.scores import Score


@pytest.mark.parametrize("solved", [0, 7, 20])
def test_intervals_equal_scipys(solved):
    expected = scipy.stats.binomtest(solved, 20).proportion_ci(method="wilson")
    assert Score(solved / 20, 20).interval == pytest.approx(tuple(expected))


def test_two_runs_are_compared_task_by_task():
    a = made_up("a", **{f"t{n}": [RIGHT] for n in range(7)}, only=[RIGHT])
    b = made_up("b", t0=[RIGHT], **{f"t{n}": [WRONG] for n in range(1, 7)})
    comparison = lab.compare(a, b)
    assert comparison.wins == (6, 0) and lab.compare(b, a).wins == (0, 6)
    assert comparison.p_value == 2 / 2**6
    assert len(comparison.differences) == 6 and lab.compare(a, a).p_value == 1
    assert "unseen" not in str(comparison) + str(lab.sweep([a, b]))


def test_the_unseen_score_comes_first():
    a = made_up("a", leaked=[RIGHT], new=[WRONG])
    a.report["seen"] = ["leaked"]
    b = made_up("b", leaked=[WRONG], new=[RIGHT])
    comparison = lab.compare(a, b)
    assert comparison.scores == (Score(0.5, 2), Score(0.5, 2))
    assert comparison.unseen.scores == (Score(0, 1), Score(1, 1))
    assert str(comparison).index("a scores 0.0") < str(comparison).index("a scores 50.0")

    rows = lab.sweep([a, b])
    assert [row["Score, unseen"] for row in rows] == [Score(0, 1), Score(0.5, 2)]
    assert list(rows[0])[-2:] == ["Score, unseen", "Score"]


def test_a_repeated_task_counts_once_in_the_unseen_score():
    run = made_up(first=[RIGHT], other=[WRONG], copy=[RIGHT])
    first, other, _ = run.tasks
    run = replace(run, tasks=TaskSet([first, other, replace(first, id="copy")]))
    assert lab.sweep([run])[0]["Score, unseen"] == Score(0.5, 2)
    assert lab.rerank(run, "votes", "again").report["repeated"] == ["copy"]


def test_a_run_that_has_seen_every_task_has_no_unseen_score():
    run = made_up(leaked=[RIGHT])
    run.report["seen"] = ["leaked"]
    assert lab.compare(run, run).unseen is None
    assert lab.sweep([run])[0]["Score, unseen"] == "no such task"


def with_config(**config):
    run = made_up(t=[RIGHT])
    run.report["config"] = config
    return run


def test_the_settings_that_differ_are_shown():
    same = {"same": {"a": 1, "b": 2}}
    a = with_config(search={"views": 8}, my=same | {"text": "1", "table": {}, "null": None})
    b = with_config(
        search={"views": 4}, my={"same": {"b": 2, "a": 1}, "text": 1, "table": {"x": 1}}
    )
    expected = {
        "search.views": ["8", "4"],
        "my.text": ['"1"', "1"],
        "my.table": ["{}", '{"x": 1}'],
        "my.null": ["null", "not set"],
    }
    comparison = lab.compare(a, b)
    assert {row["Setting"]: [row["A"], row["B"]] for row in comparison.settings} == expected
    assert "| my.text " in str(comparison) and not lab.compare(a, a).settings
    first, second = lab.sweep([a, b])
    assert {name: [first[name], second[name]] for name in first if "." in name} == expected


def test_own_settings_are_shown_for_saved_and_reranked_runs():
    def solver(task, palette):
        return [[[[palette["ink"]]]]]

    tasks = [task_named("t")]
    for ink in (1, 2):
        solve(
            tasks, settings={"solver": solver, "my.palette": {"ink": ink}}, out=str(ink), workers=0
        )
    runs = [lab.open_run("1", tasks), lab.rerank(lab.open_run("2", tasks), "architects", "again")]
    shown = {"Setting": "my.palette", "A": '{"ink": 1}', "B": '{"ink": 2}'}
    assert lab.compare(*runs).settings == [shown]
    assert [row["Score"].value for row in lab.sweep(runs)] == [1, 0]


def test_the_settings_of_a_later_stage_are_shown():
    own = {"solver": lambda task, color=1: [[[[color]]]]}

    def staged(color):
        stages = [{"settings": own}, {"settings": own | {"my.color": color}}]
        return solve([task_named("t")], stages=stages, workers=0)

    plain = solve([task_named("t")], settings=own, workers=0)
    rows = lab.sweep([staged(2), staged(3), plain])
    assert [name for name in rows[0] if name.startswith("stage")] == ["stage 2: my.color"]
    assert [row["stage 2: my.color"] for row in rows] == ["2", "3", "no such stage"]
