"""Merging and reranking give whole runs, keep the evidence, and destroy nothing."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read, write
from lab_runs import ALSO_WRONG, RIGHT, WIDE, WRONG, contents, made_up, task_named

from arckit import Candidate, InputError, Pair, Result, TaskSet, View, lab, solve
from arckit.cli import main
from arckit.run.merging import merge_results

TASKS = TaskSet(map(task_named, "xy"))
THEIRS = {name: [{"attempt_1": [[3]], "attempt_2": [[2]]}] for name in TASKS.ids}


def scored(task):
    """Give the right answer the worst search probability and the best score."""
    rivals = [
        Candidate(WRONG, {0: -0.1}, {0: -9.0}),
        Candidate(ALSO_WRONG, {0: -0.2}, {0: -8.0}),
        Candidate(RIGHT, {0: -30.0}, {0: -0.1}),
    ]
    return Result(task.id, [rivals])


SCORED = {"solver": scored, "score.rule": "search_prob"}


def plain_run():
    return solve(TASKS, settings=SCORED, out="plain", workers=0)


def staged_run():
    unscored = {"solver": lambda task: [[WIDE]]}
    stages = [{"settings": SCORED}, {"settings": unscored}]
    return solve(TASKS, stages=stages, out="staged", workers=0)


def merged_without_tasks(*sources):
    lab.merge(sources, "blind")
    return lab.open_run("blind", TASKS)


KINDS = {
    "plain": plain_run,
    "staged": staged_run,
    "reranked": lambda: lab.rerank(plain_run(), "votes", "reranked"),
    "reranked stages": lambda: lab.rerank(staged_run(), "votes", "reranked"),
    "merged": lambda: lab.merge([write("theirs.json", THEIRS), plain_run()], "merged").run,
    "merged without tasks": lambda: merged_without_tasks(plain_run().folder),
    "submissions": lambda: merged_without_tasks(write("theirs.json", THEIRS)),
}


def evidence(result):
    return [(c.grid.item(), c.found, c.scores) for c in result.candidates[0]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_lab_works_on_every_kind_of_run(kind, capsys):
    made = KINDS[kind]()
    run = lab.open_run(made.folder, [*TASKS, task_named("further")])
    assert run.tasks.ids == TASKS.ids
    assert run.submission.to_json() == made.submission.to_json()
    assert "2 of 2 tasks" in str(run) and run.score == 0

    assert lab.compare(run, made).wins == (0, 0)
    assert [row["Score"].value for row in lab.sweep([run, made])] == [0, 0]
    assert lab.misses(run)[0]["Solved"].value == 0
    assert lab.ladder(run)[-1]["Two attempts"].value == 0
    assert lab.programs(run, "x") == "No program gave an answer."
    for draw in (lab.gallery, lab.candidate_counts, lab.score_against_time):
        assert draw(run).axes

    best = 0 if kind == "submissions" else 1
    assert lab.strategies(run)[-1]["Found"].value == best
    by_rule = {row["Method"]: row["One attempt"].value for row in lab.ranking_rules(run)}
    assert by_rule["sum_log_prob"] == best
    assert lab.rerank(run, "sum_log_prob", "again").report["score_first_attempt"] == best
    lab.merge([run.folder, "again"], "both", TASKS, weights=[0, 1])
    assert lab.open_run("both", TASKS).score == best

    tasks_file = write("tasks.json", TASKS.to_json())
    assert main(["score", str(run.folder), tasks_file]) == 0
    assert main(["show", tasks_file, "--submission", str(run.folder)]) == 0
    assert "Score: 0.00%" in capsys.readouterr().out


def test_a_derived_report_has_the_entries_of_any_other():
    run = plain_run()
    again = lab.rerank(run, "sum_log_prob", "again")
    assert read("again/report.json").keys() >= read("plain/report.json").keys()
    assert read("again/run.json")["derived"] is True
    assert again.report["seconds"] == run.report["seconds"]
    assert [row["score.rule"] for row in lab.sweep([run, again])] == ["search_prob", "sum_log_prob"]


def test_merging_lines_up_the_views_of_its_sources():
    turned = View("rotate_90")
    listed = Result("x", [[Candidate(RIGHT, {1: -1.0}, {0: -2.0})]], [View(), turned], [turned])
    unlisted = Result("x", [[Candidate(WRONG, {2: -3.0}), Candidate(RIGHT, {0: -4.0}, {1: -5.0})]])
    bare = Result("x", [[Candidate(ALSO_WRONG), Candidate(WRONG)]])
    sources = [{"x": listed}, {}, {"x": unlisted}, {"x": bare}]
    [merged] = merge_results(sources, [1, 9, 1, 1], ["x", "absent"]).values()
    assert evidence(merged) == [
        (1, {1: -1.0, 2: -4.0}, {0: -2.0, 2: -5.0}),
        (2, {4: -3.0, 5: -math.log(2)}, {}),
        (3, {5: 0.0}, {}),
    ]
    assert merged.search_views == [View(), turned, *[View()] * 4]
    assert merged.score_views == [turned, View(), View()]
    assert evidence(listed) == [(1, {1: -1.0}, {0: -2.0})]


def test_any_integers_will_do_as_the_indices_of_views():
    odd = {"x": Result("x", [[Candidate(RIGHT, {-1: -1.0, 10**9: -2.0})]])}
    merged = merge_results([odd, odd], [1, 1], ["x"])["x"]
    assert evidence(merged) == [(1, {0: -1.0, 1: -2.0, 2: -1.0, 3: -2.0}, {})]


def test_many_candidates_merge():
    grids = np.random.default_rng(0).integers(10, size=(20_000, 4, 4))
    many = {"x": Result("x", [[Candidate(cells) for cells in grids]])}
    [rivals] = merge_results([many, many], [1, 1], ["x"])["x"].candidates
    assert np.array_equal([rival.grid for rival in rivals], grids)


def test_a_rule_sees_an_unscored_candidate_below_the_worst_but_its_evidence_stays():
    rivals = [Candidate(WRONG, {1: 0.0}), Candidate(RIGHT, {0: -9.0}, {0: -50.0})]
    lab.rerank(made_up(x=rivals), "sum_log_prob", "again")
    saved = lab.open_run("again", TASKS).results["x"]
    assert evidence(saved) == [(1, {0: -9.0}, {0: -50.0}), (2, {1: 0.0}, {})]


def test_stored_stages_get_their_evidence_in_their_stored_order():
    shutil.copytree(ROOT / "tests/stored/format-1", ".", dirs_exist_ok=True)
    [file] = Path("staged-run/candidates").glob("fill_1*")
    stored = read(file)
    stored["candidates"][0].reverse()
    write(file, stored)
    [first_stage] = lab.open_run("staged-run/stages/1", "tasks.json").results["fill_1"].candidates

    opened = lab.open_run("staged-run", "tasks.json")
    for run in (opened, lab.merge(["staged-run"], "merged").run):
        [rivals] = run.results["fill_1"].candidates
        [direct] = [rival for rival in rivals if not rival.programs]
        assert direct.scores == first_stage[0].scores and direct.found == first_stage[0].found
    assert opened.results["fill_1"].candidates[0][0].grid.tolist() == [[7]]

    shutil.rmtree("staged-run/stages/1")
    assert len(lab.open_run("staged-run", "tasks.json").results["fill_1"].candidates[0]) == 2


def test_a_merge_takes_the_best_of_each_run_and_keeps_their_warnings_and_seen_tasks():
    a = made_up("a", x=[WRONG, ALSO_WRONG, RIGHT], y=[RIGHT], z=None, both=[WIDE, WRONG, RIGHT])
    b = made_up("b", x=[RIGHT], y=[WRONG, WIDE], z=[RIGHT], both=[ALSO_WRONG, RIGHT])
    a.report["seen"] = ["x"]
    b.report.update(seen=["y"], warnings=["leaked"])
    merged = lab.merge([a, b], "merged")
    report = read("merged/report.json")
    assert report["score"] == merged.run.score == 0.75
    assert report["seen"] == ["x", "y"] and report["score_unseen"] == 0.5
    assert "b: leaked" in str(merged) and report["warnings"] == ["b: leaked"]
    assert lab.merge(["merged/submission.json"], "again").run.report["seen"] == ["x", "y"]


def test_a_merge_without_tasks_takes_none_for_repeats_and_can_go_on():
    blind = lab.merge([write("theirs.json", THEIRS)], "blind").run
    assert blind.score is None and blind.report["repeated"] == []
    assert lab.rerank(blind, "votes", "again").submission.to_json() == THEIRS
    assert lab.merge([made_up(x=[RIGHT], y=[RIGHT]), blind], "seeing").run.score == 1
    with pytest.raises(InputError, match="task y is not among the tasks"):
        lab.open_run("blind", TASKS[:1])


def test_a_merge_refuses_a_folder_on_other_tasks_and_weights_that_are_no_numbers():
    run = lab.rerank(made_up(x=[RIGHT]), "votes", "run")
    other = replace(TASKS["x"], test=[Pair(WIDE, RIGHT)])
    with pytest.raises(InputError, match="run: holds a run on other tasks"):
        lab.merge(["run"], "merged", other)
    with pytest.raises(InputError, match=r"weights\[0\]: expected a number"):
        lab.merge([run], "merged", weights=[math.nan])


def test_a_changed_helper_of_a_rule_is_read_anew():
    rule = "def merit(c, *_):\n    import sign\n    return sign.SIGN * c.found[0]"
    Path("rule.py").write_text(rule)
    run = made_up(x=scored(TASKS[0]).candidates[0])
    for sign, score in (("+1", 0), ("-1", 1)):
        Path("sign.py").write_text(f"SIGN = {sign}")
        assert lab.rerank(run, "rule.py:merit", "again").score == score


def test_earlier_output_is_replaced_whole_and_other_files_stay():
    lab.rerank(made_up(x=[RIGHT], y=[RIGHT], z=[RIGHT]), "votes", "out")
    mine = [write("out/notes.json", 1), write("out/candidates/mine.json", 2)]
    lab.merge([made_up(x=[WRONG], y=None)], "out")
    assert list(lab.open_run("out", TASKS).results) == ["x"]
    assert len(list(Path("out/candidates").iterdir())) == 2
    assert [read(path) for path in mine] == [1, 2]


def test_output_that_is_only_a_submission_and_a_report_is_replaced():
    write("out/submission.json", THEIRS)
    write("out/report.json", {"format_version": 1, "merged": ["a"], "score": 0, "warnings": []})
    lab.rerank(made_up(x=[RIGHT]), "votes", "out")
    assert lab.open_run("out", TASKS).score == 1


@pytest.mark.parametrize("pattern", ["submission.json", "report.json", "run.json", "candidates/*"])
@pytest.mark.parametrize("others_stay", [True, False])
def test_a_file_that_the_user_wrote_is_never_replaced(pattern, others_stay):
    run = made_up(x=[RIGHT])
    lab.rerank(run, "votes", "out")
    [file] = Path("out").glob(pattern)
    if not others_stay:
        shutil.rmtree("out")
    write(file, {"mine": True})
    before = contents("out")
    with pytest.raises(InputError, match="out: would overwrite"):
        lab.rerank(run, "votes", "out")
    assert contents("out") == before


def test_no_input_is_overwritten_whatever_it_is_called():
    run = lab.rerank(made_up(x=[RIGHT]), "votes", "run")
    Path("link").symlink_to("run")
    Path("theirs.json").symlink_to("run/submission.json")
    shutil.copytree("run", "twin", ignore=shutil.ignore_patterns("candidates"))
    Path("twin/candidates").symlink_to(Path("run/candidates").resolve())
    write("tasks/x.json", TASKS["x"].to_json())
    before = contents(".")
    for derive in (
        lambda: lab.rerank(run, "votes", "run"),
        lambda: lab.rerank(run, "votes", "link"),
        lambda: lab.rerank(run, "votes", "twin"),
        lambda: lab.rerank(run, "votes", "absent/../run"),
        lambda: lab.merge(["link"], Path("run").resolve()),
        lambda: lab.merge(["run/submission.json"], "run"),
        lambda: lab.merge(["theirs.json"], "run"),
        lambda: lab.merge([run], "tasks", tasks="tasks"),
    ):
        with pytest.raises(InputError, match="would overwrite the input"):
            derive()
    assert contents(".") == before


def test_a_save_that_is_cut_off_does_not_open_and_can_be_repeated(monkeypatch):
    lab.rerank(made_up(x=[WRONG], y=[WRONG]), "votes", "out")
    better = made_up(x=[RIGHT], y=[RIGHT])
    move = Path.replace

    def fail_at_the_submission(path, target):
        if target == Path("out/submission.json"):
            raise OSError(28, "No space left on device")
        return move(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_at_the_submission)
        with pytest.raises(InputError, match="out: cannot write there"):
            lab.rerank(better, "votes", "out")
    with pytest.raises(InputError, match=r"no report\.json"):
        lab.open_run("out", TASKS)
    assert lab.rerank(better, "votes", "out").score == lab.open_run("out", TASKS).score == 1


def test_solve_refuses_the_folder_of_a_derived_run():
    lab.rerank(plain_run(), "votes", "again")
    before = contents("again")
    with pytest.raises(InputError, match=r"again: .*rerank"):
        solve(TASKS, settings=SCORED, out="again", workers=0)
    assert before.items() <= contents("again").items()


def test_a_merge_passes_on_only_the_own_settings_that_its_runs_share():
    def solver(task, shared=None, boost=0):
        return scored(task)

    def merit(candidate, rivals, task, test, shared=None, boost=4):
        received.append((shared, boost))
        return 0

    received = []
    settings = {"solver": solver, "my.shared": {"ink": 1}}
    boosted = solve(TASKS, settings=settings | {"my.boost": 9}, out="boosted", workers=0)
    plain = solve(TASKS, settings=settings, out="plain", workers=0)
    lab.rerank(lab.merge([boosted, plain], "merged").run, merit, "reranked")
    assert received[-1] == ({"ink": 1}, 4)
