from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import QUICK, grid, small_tasks
from networks import flattened, full_pass

from arckit import Arc1D, Pair, Task, load_model, solve
from arckit.llm.solver import LanguageModelSolver
from arckit.presets import configure
from arckit.solver import Budget, Setup

TASKS = [task.without_answers() for task in small_tasks(3, tests=2)]
PUZZLING = Arc1D(("recolor_cnt+flip",), max_width=14, tests=2).task(0).without_answers()
SQUARE = Task("square", (Pair(grid([1, 2], [3, 4]), grid([5], [6])),), (Pair(grid([7, 0, 9])),))


def solver(settings, checkpoints=None):
    return LanguageModelSolver(Setup("starter", configure(settings=settings), 0, checkpoints))


def solved(task, **settings):
    return solver({"train.enabled": False, **settings}).solve(task)


def evidence(result):
    return {
        (test, str(c.grid.tolist()), kind, view): log_prob
        for test, rivals in enumerate(result.candidates)
        for c in rivals
        for kind, table in (("found", c.found), ("score", c.scores))
        for view, log_prob in table.items()
    }


def attempts(result):
    return [[c.grid.tolist() for c in rivals[:2]] for rivals in result.candidates]


@pytest.mark.parametrize("task", [TASKS[0], PUZZLING, SQUARE], ids=lambda task: task.id)
@pytest.mark.parametrize("method", ["dfs", "greedy", "sample"])
def test_the_engines_agree(task, method):
    search = {"method": method, "views": 6}
    ours = solved(task, search=search, score={"views": 3})
    plain = solved(task, search=search | {"engine": "reference"}, score={"views": 3})
    assert ours.answered and attempts(ours) == attempts(plain)
    assert evidence(ours) == pytest.approx(evidence(plain), abs=1e-3)
    assert ours.cost.model_calls < plain.cost.model_calls


def test_the_evidence_is_the_models_probability_under_each_view():
    model = load_model()
    format = model.format
    result = solved(PUZZLING)
    best = result.candidates[1][0]
    for views, table in ((result.search_views, best.found), (result.score_views, best.scores)):
        assert table
        for index, log_prob in table.items():
            seen = views[index].of(PUZZLING)
            reply = format.reply(views[index].apply(best.grid))
            tokens = format.prompt(seen.train, seen.test[1].input, 9999) + reply
            log_probs = full_pass(model.network, tokens, format.positions(tokens))
            expected = log_probs[-len(reply) - 1 : -1][range(len(reply)), reply].sum()
            assert log_prob == pytest.approx(expected, abs=1e-3)


def test_greedy_steps_in_when_nothing_clears_the_threshold():
    strict = {"min_probability": 0.9999999}
    [rivals] = solved(SQUARE, search=strict | {"fallback_views": 8}).candidates
    assert {rival.grid.shape for rival in rivals} == {(2, 1)}
    assert sum(len(rival.found) for rival in rivals) == 8
    assert not solved(SQUARE, search=strict | {"greedy_fallback": False}).answered


def test_a_question_over_the_token_limit_is_left_unanswered():
    assert solved(TASKS[0], search={"max_tokens": 12}).candidates == [[], []]


@pytest.mark.parametrize("rule", ["sum_log_prob", "architects", "min_prob", "nvarc"])
def test_dropping_hopeless_candidates_keeps_the_attempts(rule):
    search = {"min_probability": 0.005, "views": 2}
    score = {"rule": rule, "views": 8}
    full = solved(PUZZLING, search=search, score=score)
    lean = solved(PUZZLING, search=search, score=score | {"drop_hopeless": True})
    assert attempts(lean) == attempts(full)
    assert len(evidence(lean)) < len(evidence(full))


def test_the_other_shortcuts_save_tokens():
    task = small_tasks(1)[0].without_answers()
    full = solved(task, score={"on_search_views": False})
    agreed = solved(task, search={"agreement": 2}, score={"on_search_views": False})
    reused = solved(task, score={"on_search_views": True})
    assert set(agreed.candidates[0][0].found) == {0, 1}
    assert reused.score_views == reused.search_views != full.score_views
    assert max(agreed.cost.tokens, reused.cost.tokens) < 0.8 * full.cost.tokens


def test_a_refined_result_equals_one_made_at_once():
    # The fallback would add guesses wherever the first few views find nothing.
    one = solver({"train.enabled": False, "search.greedy_fallback": False})
    first = one.solve(PUZZLING, Budget(effort=0.25))
    assert (len(first.search_views), len(first.score_views)) == (4, 4)
    refined = one.solve(PUZZLING, previous=first)
    at_once = one.solve(PUZZLING)
    assert evidence(refined) == pytest.approx(evidence(at_once), abs=1e-3)
    assert evidence(refined) and refined.cost.tokens < at_once.cost.tokens


def test_a_passed_deadline_gives_an_incomplete_result():
    assert not solver(QUICK).solve(TASKS[0], Budget(deadline=0)).complete


def weights_after(mode, order, checkpoints=None):
    one = solver({**QUICK, "train.mode": mode}, checkpoints)
    for index in order:
        one.prepare(TASKS)
        one.solve(TASKS[index])
    return flattened(one.model.trainable)


def test_joint_training_happens_once():
    assert torch.equal(weights_after("joint", [0]), weights_after("joint", [1, 2]))
    assert not torch.equal(weights_after("joint", [0]), weights_after("joint", []))


def test_per_task_training_starts_afresh():
    assert torch.equal(weights_after("per_task", [0, 1]), weights_after("per_task", [1]))
    assert not torch.equal(weights_after("per_task", [0]), weights_after("per_task", [1]))


