"""The public library, used as the README and the docstrings use it."""

import doctest
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, ROOT, small_tasks
from networks import save_base, save_nvarc_stand_in, save_released_stand_in

import arckit
from arckit import Candidate, InputError, Pair, Symmetry, Task, View, lab, plots

TASK = Task("t", [Pair([[1, 0]], [[2]]), Pair([[0, 3]], [[4]])], [Pair([[5, 0]]), Pair([[0, 6]])])
PUZZLING = arckit.Arc1D(("recolor_cnt+flip",), max_width=14, tests=2).task(0)


@pytest.fixture(scope="module")
def model():
    return arckit.load_model(settings={"train.sequences": 8})


def test_the_readmes_example_solves_its_task_without_a_download():
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(example, names)
    assert len(example.splitlines()) <= 15
    assert np.array_equal(names["best"].grid, names["task"].test[0].output)


def test_the_docstrings_examples_run(model):
    task = small_tasks(1)[0]
    views = arckit.augment(task, 2)
    names = {name: getattr(arckit, name) for name in arckit.__all__}
    names |= {"task": task, "model": model, "views": views, "torch": torch}
    names["candidates"] = model.search(task, views)
    things = [arckit.load_model, arckit.augment, arckit.rank, arckit.Format, View, arckit.Solver]
    things += [arckit.Constraint, arckit.LanguageModelSolver, model.search, model.score]
    things += [model.sample, model.finetune, model.loss, model.parameters, model.save, model.reset]
    for thing in things:
        test = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, None, 0)
        failed, attempted = doctest.DocTestRunner().run(test)
        assert attempted and not failed


@torch.no_grad()
def brute_force(model, prompt, cutoff):
    """Try every token after every likely prefix, by whole forward passes of transformers."""
    likely = {(): 0.0}
    whole = {}
    while likely:  # these prefixes are equally long, so one batch takes them all
        sequences = [prompt + reply for reply in likely]
        positions = torch.tensor([model.format.positions(tokens) for tokens in sequences])
        ids = torch.tensor(sequences)
        logits = model.network(ids, position_ids=positions, attention_mask=ids >= 0).logits
        longer = {}
        for (reply, so_far), row in zip(likely.items(), logits[:, -1], strict=True):
            log_probs = so_far + row.log_softmax(-1).numpy()
            for token in np.flatnonzero(log_probs > math.log(cutoff)).tolist():
                (whole if token == model.format.eos else longer)[*reply, token] = log_probs[token]
        likely = longer
    return whole


def test_search_equals_brute_force(model):
    views = arckit.augment(PUZZLING, 3, colors="all", recolor=1)
    found = model.search(PUZZLING, views, min_probability=0.003, test=1)
    for index, view in enumerate(views):
        seen = view.of(PUZZLING)
        expected = brute_force(model, model.format.prompt(seen.train, seen.test[1].input), 0.003)
        expected = {r: p for r, p in expected.items() if model.format.parse(r) is not None}
        hits = [c for c in found if index in c.found]
        ours = {model.format.reply(view.apply(c.grid)): c.found[index] for c in hits}
        assert len(expected) > 1 and ours == pytest.approx(expected, abs=1e-3)
    assert [c.mass for c in found] == sorted((c.mass for c in found), reverse=True)


