from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import QUICK, TINY_HRM, read, small_tasks, write

import arckit
from arckit import Arc1D, Budget, Candidate, Pair, Setup, Task, TaskSet, lab, rank
from arckit.cli import main
from arckit.hrm import voting
from arckit.hrm.curriculum import finetune
from arckit.hrm.description import HrmDescription
from arckit.hrm.experiment import run_experiment
from arckit.hrm.solver import HrmSolver
from arckit.hrm.stream import Stream
from arckit.presets import configure
from arckit.support.settings import flatten

TASKS = small_tasks(3, tests=2)
QUESTIONS = [task.without_answers() for task in TASKS]
OTHERS = Arc1D(max_width=12, families=("move_2p",)).tasks(2)
SETTINGS = flatten(TINY_HRM)


def make_solver(settings=None, folder=None):
    config = configure("hrm-small", SETTINGS | (settings or {}))
    return HrmSolver(Setup("", config, checkpoints=folder))


def finetuned(settings=None, folder=None, budget=Budget()):
    solver = make_solver(settings, folder)
    solver.prepare(QUESTIONS, budget)
    return solver


def evidence(result):
    return [
        [(candidate.grid.tolist(), candidate.found) for candidate in rivals]
        for rivals in result.candidates
    ]


def solve(out, tasks=TASKS, settings=None):
    settings = SETTINGS | (settings or {})
    return arckit.solve(tasks, preset="hrm-small", settings=settings, out=out, workers=0)


@pytest.fixture
def trained_pairs(monkeypatch):
    """Collect the fingerprints of the pairs that any training is given."""
    fingerprints = set()
    init = Stream.__init__

    def spy(self, tasks, *arguments):
        fingerprints.update(pair.fingerprint for task in tasks for pair in task.pairs)
        init(self, tasks, *arguments)

    monkeypatch.setattr(Stream, "__init__", spy)
    return fingerprints


@pytest.mark.parametrize("entry", ["solver", "finetune", "experiment"])
def test_no_test_output_reaches_any_stage_even_through_the_training_tasks(entry, trained_pairs):
    # In this way ARC-AGI-2's training set holds ARC-AGI-1's evaluation tasks.
    copy = Task("copy", TASKS[0].test + TASKS[0].train[:1], TASKS[1].test)
    training = write("training.json", TaskSet([*OTHERS, copy]).to_json())
    settings = SETTINGS | {"hrm.training_tasks": training}
    if entry == "solver":
        finetuned(settings).solve(QUESTIONS[0])
    elif entry == "finetune":
        finetune("out", TASKS, preset="hrm-small", settings=settings)
    else:
        run_experiment("out", training, TASKS, preset="hrm-small", settings=SETTINGS, branches=1)
    allowed = [pair for task in [*QUESTIONS, *OTHERS] for pair in task.answered_pairs]
    assert trained_pairs == {pair.fingerprint for pair in allowed}


@pytest.mark.slow
def test_a_run_is_blind_to_test_outputs_counts_its_compute_and_merges_with_the_llms():
    def spoiled(task):
        return replace(task, test=[Pair(pair.input, np.ones((9, 9), int)) for pair in task.test])

    settings = {"hrm.overfit.batch_size": 2, "search.views": 3}
    run = solve("hrm", TASKS, settings)
    blind = solve("blind", map(spoiled, TASKS), settings)
    for task_id in TASKS.ids:
        assert evidence(run.results[task_id]) == evidence(blind.results[task_id])
    assert run.report["tasks_answered"] == 3
    assert run.report["backend"] == "hrm"
    assert run.report["equivalent_steps"] == {"finetuning": 6, "overfitting": 3 * 6 * 2 / 5}
    assert run.report["warnings"] == ["solver hrm does not use search.views"]

    llm = arckit.solve(TASKS, settings=QUICK, out="llm", workers=0)
    merged = lab.merge([lab.open_run("hrm", TASKS), llm], "both").run
    for task_id, [attempts, _] in merged.submission.items():
        firsts = [each.results[task_id].candidates[0][0].grid.tolist() for each in (run, llm)]
        assert [grid.tolist() for grid in attempts] == firsts


