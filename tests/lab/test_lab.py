import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import scipy
from helpers import grid, read, small_tasks, write

import arckit
from arckit import Arc2D, InputError, Pair, Run, Task, TaskSet, lab, solve
from arckit.candidates import Candidate, Result
from arckit.lab.runs import Score, score
from arckit.lab.tables import Ablation
from arckit.llm.solver import LanguageModelSolver
from arckit.presets import configure
from arckit.solver import Setup
from arckit.submission import read_submission, score_submission

TASKS = TaskSet([*Arc2D(demonstrations=2, sides=(3,)).tasks(3, split="tests"), *small_tasks(1)])
SETTINGS = {"train.sequences": 8, "search.views": 4, "score.views": 2}
RIGHT, WRONG, ALSO_WRONG, WIDE = grid([1]), grid([2]), grid([3]), grid([1, 1])


def made_up(name="run", **rankings):
    """A run on tasks whose answer is `RIGHT`."""
    pair = (Pair(WRONG, RIGHT),)
    results = {
        task: Result(task, [[Candidate(cells, {0: -1.0}) for cells in grids]])
        for task, grids in rankings.items()
        if grids is not None
    }
    return Run(
        Path(name), TaskSet(Task(t, pair, pair) for t in rankings), results, {"warnings": []}
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SETTINGS | {"search.baselines": True}
    return solve(TASKS, settings=settings, out=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        (Ablation(), {}),
        (Ablation("untrained"), {"train.enabled": False}),
        (
            Ablation("greedy", "sum_log_prob", views=2),
            {"search.method": "greedy", "search.views": 2, "score.rule": "sum_log_prob"},
        ),
        (
            Ablation("sample", "search_prob"),
            {"search.method": "sample", "score.rule": "search_prob"},
        ),
        (
            Ablation(rule="min_prob", cutoff=0.3),
            {"search.min_probability": 0.3, "search.greedy_fallback": 0, "score.rule": "min_prob"},
        ),
    ],
)
def test_what_is_derived_equals_a_run_with_those_settings(run, variant, settings):
    solver = LanguageModelSolver(Setup("starter", configure(settings=SETTINGS | settings)))
    solver.prepare(sorted(TASKS, key=lambda task: task.size))
    saved = lab.open_run(run.folder, TASKS)
    for task in TASKS:
        direct = solver.solve(task.without_answers()).candidates[0]
        derived = replace(variant, attempts=None)(task, saved.results[task.id], 0)
        assert [c.grid.tolist() for c in derived] == [c.grid.tolist() for c in direct]


def test_tables_and_figures_need_no_model(run):
    program = f"""
import sys
from arckit import lab
run = lab.open_run({str(run.folder)!r}, {write("tasks.json", TASKS.to_json())!r})
print(lab.ladder(run), lab.strategies(run), lab.ranking_rules(run), lab.misses(run), sep="\\n")
for draw in (lab.gallery, lab.candidate_counts, lab.score_against_time):
    draw(run).savefig("figure.png")
assert "torch" not in sys.modules
"""
    text = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "26.0" in text and "3:55" in text and "baselines" not in text
    assert lab.ladder(run)[-1]["Two attempts"].value == run.score


def test_a_run_without_baselines_gives_the_rows_that_it_can(run):
    plain = replace(run, results={k: replace(r, baselines={}) for k, r in run.results.items()})
    rows = [isinstance(row["Two attempts"], Score) for row in lab.ladder(plain)]
    assert rows == [False] * 4 + [True, False, True]


def test_a_run_opens_only_with_its_own_tasks(run):
    assert lab.open_run(run.folder, [*TASKS, *small_tasks(3)[1:]]).tasks.ids == TASKS.ids
    with pytest.raises(InputError, match="holds a run on other tasks"):
        lab.open_run(run.folder, TASKS[1:])
    with pytest.raises(InputError, match=r"no report\.json"):
        lab.open_run("nowhere", TASKS)


@pytest.mark.parametrize("solved", [0, 7, 20])
def test_intervals_equal_scipys(solved):
    expected = scipy.stats.binomtest(solved, 20).proportion_ci(method="wilson")
    assert Score(solved / 20, 20).interval == pytest.approx(tuple(expected))


def test_each_miss_has_its_cause_by_family():
    run = made_up(
        a_1=[WRONG, RIGHT],
        a_2=[WRONG, ALSO_WRONG, RIGHT],
        a_3=[WIDE],
        b_1=[WRONG],
        b_2=[],
        b_3=None,
    )
    rows = [[row["Family"], *list(row.values())[3:]] for row in lab.misses(run)]
    assert rows == [["all", 1, 1, 2, 1], ["a", 1, 1, 0, 0], ["b", 0, 0, 2, 1]]
    assert lab.gallery(run).get_suptitle() == "5 of 5 misses"


def test_two_runs_are_compared_task_by_task():
    a = made_up("a", **{f"t{n}": [RIGHT] for n in range(7)}, only=[RIGHT])
    b = made_up("b", t0=[RIGHT], **{f"t{n}": [WRONG] for n in range(1, 7)})
    comparison = lab.compare(a, b)
    assert comparison.wins == (6, 0) and comparison.p_value == 2 / 2**6
    assert len(comparison.differences) == 6 and lab.compare(a, a).p_value == 1


def test_a_merge_takes_the_best_of_each_run_and_keeps_their_warnings():
    a = made_up("a", x=[WRONG, ALSO_WRONG, RIGHT], y=[RIGHT], z=None, both=[WIDE, WRONG, RIGHT])
    b = made_up("b", x=[RIGHT], y=[WRONG, WIDE], z=[RIGHT], both=[ALSO_WRONG, RIGHT])
    b.report["warnings"].append("leaked")
    merged = lab.merge([a, b], "merged")
    submission = read_submission("merged/submission.json", a.tasks)
    assert score_submission(submission, a.tasks) == merged.run.score == 0.75 > score(a).value
    assert "b: leaked" in str(merged) and read("merged/report.json")["warnings"]
    lab.merge([a, b], "merged")
    write("mine/submission.json", {})
    with pytest.raises(InputError, match="would overwrite"):
        lab.merge([a, b], "mine")


def test_the_tree_and_the_surprise_agree_with_the_search():
    def answers(branch):
        return [branch.probability] * branch.is_answer + [
            p for c in branch.children for p in answers(c)
        ]

    model, task, views = arckit.load_model(), TASKS[0], arckit.augment(TASKS[0], 4)
    found = model.search(task, views[1], 0.001)
    tree = model.search_tree(task, views[1], 0.001)
    assert sorted(answers(tree)) == pytest.approx(sorted(c.mass for c in found), rel=1e-3)
    maps, [scores] = (
        model.surprise(task, grid := found[0].grid, views),
        model.score(task, [grid], views),
    )
    assert [-cells.sum() for cells in maps] == pytest.approx(scores, abs=0.3)
    assert all(cells.shape == grid.shape for cells in maps) and len(found) > 1
