"""Every training sequence has something to learn, whatever `train.max_tokens` is."""

import numpy as np
import pytest
from helpers import QUICK, small_tasks

from arckit import Format, InputError, Pair, Task, View, load_model
from arckit.llm.demonstrations import SequenceMaker, with_less_memory
from arckit.llm.inference import TaskEncoder
from arckit.presets import configure

FORMAT = Format(pre_prompt="")
# One pair takes 88 tokens as it is, and 124 when it is transposed.
WIDE = Task("wide", [Pair(*np.ones((2, 2, 20), int))] * 2, [Pair([[1], [1]])])


class Doubled:
    def apply(self, grid):
        return np.repeat(grid, 2, axis=0)

    def undo(self, grid):
        return grid[::2]


class Halved:
    """It suits only grids whose rows come in equal twos."""

    apply = Doubled.undo
    undo = Doubled.apply


def sequences(settings, memory_retries=0):
    config = configure("starter", settings)
    train = with_less_memory(memory_retries, [WIDE], config.train)
    maker = SequenceMaker(FORMAT, config.views, train)
    assert memory_retries or maker.fits(WIDE)
    examples = maker.examples([WIDE], range(32), seed=0)
    return [examples.make(index) for index in range(examples.count)]


@pytest.mark.parametrize(("extra", "limit"), [([], 88), ([Doubled], 130), ([Halved], 50)])
def test_a_pair_that_fits_under_some_views_is_shown_under_those(extra, limit):
    for example in sequences({"views.extra": extra, "train.max_tokens": limit}):
        assert any(example.learn) and len(example.tokens) <= limit


def test_shrinking_for_memory_stops_at_one_pair():
    assert max(len(example.tokens) for example in sequences({})) > 200
    for example in sequences({}, memory_retries=5):
        assert any(example.learn) and len(example.tokens) == 88


def test_finetune_refuses_with_the_value_that_is_needed(caplog):
    model = load_model(settings=QUICK | {"train.max_tokens": 87})
    with pytest.raises(InputError, match=r"task wide: .*train\.max_tokens \(87\).* at least 88$"):
        model.finetune(WIDE)

    [small] = small_tasks(1)
    losses = model.finetune([WIDE, small])
    assert "cannot train on task wide" in caplog.text
    model.reset()
    assert losses == model.finetune(small)
    assert min(load_model(settings=QUICK | {"train.max_tokens": 88}).finetune(WIDE)) > 0


def squares(*sides):
    """Each pair has a color of its own, which is its place in the task, counted from 1."""
    grids = [np.full((side, side), color) for color, side in enumerate(sides, 1)]
    return Task("squares", [Pair(grid, grid) for grid in grids], [Pair(np.zeros((4, 4), int))])


def colors_in(tokens):
    return {color for color in range(1, 10) if FORMAT.digits[color] in tokens}


# A pair of 4 by 4 takes 43 tokens, and one of 30 by 30 takes 1,863.
@pytest.mark.parametrize(
    ("sides", "context", "shown"),
    [
        ((4, 4, 4, 4), 0, 1),
        ((4, 4, 4, 4), 85, 2),
        ((4, 4, 4, 4), 86, 3),
        ((4, 4, 4, 4), None, 4),
        ((30, 30, 30), 512, 1),
    ],
)
def test_a_sequence_has_one_pair_and_those_that_fit_the_context(sides, context, shown):
    config = configure("starter", {"train.context": context, "views.colors": "none"})
    maker = SequenceMaker(FORMAT, config.views, config.train)
    examples = maker.examples([squares(*sides)], range(32), seed=0)
    colors = [colors_in(examples.make(index).tokens) for index in range(examples.count)]
    assert {len(each) for each in colors} == {shown}
    assert set.union(*colors) == set(range(1, len(sides) + 1))


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"search.context": 0}, set()),
        ({"search.context": 85}, {2}),
        ({"search.context": 86}, {2, 3}),
        ({"search.context": None}, {1, 2, 3}),
        ({"search.context": 86, "search.max_tokens": 100}, {2}),
    ],
)
def test_a_prompt_has_the_demonstrations_that_fit_the_context(settings, shown):
    encoder = TaskEncoder(squares(30, 4, 4), FORMAT, configure("starter", settings).search)
    assert colors_in(encoder.prompt(View(), 0).tokens) == shown