def test_the_command_chains_the_stages_and_reports_leakage_and_misfits(capsys):
    wide_pair = Pair([[1] * 13], [[1] * 13])
    tasks = write("tasks.json", TaskSet([*TASKS, Task("wide", wide_pair, wide_pair)]).to_json())
    settings = [f"{key}={value}" for key, value in (SETTINGS | {"hrm.columns": 12}).items()]
    options = ["--preset", "hrm-small", "--set", *settings]
    assert main(["hrm", "pretrain", "one", tasks, "--limit", "1", *options]) == 0
    assert main(["hrm", "finetune", "two", tasks, "--model", "one", *options]) == 0
    command = ["solve", tasks, "--model", "two", "--out", "run", "--workers", "0"]
    assert main([*command, *options, "hrm.finetune.steps=0"]) == 0

    shown = capsys.readouterr().out
    assert "trained on test pairs of 1 of these 4 tasks" in shown
    assert "Lost:       task wide: no answer (its grids need 1 x 13 cells" in shown
    assert "was not trained on 1 of these 4 tasks, such as wide" in shown
    report = read("run/report.json")
    assert report["filler"] == ["wide"]
    assert report["score_unseen"] is not None
    assert report["equivalent_steps"]["finetuning"] == 0

    for given in (TASKS, QUESTIONS):  # with and without the test outputs
        found = HrmDescription().find_model("two", configure("hrm-small"), given)
        assert found.seen == [TASKS[0].id]
    assert main(["solve", tasks, "--model", "two"]) == 2
    assert "two: holds an HRM; give its preset" in capsys.readouterr().err

    Path("two").rename("moved")
    assert main([*command, "--model", "moved", *options, "hrm.finetune.steps=0"]) == 0


def test_the_report_names_the_tasks_that_no_step_has_trained_on():
    one_example = {"hrm.finetune.steps": 1, "hrm.finetune.batch_size": 1}
    run = solve("run", settings=one_example | {"hrm.overfit.steps": 0})
    untrained = [task_id for task_id in TASKS.ids if run.results[task_id].warnings]
    assert len(untrained) == 2
    [warning] = run.report["warnings"]
    assert "took no training step" in warning
    assert [task_id for task_id in TASKS.ids if task_id in warning] == untrained
    assert solve("overfitted", settings=one_example).report["warnings"] == []


@pytest.mark.parametrize("budget", [Budget(adapt=False), Budget(train_deadline=0)])
def test_a_budget_without_training_gives_one_warning(budget):
    solver = finetuned(budget=budget)
    half = solver.solve(QUESTIONS[0], replace(budget, effort=0.5))
    [warning] = solver.solve(QUESTIONS[0], budget, half).warnings
    assert "took no training step" in warning


@pytest.fixture(scope="module")
def unbroken():
    return evidence(finetuned().solve(QUESTIONS[1]))