@pytest.mark.parametrize(
    ("save", "preset"),
    [
        (None, "starter"),
        (save_base, "poe-2025"),
        (save_released_stand_in, "architects-2024"),
        (save_nvarc_stand_in, "nvarc-2025"),
    ],
)
def test_score_agrees_with_search_and_reset_undoes_finetune(save, preset):
    if save:
        save("m")
    settings = {"train.sequences": 24, "train.warmup": 0, "train.batch_size": 1}
    settings |= {"train.accumulation": 1, "views.symmetries": "identity", "views.colors": "none"}
    if save:
        settings |= {"train.lora_rank": 4, "train.learning_rate": 1e-3}
        settings["train.embedding_learning_rate"] = 1e-2
    model = arckit.load_model("m" if save else "starter", preset=preset, settings=settings)
    views = arckit.augment(TASK, 2)
    before = model.score(TASK, [[[2]], [[4]]])
    losses = model.finetune(TASK)
    found = model.search(TASK, views, min_probability=0.002)
    scores = model.score(TASK, [c.grid for c in found], views)
    assert losses[-1] < losses[0] and found and scores.shape == (len(found), 2)
    for candidate, row in zip(found, scores, strict=True):
        assert candidate.found == pytest.approx({v: row[v] for v in candidate.found}, abs=1e-3)
    assert model.score(TASK, [[[2]], [[4]]]) != pytest.approx(before, abs=0.1)
    model.reset()
    assert model.score(TASK, [[[2]], [[4]]]) == pytest.approx(before, abs=1e-4)


def test_the_library_finds_what_solve_finds():
    settings = QUICK | {"train.mode": "per_task", "search.greedy_fallback": False}
    result = arckit.solve(PUZZLING, settings=settings, workers=0).results[PUZZLING.id]
    model = arckit.load_model(settings=settings)
    model.finetune(PUZZLING)
    found = model.search(PUZZLING, result.search_views, test=1)
    scores = model.score(PUZZLING, [c.grid for c in found], result.score_views, test=1)
    ranked = arckit.rank(found, "consistent", PUZZLING, 1, scores=scores)
    assert ranked
    for ours, theirs in zip(ranked, result.candidates[1], strict=True):
        assert np.array_equal(ours.grid, theirs.grid)
        assert ours.scores == pytest.approx(theirs.scores, abs=1e-3)


def test_all_test_inputs_at_once_give_what_each_gives_alone(model):
    views = arckit.augment(PUZZLING, 2)
    found = model.search(PUZZLING, views, 0.02, test="all")
    scored = model.score(PUZZLING, found, views)
    assert scored.complete and 0 < found.cost.tokens < scored.cost.tokens
    assert not any(c.scores for rivals in found.candidates for c in rivals)
    for test, rivals in enumerate(scored.candidates):
        alone = model.search(PUZZLING, views, 0.02, test)
        scores = model.score(PUZZLING, [c.grid for c in alone], views, test)
        together = sorted(rivals, key=lambda c: c.mass, reverse=True)
        assert alone and [c.grid.tolist() for c in together] == [c.grid.tolist() for c in alone]
        np.testing.assert_allclose([list(c.scores.values()) for c in together], scores, atol=1e-3)


def test_a_deadline_is_never_passed_in_silence(model):
    assert not model.search(TASK, test="all", deadline=0).complete
    assert not model.score(TASK, arckit.Result("t", [[Candidate([[1]])], []]), deadline=0).complete
    with pytest.raises(TimeoutError):
        model.search(TASK, deadline=0)
    with pytest.raises(TimeoutError):
        model.score(TASK, [[[1]]], deadline=0)


def test_a_view_without_an_order_keeps_every_demonstration():
    seen = View(Symmetry.ROTATE_90).of(TASK)
    assert [pair.input.tolist() for pair in seen.train] == [[[0], [1]], [[3], [0]]]


def test_numpy_integers_mean_what_plain_ones_do():
    def outcome(one, two):
        tasks = arckit.Arc1D(max_width=12).tasks(two, seed=one)
        model = arckit.load_model(settings=QUICK, seed=one)
        run = arckit.solve(tasks, settings={"solver": echo}, workers=one, limit=one, seed=two)
        views = arckit.augment(tasks[0], two, seed=one)
        return tasks.to_json(), views, model.finetune(tasks[0]), run.folder, run.report["seed"]

    def echo(task):
        return [[pair.input] for pair in task.test]

    assert outcome(*np.arange(1, 3)) == outcome(1, 2)
    assert type(arckit.Format(row_stride=np.uint8(32)).row_stride) is int


