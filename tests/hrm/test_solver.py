import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import QUICK, TINY_HRM, small_tasks, write

import arckit
from arckit import Arc1D, Pair, Task, lab
from arckit.candidates import Candidate
from arckit.cli import main
from arckit.hrm import voting
from arckit.hrm.curriculum import finetune
from arckit.hrm.description import HrmDescription
from arckit.hrm.experiment import run_experiment
from arckit.hrm.solver import HrmSolver
from arckit.hrm.stream import Stream
from arckit.hrm.training import Training
from arckit.presets import configure
from arckit.ranking import rank
from arckit.solver import Budget, Setup
from arckit.support.settings import flatten

TASKS, OTHERS = small_tasks(3, tests=2), Arc1D(max_width=12, families=("move_2p",)).tasks(2)
QUESTIONS = [task.without_answers() for task in TASKS]
SETTINGS = flatten(TINY_HRM)


def solver(settings=None, folder=None):
    return HrmSolver(Setup("", configure("hrm-small", SETTINGS | (settings or {})), 0, folder))


def evidence(result):
    return [[(c.grid.tolist(), c.found) for c in rivals] for rivals in result.candidates]


def solve(out, tasks=TASKS, settings=None, **options):
    settings = SETTINGS | (settings or {})
    return arckit.solve(tasks, preset="hrm-small", settings=settings, out=out, workers=1, **options)


@pytest.fixture
def taught(monkeypatch):
    """The pairs that any training is given."""
    pairs, init = set(), Stream.__init__

    def spy(self, lessons, *arguments):
        pairs.update(pair.fingerprint for lesson in lessons for pair in lesson.pairs)
        init(self, lessons, *arguments)

    monkeypatch.setattr(Stream, "__init__", spy)
    return pairs


@pytest.mark.parametrize("entry", ["solver", "finetune", "experiment"])
def test_no_test_output_reaches_any_stage_even_through_the_training_tasks(entry, taught):
    # As ARC-AGI-2's training set holds ARC-AGI-1's evaluation tasks, with their pairs moved.
    copy = Task("copy", TASKS[0].test + TASKS[0].train[:1], TASKS[1].test)
    training = write("training.json", arckit.TaskSet([*OTHERS, copy]).to_json())
    settings = SETTINGS | {"hrm.training_tasks": training}
    if entry == "solver":
        (hrm := solver(settings)).prepare(QUESTIONS)
        hrm.solve(QUESTIONS[0])
    elif entry == "finetune":
        finetune("out", TASKS, preset="hrm-small", settings=settings)
    else:
        run_experiment("out", training, TASKS, preset="hrm-small", settings=SETTINGS, branches=1)
    allowed = [p for task in TASKS for p in task.train] + [
        p for t in OTHERS for p in t.train + t.test
    ]
    assert taught == {pair.fingerprint for pair in allowed}


@pytest.mark.slow
def test_a_run_is_blind_to_test_outputs_counts_its_compute_and_merges_with_the_llms():
    def spoiled(task):
        return replace(task, test=tuple(Pair(p.input, np.ones((9, 9), np.int8)) for p in task.test))

    settings = {"hrm.overfit.batch_size": 2, "search.views": 3}
    run, blind = solve("hrm", settings=settings), solve("blind", map(spoiled, TASKS), settings)
    assert all(evidence(run.results[i]) == evidence(blind.results[i]) for i in TASKS.ids)
    assert run.report["tasks_answered"] == 3 and run.report["backend"] == "hrm"
    assert run.report["equivalent_steps"] == {"finetuning": 6, "overfitting": 3 * 6 * 2 / 5}
    assert run.report["warnings"] == ["solver hrm does not use search.views"]
    llm = arckit.solve(TASKS, settings=QUICK, out="llm", workers=1)
    merged = lab.merge([lab.open_run("hrm", TASKS), llm], "both").run
    for task_id, [attempts, _] in merged.submission.items():
        firsts = [one.results[task_id].candidates[0][0].grid.tolist() for one in (run, llm)]
        assert [grid.tolist() for grid in attempts] == firsts


def test_the_command_chains_the_stages_and_reports_leakage_and_misfits(capsys):
    wide = Task("wide", *[[Pair(*np.ones((2, 1, 13), np.int8))]] * 2)
    tasks = write("tasks.json", arckit.TaskSet([*TASKS, wide]).to_json())
    settings = [f"{key}={value}" for key, value in (SETTINGS | {"hrm.columns": 12}).items()]
    options = ["--preset", "hrm-small", "--set", *settings]
    assert main(["hrm", "pretrain", "one", tasks, "--limit", "1", *options]) == 0
    assert main(["hrm", "finetune", "two", tasks, "--model", "one", *options]) == 0
    last = ["--model", "two", "--out", "run", "--workers", "1", *options, "hrm.finetune.steps=0"]
    assert main(["solve", tasks, *last]) == 0
    shown, report = capsys.readouterr().out, json.loads(Path("run/report.json").read_text())
    assert "trained on test pairs of 1 of these 4 tasks" in shown
    assert "Lost:       task wide: no answer (its grids need 1 x 13 cells" in shown
    found = HrmDescription().find_model("two", configure("hrm-small"), QUESTIONS)
    assert found.seen == [TASKS[0].id]
    assert report["filler"] == ["wide"] and report["equivalent_steps"]["finetuning"] == 0
    assert "was not trained on 1 of these 4 tasks, such as wide" in shown
    assert main(["solve", tasks, "--model", "two"]) == 2
    assert "two: holds an HRM; give its preset" in capsys.readouterr().err


