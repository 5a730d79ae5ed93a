import subprocess
import sys
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from helpers import small_tasks, write
from lab_runs import ALSO_WRONG, RIGHT, WIDE, WRONG, made_up
from matplotlib.colors import to_rgba
from matplotlib.image import imread

import arckit
from arckit import Arc2D, Candidate, InputError, Pair, Task, TaskSet, lab, plots, solve
from arckit.lab.scores import Score
from arckit.lab.tables import Ablation

TASKS = TaskSet([*Arc2D(demonstrations=2, sides=(3,)).tasks(3, split="tests"), *small_tasks(1)])
SETTINGS = {"train.sequences": 8, "search.views": 4, "score.views": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = SETTINGS | {"search.baselines": True, "train.keep_adapters": True}
    return solve(TASKS, settings=settings, out=tmp_path_factory.mktemp("run"), workers=0)


@pytest.mark.parametrize(
    ("ablation", "settings"),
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
def test_an_ablation_equals_a_run_with_those_settings(run, ablation, settings):
    direct = solve(TASKS, settings=SETTINGS | settings, workers=0)
    saved = lab.open_run(run.folder, TASKS)
    for task in TASKS:
        expected = direct.results[task.id].candidates[0]
        selected = replace(ablation, attempts=None).select(task, saved.results[task.id], 0)
        assert [c.grid.tolist() for c in selected] == [c.grid.tolist() for c in expected]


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
    has_score = [isinstance(row["Two attempts"], Score) for row in lab.ladder(plain)]
    assert has_score == [False] * 4 + [True, False, True]


def test_a_reranked_run_keeps_its_baselines_and_its_cutoff(run):
    lab.rerank(run, "min_prob", "again")
    again = lab.open_run("again", TASKS)
    assert lab.ladder(again)[:-1] == lab.ladder(run)[:-1]
    assert lab.strategies(again) == lab.strategies(run)
    assert lab.strategies(again)[-1]["Strategy"] == "DFS at 5%"


def test_the_cutoff_of_one_solver_is_not_applied_to_another(run):
    merged = lab.merge([run, run], "merged").run
    assert lab.strategies(merged)[-1]["Strategy"] == "The run's own search"


def test_a_run_opens_only_with_its_own_tasks(run):
    assert lab.open_run(run.folder, [*TASKS, *small_tasks(3)[1:]]).tasks.ids == TASKS.ids
    with pytest.raises(InputError, match="holds a run on other tasks"):
        lab.open_run(run.folder, TASKS[1:])
    with pytest.raises(InputError, match=r"no report\.json"):
        lab.open_run("nowhere", TASKS)


def test_no_rule_favors_a_candidate_for_having_no_scores():
    scored = Candidate(RIGHT, {0: -1.0}, {0: -9.0, 1: -8.0})
    unscored = Candidate(WRONG, {1: -1.0})
    rows = {row["Method"]: row for row in lab.ranking_rules(made_up(a=[unscored, scored]))}
    for rule in ("max_prob", "min_prob", "sum_prob", "sum_log_prob", "architects", "nvarc"):
        assert rows[rule]["One attempt"].value == 1, rule


def test_the_preset_counts_a_candidate_that_was_only_scored():
    run = made_up(a=[Candidate(RIGHT, scores={0: -1.0})])
    assert lab.ladder(run)[-1]["Two attempts"].value == 1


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
    assert rows == [["all", 1, 1, 1, 1, 1], ["a", 1, 1, 0, 0, 0], ["b", 0, 0, 1, 1, 1]]
    assert lab.gallery(run).get_suptitle() == "5 of 5 misses"


def test_filler_that_is_right_counts_as_it_does_for_kaggle():
    task = Task("black", [Pair(WRONG, [[0]])], [Pair(WRONG, [[0]])])
    run = replace(made_up(), tasks=TaskSet([task]))
    [row] = lab.misses(run)
    assert row["Solved"].value == arckit.score_submission(run.submission, task) == 1
    assert row["Not attempted"] == 0


@pytest.mark.parametrize("steps", [1, 2, 5, 6])
def test_the_loss_curve_of_a_short_training_shows(steps):
    figure = plots.losses([0.5] * steps)
    figure.axes[0].get_legend().remove()
    pixels = imread(BytesIO(figure._repr_png_()))
    assert np.isclose(pixels, to_rgba("C0"), atol=0.01).all(axis=-1).any()


def answer_probabilities(branch):
    below = [p for child in branch.children for p in answer_probabilities(child)]
    return [branch.probability, *below] if branch.is_answer else below


def count_branches(branch):
    return 1 + sum(map(count_branches, branch.children))


def test_the_tree_and_the_surprise_agree_with_the_search():
    model = arckit.load_model()
    task = TASKS[0]
    views = arckit.augment(task, 4)
    found = model.search(task, views[1], 0.001)
    assert len(found) > 1

    tree = model.search_tree(task, views[1], 0.001)
    masses = sorted(candidate.mass for candidate in found)
    assert sorted(answer_probabilities(tree)) == pytest.approx(masses, rel=1e-3)
    assert len(lab.search_tree(tree).axes[0].texts) == count_branches(tree)

    best = found[0].grid
    maps = model.surprise(task, best, views)
    [scores] = model.score(task, [best], views)
    assert [-cells.sum() for cells in maps] == pytest.approx(scores, abs=0.3)
    assert all(cells.shape == best.shape for cells in maps)
    assert sum(len(axes.images) for axes in lab.surprise(best, views, maps).axes) == len(views)