@pytest.mark.parametrize("fatal_step", [3, 9], ids=["fine-tuning", "overfitting"])
def test_a_killed_solver_resumes_to_the_same_votes(fatal_step, unbroken, steps, tmp_path):
    steps.fails_at = fatal_step
    with pytest.raises(KeyboardInterrupt):
        finetuned({"train.checkpoint_seconds": 0}, tmp_path).solve(QUESTIONS[1])
    assert evidence(finetuned(folder=tmp_path).solve(QUESTIONS[1])) == unbroken
    assert steps.count == 6 + 6 + 1

    [checkpoint] = tmp_path.glob("*.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    assert evidence(finetuned(folder=tmp_path).solve(QUESTIONS[1])) == unbroken


@pytest.mark.parametrize("prepares_again", [True, False])
@pytest.mark.parametrize("fatal_step", [3, 9], ids=["fine-tuning", "overfitting"])
def test_the_same_solver_goes_on_after_an_exception(fatal_step, prepares_again, unbroken, steps):
    steps.fails_at = fatal_step
    steps.error = ValueError
    solver = make_solver()
    with pytest.raises(ValueError):
        solver.prepare(QUESTIONS)
        solver.solve(QUESTIONS[1])
    if prepares_again:
        solver.prepare(QUESTIONS)
    assert evidence(solver.solve(QUESTIONS[1])) == unbroken


def test_after_a_failure_the_last_checkpoint_still_votes(tmp_path):
    trained = finetuned({"hrm.overfit.steps": 0}, tmp_path).solve(QUESTIONS[0])
    no_training = Budget(adapt=False)
    loaded = finetuned(folder=tmp_path, budget=no_training).solve(QUESTIONS[0], no_training)
    assert evidence(loaded) == evidence(trained)
    assert loaded.warnings == []


def test_a_refinement_adds_the_missing_votes():
    solver = finetuned({"train.at_once": 2})
    late = solver.solve(QUESTIONS[0], Budget(deadline=0))
    assert len(late.search_views) == 1
    assert late.effort == 0.25
    half = solver.solve(QUESTIONS[0], Budget(effort=0.5))
    assert len(half.search_views) == 2
    refined = solver.solve(QUESTIONS[0], Budget(), half)
    assert evidence(refined) == evidence(solver.solve(QUESTIONS[0]))


def test_as_many_variants_vote_as_there_is_time_for(monkeypatch):
    def ask_for_a_second_a_variant(model, question, variants, on_progress):
        seconds.append(len(variants))
        return ask(model, question, variants, on_progress)

    seconds = []
    ask = voting._ask
    monkeypatch.setattr(voting, "_ask", ask_for_a_second_a_variant)
    monkeypatch.setattr(voting, "time", SimpleNamespace(time=lambda: sum(seconds)))
    result = voting.vote(finetuned().model, QUESTIONS[0], Budget(deadline=7))
    assert seconds == [1, 1, 2, 2]  # for the two test inputs
    assert result.effort == 0.75


@pytest.mark.parametrize(("seconds", "trains"), [(50, False), (150, True)])
def test_overfitting_is_left_out_if_one_step_would_overrun(seconds, trains, steps, monkeypatch):
    clock = SimpleNamespace(time=lambda: 100 * steps.count)
    for module in ("hrm.solver", "hrm.training", "neural.loop"):
        monkeypatch.setattr(f"arckit.{module}.time", clock)
    solver = finetuned()
    result = solver.solve(QUESTIONS[0], Budget(train_deadline=clock.time() + seconds))
    assert (result.cost.counts["overfitting_steps"] > 0) == trains
    assert result.search_views


def test_votes_come_first_and_confidence_breaks_ties():
    unsure = Candidate([[0]], found={1: -3.0})
    sure = Candidate([[1]], found={0: 0.0})
    many = Candidate([[2]], found={2: -9.0, 3: -9.0})
    assert rank([unsure, sure, many], "votes") == [many, sure, unsure]


@pytest.mark.parametrize(
    ("settings", "finetuning", "overfitting"),
    [
        ({}, 0.6, 0.3),
        ({"hrm.overfit_share": 0.5}, 0.45, 0.45),
        ({"hrm.overfit.steps": 0}, 0.9, 0),
        ({"hrm.finetune.steps": 0}, 0, 0.9),
        ({"train.enabled": False}, 0, 0),
    ],
)
def test_how_a_time_limit_is_divided(settings, finetuning, overfitting):
    plan = HrmDescription().plan(configure("hrm", {"run.train_share": 0.9, **settings}))
    joint_share = plan.joint_share or 0
    assert joint_share == pytest.approx(finetuning)
    assert (1 - joint_share) * plan.task_share == pytest.approx(overfitting)