@pytest.mark.parametrize("fatal_step", [3, 9])  # in fine-tuning, in overfitting
def test_a_killed_solver_resumes_to_the_same_votes(fatal_step, tmp_path, monkeypatch):
    def work(hrm):
        hrm.prepare(QUESTIONS)
        return evidence(hrm.solve(QUESTIONS[1]))

    def counted(*arguments):
        steps.append(1)
        if len(steps) == fatal_step:
            raise KeyboardInterrupt
        step(*arguments)

    unbroken, steps, step = work(solver()), [], Training._step
    monkeypatch.setattr(Training, "_step", counted)
    with pytest.raises(KeyboardInterrupt):
        work(solver({"train.checkpoint_seconds": 0}, tmp_path))
    assert work(solver(folder=tmp_path)) == unbroken and len(steps) == 6 + 6 + 1
    [checkpoint] = tmp_path.glob("*.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    assert work(solver(folder=tmp_path)) == unbroken


def test_after_a_failure_the_last_checkpoint_still_votes(tmp_path):
    (hrm := solver({"hrm.overfit.steps": 0}, tmp_path)).prepare(QUESTIONS)
    (spare := solver(folder=tmp_path)).prepare(QUESTIONS, Budget(adapt=False))
    answers = spare.solve(QUESTIONS[0], Budget(adapt=False)), hrm.solve(QUESTIONS[0])
    assert evidence(answers[0]) == evidence(answers[1])


def test_a_refinement_adds_the_missing_votes():
    (hrm := solver({"train.at_once": 2})).prepare(QUESTIONS)
    half = hrm.solve(QUESTIONS[0], Budget(effort=0.5))
    late = hrm.solve(QUESTIONS[0], Budget(deadline=0))
    assert (len(half.search_views), len(late.search_views), late.effort) == (2, 1, 0.25)
    assert evidence(hrm.solve(QUESTIONS[0], Budget(), half)) == evidence(hrm.solve(QUESTIONS[0]))


def test_as_many_variants_vote_as_there_is_time_for(monkeypatch):
    def slow(model, question, variants, on_progress):
        seconds.append(len(variants))
        return ask(model, question, variants, on_progress)

    seconds, ask = [], voting._ask
    monkeypatch.setattr(voting, "_ask", slow)
    monkeypatch.setattr(voting, "time", SimpleNamespace(time=lambda: sum(seconds)))
    (hrm := solver()).prepare(QUESTIONS)
    result = voting.vote(hrm.model, QUESTIONS[0], Budget(deadline=7))
    assert seconds == [1, 1, 2, 2] and result.effort == 0.75  # of two test inputs


@pytest.mark.parametrize(("seconds", "trains"), [(50, False), (150, True)])
def test_overfitting_is_left_out_if_one_step_would_overrun(seconds, trains, monkeypatch):
    def slow(*arguments):
        steps.append(1)
        step(*arguments)

    steps, step = [], Training._step
    monkeypatch.setattr(Training, "_step", slow)
    for module in ("hrm.solver", "hrm.training", "neural.loop"):
        clock = SimpleNamespace(time=lambda: 100 * len(steps))
        monkeypatch.setattr(f"arckit.{module}.time", clock)
    (hrm := solver()).prepare(QUESTIONS)
    result = hrm.solve(QUESTIONS[0], Budget(train_deadline=100 * len(steps) + seconds))
    assert bool(result.cost.counts["overfitting_steps"]) == trains and result.search_views


def test_votes_come_first_and_confidence_breaks_ties():
    sure, unsure, many = ({0: 0.0}, {1: -3.0}, {2: -9.0, 3: -9.0})
    rivals = [Candidate(np.full((1, 1), n), x) for n, x in enumerate((unsure, sure, many))]
    assert [candidate.found for candidate in rank(rivals, "votes")] == [many, sure, unsure]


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
    joint = plan.joint_share or 0
    assert (joint, (1 - joint) * plan.task_share) == pytest.approx((finetuning, overfitting))


def test_an_interrupted_experiment_resumes_to_the_same_points(monkeypatch):
    def experiment(out):
        settings = SETTINGS | {"hrm.finetune.steps": 12, "hrm.overfit.steps": 2}
        return run_experiment(
            out, OTHERS, TASKS[:2], preset="hrm-small", settings=settings, branches=1
        )

    def counted(*arguments):
        steps.append(1)
        if len(steps) == 40:
            raise KeyboardInterrupt
        step(*arguments)

    points, steps, step = experiment("whole"), [], Training._step
    case = [(p.finetuning, p.overfitting) for p in points if p.pretrained and not p.on_all]
    assert case == [(6, 0), (6, 2), (6, 4), (8, 0), (10, 0), (12, 0)] and len(points) == 24
    monkeypatch.setattr(Training, "_step", counted)
    with pytest.raises(KeyboardInterrupt):
        experiment("broken")
    assert experiment("broken") == points
    name = "pretrained-all.safetensors"
    assert Path("whole", name).read_bytes() == Path("broken", name).read_bytes()
