from itertools import product

import numpy as np
import pytest
from helpers import grid, grids, pairs
from hypothesis import given
from hypothesis import strategies as st
from networks import ALIGNED

from arckit import Pair
from arckit.format import Format, GridGrammar, ShapeGrammar
from arckit.llm.model_files import NVARC

FORMAT = Format()
PRE = "ABCDEFGHJKLMNPQRSTUVWXYZabcdefghjklmnpqrstuvwxyz"
DEMONSTRATION, TEST = Pair(grid([1, 2], [3, 4]), grid([5])), Pair(grid([6, 7]), grid([8], [9]))


def test_the_papers_example():
    prompt = FORMAT.prompt([DEMONSTRATION], TEST.input, 999)
    assert FORMAT.text(prompt) == f"<bos>{PRE}I12\n34\nO5\n<eos>I67\nO"
    assert FORMAT.text(FORMAT.reply(TEST.output)) == "8\n9\n<eos>"
    assert len(set(FORMAT.vocabulary)) == 64


@pytest.mark.parametrize(("first", "text"), [(True, "5\n<eos>8\n9\n<eos>"), (False, "8\n9\n<eos>")])
def test_only_outputs_carry_loss(first, text):
    example = FORMAT.example([DEMONSTRATION, TEST], 999, first)
    assert FORMAT.text(np.compress(example.learn, example.tokens)) == text


@given(pairs, st.integers(40, 250))
def test_only_whole_demonstrations_are_dropped(train, limit):
    def turns(tokens):
        return FORMAT.text(tokens).split("I")[1:]

    whole, cut = (FORMAT.prompt(train, TEST.input, room) for room in (9999, limit))
    if limit < 54:
        assert cut is None
    else:
        assert len(cut) <= limit and (cut == whole) == (len(whole) <= limit)
        assert set(turns(cut)) <= set(turns(whole)) and turns(cut)[-1] == "67\nO"
        example = FORMAT.example(train, limit, True)
        assert len(example.tokens) <= limit and set(turns(example.tokens)) <= set(turns(whole))


@pytest.mark.parametrize("format", [FORMAT, NVARC])
@given(grids)
def test_replies_round_trip_and_fit_their_shape(format, cells):
    reply, grammar = format.reply(cells), ShapeGrammar(format, cells.shape)
    assert np.array_equal(format.parse(reply), cells) and len(reply) == grammar.max_length
    assert all(token in grammar.moves(index) for index, token in enumerate(reply))


@given(grids)
def test_aligned_cells_are_a_stride_from_their_counterparts(cells):
    example = ALIGNED.example([Pair(cells, cells)], 999, True)
    at = np.compress(np.isin(example.tokens, ALIGNED.digits), example.positions)
    rows, columns = np.indices(cells.shape)
    assert np.array_equal(at.reshape(2, -1), np.c_[[1024, 2048]] + (32 * rows + columns).ravel())
    assert FORMAT.positions(example.tokens) == list(range(len(example.tokens)))


@pytest.mark.parametrize("format", [FORMAT, NVARC])
@pytest.mark.parametrize("max_length", [5, 7])
def test_the_grammar_accepts_exactly_the_grids_that_fit(max_length, format):
    grammar = GridGrammar(format, max_side=2, max_length=max_length)
    alphabet = [format.digits[1], format.newline, format.eos, format.ids["<bos>"]]
    for reply in (r for length in range(1, 8) for r in product(alphabet, repeat=length)):
        state = grammar.start
        for token in reply:
            state = (
                grammar.moves(state).get(token, "stuck") if isinstance(state, tuple) else "stuck"
            )
        parsed = format.parse(reply)
        fits = parsed is not None and max(parsed.shape) <= 2 and len(reply) <= max_length
        assert (state is None) == fits
