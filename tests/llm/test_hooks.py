"""The user's own weights, training tasks, constraints and training loops, in the library."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from helpers import JOINT, small_tasks
from hypothesis import given
from hypothesis import strategies as st
from networks import full_pass

import arckit
from arckit import Constraint, Format, InputError, Pair, Symmetry, Task, View
from arckit.format import GridGrammar
from arckit.search.dfs import dfs

TASK, OTHER, THIRD = small_tasks(3)
VAGUE = Task("vague", [Pair([[1, 0]], [[2]]), Pair([[0, 3]], [[4], [1]])], [Pair([[5, 0]])])
VIEWS = arckit.augment(VAGUE, 8, colors="all", recolor=1, keep_rows=False)[3:7]
SHORT = {"train.sequences": 8, "train.good_loss": 0}


class Border:
    def apply(self, grid):
        return np.pad(grid, ((0, 0), (1, 0)))

    def undo(self, grid):
        return grid[:, 1:]


@pytest.fixture(scope="module")
def model():
    return arckit.load_model(settings={"train.first_output": True})


def evidence(candidates):
    return {(str(c.grid), view): x for c in candidates for view, x in c.found.items()}


def by_color(pair):
    return pair.output * 0.5


def test_the_loss_is_the_weighted_mean_of_transformers_own(model):
    view = View(Symmetry.TRANSPOSE, colors=(1, 2, 3, 4, 5, 6, 7, 8, 9, 0))
    total = weight = 0
    for task in (view.of(VAGUE), VAGUE):
        for count, pair in enumerate(task.train):
            prompt = model.format.prompt(task.train[:count], pair.input)
            reply = model.format.reply(pair.output)
            tokens = prompt + reply
            log_probs = full_pass(model.network, tokens, model.format.positions(tokens))
            for place, token in enumerate(reply, len(prompt)):
                own = token / 2 if token < 10 else 1  # a digit's id is its color
                total -= own * log_probs[place - 1, token]
                weight += own
    loss = model.loss(VAGUE, [view, View()], weights=by_color)
    assert loss.item() == pytest.approx(total / weight, rel=1e-4)


@pytest.mark.parametrize("settings", [SHORT, SHORT | JOINT])
def test_weights_of_one_change_nothing_and_others_do(settings):
    def losses(own_settings=(), **options):
        model = arckit.load_model(settings=settings | dict(own_settings))
        return model.finetune([TASK, OTHER], **options)

    plain = losses()
    assert losses(weights=lambda pair: np.ones(pair.output.shape)) == plain
    assert losses({"train.tasks": lambda task: task}) == plain
    assert plain != losses(weights=by_color) == losses({"train.weights": by_color})


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda pair: None, "got null"),
        (lambda pair: pair.output.T, r"got the shape \(\d+, 1\)"),
        (lambda pair: pair.output - 1, "at least 0, got -1"),
        (lambda pair: np.full(pair.output.shape, np.nan), "got nan"),
        (lambda: 1, r"expected a function weights\(pair\)"),
    ],
)
def test_wrong_weights_are_refused_with_their_line(model, weights, message):
    with pytest.raises(InputError, match=rf"test_hooks.py, line \d+, in <lambda>: .*{message}"):
        model.finetune(TASK, weights=weights)


def test_training_tasks_share_the_sequences_and_no_test_output_is_seen():
    def neighbors(task):
        assert task.test[0].output is None
        return [OTHER, THIRD, Task("long", [Pair(np.ones((50, 50), int), [[1]])], [])]

    settings = {"train.tasks": neighbors, "views.colors": "none", "views.symmetries": "identity"}
    model = arckit.load_model(settings=settings | {"views.shuffle": False})
    examples = model.sequences.examples([TASK], range(6), 0)
    made = Counter(tuple(examples.make(n).tokens) for n in range(examples.count))
    assert made == {tuple(model.format.example(task.train).tokens): 3 for task in (OTHER, THIRD)}
    with pytest.raises(InputError, match=r"no demonstration that train\.tasks gave fits"):
        arckit.load_model(settings={"train.tasks": lambda task: []}).finetune(TASK)


@given(
    st.none() | st.sets(st.tuples(st.integers(1, 4), st.integers(1, 4)), max_size=4),
    st.sets(st.integers(0, 9), min_size=1, max_size=2),
    st.integers(2, 10),
    st.booleans(),
)
def test_the_grammar_spells_just_the_allowed_grids_and_has_no_dead_end(
    shapes, colors, length, chat
):
    vocabulary = (*Format().vocabulary, "user", "assistant")
    format = Format(vocabulary=vocabulary, chat=chat)
    grammar = GridGrammar(format, 3, length, shapes, colors)

    def everything(allowed, log_probs, so_far, done):
        assert allowed or not done
        return allowed

    spelled = {reply for reply, _ in dfs(lambda reply: [0] * 66, grammar, everything)}
    assert spelled == {
        format.reply(np.reshape(cells, shape))
        for shape in product((1, 2, 3), repeat=2)
        if (shapes is None or shape in shapes) and format.reply_length(shape) <= length
        for cells in product(colors, repeat=math.prod(shape))
    }


@pytest.mark.parametrize("engine", ["batched", "reference"])
@pytest.mark.parametrize(
    "only",
    [
        Constraint(shapes=[(2, 1)]),
        Constraint(colors=np.array([1, 4, 5])),
        Constraint({(1, 1), (1, 2)}, [0, 2, 5]),
    ],
)
def test_a_constrained_search_is_the_free_one_filtered_for_less_work(engine, only):
    model = arckit.load_model(settings={"search.engine": engine})
    views = [*VIEWS, arckit.augment(VAGUE, 1, extra=[Border])[1]]
    free = model.search(VAGUE, views, 0.003, test="all")
    pruned = model.search(VAGUE, views, 0.003, test="all", constraint=only)
    obeying = [candidate for candidate in free.candidates[0] if only.allows(candidate.grid)]
    assert 0 < len(obeying) < len(free.candidates[0])
    assert evidence(pruned.candidates[0]) == pytest.approx(evidence(obeying), abs=1e-3)
    assert pruned.cost.tokens < free.cost.tokens


def test_it_equals_scoring_every_allowed_grid(model):
    grids = [np.reshape(cells, (2, 1)) for cells in product((1, 4, 5), repeat=2)]
    scores = model.score(VAGUE, grids, VIEWS)
    likely = np.argwhere(scores > math.log(1e-5))
    expected = {(str(grids[n]), view): scores[n, view] for n, view in likely}
    found = model.search(VAGUE, VIEWS, 1e-5, constraint=Constraint([(2, 1)], [1, 4, 5]))
    assert len(expected) > 4 and evidence(found) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("only", [Constraint([(3, 2), (1, 4)], [7, 8]), Constraint(colors=[7])])
def test_the_fallback_greedy_decoding_and_sampling_obey_it(model, only):
    for found in (
        model.search(VAGUE, VIEWS, 0.99, constraint=only, fallback_views=4),
        model.search(VAGUE, VIEWS, method="greedy", constraint=only),
        model.sample(VAGUE, VIEWS, count=2, constraint=only),
    ):
        assert {view for candidate in found for view in candidate.found} == {0, 1, 2, 3}
        assert all(only.allows(candidate.grid) for candidate in found)


@pytest.mark.parametrize("nothing", [Constraint([]), Constraint(colors=[]), Constraint([(31, 1)])])
def test_a_constraint_may_allow_nothing(model, nothing):
    assert model.search(VAGUE, method="greedy", fallback_views=1, constraint=nothing) == []


def test_the_setting_is_asked_about_each_test_input():
    task = Task("two", VAGUE.train, [Pair([[5, 0]], [[1]]), Pair([[0, 6]], [[1]])])

    def only(task, test):
        assert task.test[test].output is None
        return Constraint([(7, 2)]) if test else None

    model = arckit.load_model(settings={"search.constraint": only})
    first, second = model.search(task, test="all", method="greedy").candidates
    assert first[0].grid.shape != second[0].grid.shape == (7, 2)
    assert model.sample(task, test=1)[0].grid.shape == (7, 2)


@pytest.mark.parametrize(
    "wrong",
    [{"shapes": [(0, 1)]}, {"shapes": [(1, 2, 3)]}, {"shapes": "3x3"}, {"colors": [10]}],
)
def test_a_wrong_constraint_is_refused(wrong):
    with pytest.raises(InputError, match=f"{next(iter(wrong))}: expected a list of"):
        Constraint(**wrong)


def test_samples_follow_the_models_probabilities_and_their_seed(model):
    only = Constraint([(1, 1)])
    drawn = [model.sample(VAGUE, count=1, seed=seed, constraint=only)[0] for seed in range(200)]
    prompt = model.format.prompt(VAGUE.train, VAGUE.test[0].input)
    first = np.exp(full_pass(model.network, prompt, model.format.positions(prompt))[-1, :10])
    shares = np.bincount([candidate.grid.item() for candidate in drawn], minlength=10) / 200
    np.testing.assert_allclose(shares, first / first.sum(), atol=0.1)

    many = model.sample(VAGUE, count=8, temperature=2, seed=1, constraint=only)
    scores = model.score(VAGUE, [candidate.grid for candidate in many])
    assert 1 < len(many) <= 8
    assert [c.found[0] for c in many] == pytest.approx(scores[:, 0].tolist(), abs=1e-3)
    assert evidence(many) == evidence(model.sample(VAGUE, View(), 8, 2, 1, constraint=only))


@pytest.mark.parametrize("settings", [{}, JOINT | {"train.gradient_checkpointing": True}])
def test_search_and_scoring_see_each_step_of_an_own_loop(settings):
    model = arckit.load_model(settings=settings)
    answer = TASK.test[0].output
    prompt = model.format.prompt(TASK.train, TASK.test[0].input)
    tokens = prompt + model.format.reply(answer)
    scores = [model.score(TASK, [answer]).item()]
    for _ in range(2):
        model.loss(TASK, arckit.augment(TASK, 2)).backward()
        for weight in model.parameters():
            weight.data -= 0.02 * weight.grad.sign()  # torch does not count this as a change
        scores.append(model.score(TASK, [answer]).item())
        log_probs = full_pass(model.network, tokens, model.format.positions(tokens))
        expected = sum(log_probs[n - 1, tokens[n]] for n in range(len(prompt), len(tokens)))
        assert scores[-1] == pytest.approx(expected, abs=1e-2) != scores[-2]
    model.reset()
    assert model.score(TASK, [answer]).item() == pytest.approx(scores[0], abs=1e-4)


def test_reset_undoes_a_change_through_the_network():
    model = arckit.load_model()
    before = model.score(VAGUE, [[[2]]])
    with torch.no_grad():
        model.network.model.layers[0].self_attn.v_proj.weight.zero_()
    assert model.score(VAGUE, [[[2]]]) != pytest.approx(before, abs=0.01)
    model.reset()
    assert model.score(VAGUE, [[[2]]]) == pytest.approx(before, abs=1e-5)


def test_finetune_is_not_misled_by_left_gradients_and_spares_frozen_layers():
    model = arckit.load_model(settings=SHORT)
    expected = model.finetune(VAGUE)
    model.reset()
    (1000 * model.loss(OTHER)).backward()
    assert model.finetune(VAGUE) == expected

    frozen = model.network.model.layers[1].requires_grad_(False)
    before = [weight.clone() for weight in frozen.parameters()]
    model.finetune(VAGUE)
    assert all(map(torch.equal, before, frozen.parameters()))