def test_what_people_have_at_hand():
    task = Task("one", [Pair([[1]], [[2]])], [Pair([[1]], [[2]])])
    run = arckit.solve(task, settings={"train.enabled": False}, workers=0)
    run.submission.save("saved.json")
    loaded = json.loads(Path("saved.json").read_text())
    assert (
        loaded
        == run.submission.to_json()
        == json.loads((run.folder / "submission.json").read_text())
    )
    assert arckit.score_submission(loaded, task) == run.score
    assert plots.answers(task, loaded).axes and plots.task(task, loaded).axes
    assert arckit.Submission(loaded).to_json() == loaded
    arckit.Submission({"one": [[[[2]]]]}).save("new/own.json")
    assert arckit.score_submission(json.loads(Path("new/own.json").read_text()), task) == 1
    assert "1 of 1 tasks" in str(lab.merge([run], "merged").run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Pair([[1, 2], [3]]), "input: row 1 has 1 cells"),
        (lambda _: Pair([[1]], np.array([[10]])), "output: row 0, column 0 is 10"),
        (lambda _: Task("t", [[[1]]], []), "train: expected arckit.Pair"),
        (lambda _: arckit.solve(TASK.to_json()), "tasks: expected arckit.Task"),
        (lambda _: arckit.augment(small_tasks(2)), "task: expected one arckit.Task"),
        (lambda _: arckit.augment(TASK, 0), "count"),
        (lambda _: arckit.Arc1D(demonstrations=np.int64(0)), "demonstrations must be at least 1"),
        (lambda _: arckit.augment(TASK, color="all"), "the nearest is colors"),
        (lambda _: arckit.rank([[[1]]]), "candidates: expected arckit.Candidate"),
        (lambda _: arckit.rank([Candidate([[1]])], "sum"), "unknown rule sum"),
        (lambda _: arckit.rank([Candidate([[1]])], scores=[[0], [0]]), "a row for each"),
        (lambda _: arckit.load_model(preset="hrm"), "for language models"),
        (lambda _: arckit.load_model(7), "model: expected a name"),
        (lambda _: plots.answers(TASK, {"t": 3}), "submission: task t"),
        (lambda _: View(order=(0, 5)).of(TASK), "not for the 2 demonstrations"),
        (lambda _: View(order=[0]).of(TASK), "not for the 2 demonstrations"),
        (lambda _: View(colors={n: 9 - n for n in range(10)}), "the colors 0 to 9"),
        (lambda _: arckit.Format(row_stride="16"), "row_stride"),
        (lambda _: plots.views(TASK, []), "views: there are none"),
        (lambda m: m.search_tree(TASK, [View()]), "views: expected arckit.View"),
        (lambda m: m.search(TASK, test=2), "task t has 2 test inputs"),
        (lambda m: m.search(TASK, []), "views: there are none"),
        (lambda m: m.search(TASK, 8), "views: expected arckit.View"),
        (lambda m: m.search(TASK, min_probability=5), "min_probability"),
        (lambda m: m.search(TASK, method="beam"), "method"),
        (lambda m: m.search(TASK, previous=arckit.Result("t", [[], []])), "previous"),
        (lambda m: m.search(TASK, max_tokens=5), "task t: its test input is over"),
        (lambda m: m.finetune(TASK, sequences=4), "sequences: expected a range"),
        (lambda m: m.score(TASK, [[1, 2]]), r"grids\[0\]: expected a list of rows"),
        (lambda m: m.finetune([TASK, None]), "tasks: expected arckit.Task"),
        (lambda m: m.format.prompt(TASK, [[1]]), "train: expected arckit.Pair"),
    ],
)
def test_anything_else_is_an_input_error(call, message, model):
    with pytest.raises(InputError, match=message):
        call(model)