def test_a_task_that_the_model_knows_is_not_trained_on():
    def is_trained(task):
        one = solver(QUICK | {"train.mode": "per_task", "train.known_loss": 0.05})
        before = flattened(one.model.trainable)
        one.solve(task)
        return not torch.equal(flattened(one.model.trainable), before)

    assert is_trained(SQUARE) and not is_trained(TASKS[0])


def test_sequential_training_carries_on_even_across_a_restart():
    unbroken = weights_after("sequential", [0, 1])
    assert not torch.equal(unbroken, weights_after("sequential", [1]))
    weights_after("sequential", [0], Path())
    assert torch.equal(unbroken, weights_after("sequential", [1], Path()))


def test_a_damaged_adapter_is_trained_anew():
    expected = weights_after("joint", [0], Path())
    [checkpoint] = Path().glob("*.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    assert torch.equal(weights_after("joint", [0], Path()), expected)


def test_a_discarded_adapter_leaves_the_base_model():
    one = solver(QUICK)
    without = Budget(adapt=False)
    one.prepare(TASKS)
    one.prepare(TASKS, without)
    expected = evidence(solved(TASKS[0], **QUICK))
    assert evidence(one.solve(TASKS[0], without)) == pytest.approx(expected, abs=1e-4)


def test_retries_for_memory_make_the_work_smaller():
    task = Task(
        "long", tuple(Pair(*np.full((2, 1, 30), n, np.int8)) for n in range(9)), SQUARE.test
    )
    one = solver({**QUICK, "train.mode": "per_task"})
    assert one.solve(task, Budget(memory_retries=2)).cost.tokens < one.solve(task).cost.tokens


OWN = QUICK | {"train.mode": "per_task", "train.sequences": 8}
TIMED = Budget(deadline=1e12)  # so that the run may come back to the task


def test_a_kept_adapter_is_trained_further_by_another_worker():
    first = solver(OWN, Path()).solve(SQUARE, TIMED)
    second = solver(OWN, Path()).solve(SQUARE, replace(TIMED, training=12), first)
    assert (first.learnt.own, second.learnt.own) == (8, 12)
    assert second.cost.counts["training_sequences"] == 4


def test_scores_are_kept_only_while_the_adapter_is_the_same():
    one = solver(OWN, Path())
    first = one.solve(SQUARE, TIMED)
    first.candidates[0][0].scores[0] = marked = -123.0
    for sequences, is_kept in ((8, True), (12, False)):
        later = one.solve(SQUARE, replace(TIMED, training=sequences), first)
        assert (marked in evidence(later).values()) == is_kept


def test_no_adapter_is_written_that_nothing_will_read(monkeypatch):
    assert not solver(OWN, Path()).solve(SQUARE).learnt.is_kept
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20))
    assert not solver(OWN, Path()).solve(SQUARE, TIMED).learnt.is_kept
    assert not list(Path().glob("*.safetensors"))


def test_each_doubtful_task_is_refined_from_the_joint_adapter():
    def weights_after(order):
        one = solver(QUICK | {"train.refine": 4})
        one.prepare(TASKS)
        for index, sequences in order:
            one.solve(TASKS[index], Budget(training=sequences))
        return flattened(one.model.trainable)

    assert torch.equal(weights_after([(0, 4), (1, 4)]), weights_after([(1, 4)]))
    joint = weights_after([])
    assert torch.equal(weights_after([(0, 4), (1, 0)]), joint)
    assert not torch.equal(weights_after([(1, 4)]), joint)


MODES = ["per_task", "joint", "sequential"]
HUGE = Task("huge", (Pair(*np.ones((2, 32, 32), np.int8)),), (Pair([[1]]),))


@pytest.mark.parametrize("mode", MODES)
def test_a_task_in_which_no_pair_fits_is_searched_untrained_and_named(mode):
    settings = QUICK | {"train.mode": mode, "search.greedy_fallback": False}
    run = solve([HUGE, SQUARE], settings=settings, workers=0)
    huge = run.results["huge"]
    assert huge.learnt.is_final and huge.learnt.own == 0 and huge.cost.model_calls
    assert not huge.losses and not run.results["square"].warnings
    [warning] = [text for text in run.report["warnings"] if "train.max_tokens" in text]
    assert "huge" in warning and "square" not in warning
    if mode == "joint":
        assert run.report["training"][0]["first_loss"] > 0
    else:
        assert min(run.results["square"].losses) > 0


def test_a_shard_in_which_no_pair_fits_has_no_joint_training():
    assert solver(QUICK).prepare([HUGE]) == []


@pytest.mark.parametrize("place", ["training", "searching"])
@pytest.mark.parametrize("mode", MODES)
def test_a_job_that_raises_leaves_nothing_behind(mode, place):
    def on_progress(note, progress):
        if note.startswith(place) and faults:
            raise faults.pop()

    def job(one, task):
        one.prepare(TASKS[:2])
        return evidence(one.solve(task))

    settings = QUICK | {"train.mode": mode, "train.sequences": 8, "train.batch_size": 4}
    faults = [ZeroDivisionError]
    disturbed = LanguageModelSolver(
        Setup("starter", configure(None, settings), 0, None, on_progress)
    )
    with pytest.raises(ZeroDivisionError):
        job(disturbed, TASKS[0])

    undisturbed = solver(settings)
    if (mode, place) == ("sequential", "searching"):  # its training had ended
        job(undisturbed, TASKS[0])
    for task in (TASKS[1], TASKS[0]):
        assert job(disturbed, task) == job(undisturbed, task)
