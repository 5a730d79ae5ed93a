from itertools import product

import numpy as np
import pytest
from helpers import grid, grids, pairs
from hypothesis import given
from hypothesis import strategies as st

from arckit import Pair
from arckit.format import Format, GridGrammar
from arckit.llm.released import NVARC

FORMAT = Format()
ALIGNED = Format(row_stride=32, grid_stride=1024)
PRE_PROMPT = "ABCDEFGHJKLMNPQRSTUVWXYZabcdefghjklmnpqrstuvwxyz"
DEMONSTRATION = Pair(grid([1, 2], [3, 4]), grid([5]))
TEST = Pair(grid([6, 7]), grid([8], [9]))


def test_the_papers_example():
    prompt = FORMAT.prompt([DEMONSTRATION], TEST.input, 999)
    assert FORMAT.text(prompt) == f"<bos>{PRE_PROMPT}I12\n34\nO5\n<eos>I67\nO"
    assert FORMAT.text(FORMAT.reply(TEST.output)) == "8\n9\n<eos>"
    assert len(set(FORMAT.vocabulary)) == 64


@pytest.mark.parametrize(("first", "text"), [(True, "5\n<eos>8\n9\n<eos>"), (False, "8\n9\n<eos>")])
def test_only_outputs_carry_loss(first, text):
    example = FORMAT.example([DEMONSTRATION, TEST], 999, first)
    assert FORMAT.text(np.compress(example.learn, example.tokens)) == text


@given(pairs, st.integers(40, 250))
def test_only_whole_demonstrations_are_dropped(train, limit):
    def pairs_in(tokens):
        return FORMAT.text(tokens).split("I")[1:]

    whole = FORMAT.prompt(train, TEST.input)
    cut = FORMAT.prompt(train, TEST.input, limit)
    if limit < 54:  # the question alone takes this many tokens
        assert cut is None
        return
    assert len(cut) <= limit
    assert (cut == whole) == (len(whole) <= limit)
    assert set(pairs_in(cut)) <= set(pairs_in(whole))
    assert pairs_in(cut)[-1] == "67\nO"

    example = FORMAT.example(train, limit)
    assert len(example.tokens) <= limit
    assert set(pairs_in(example.tokens)) <= set(pairs_in(whole))


@pytest.mark.parametrize("format", [FORMAT, NVARC])
@given(grids)
def test_replies_round_trip_and_fit_their_shape(format, cells):
    reply = format.reply(cells)
    grammar = GridGrammar(format, 30, format.reply_length(cells.shape), [cells.shape])
    assert np.array_equal(format.parse(reply), cells)
    assert len(reply) == grammar.max_length
    assert accepts(grammar, reply)


@given(grids)
def test_aligned_cells_are_a_stride_from_their_counterparts(cells):
    example = ALIGNED.example([Pair(cells, cells)], 999, True)
    is_cell = np.isin(example.tokens, ALIGNED.digits)
    of_input, of_output = np.compress(is_cell, example.positions).reshape(2, *cells.shape)
    rows, columns = np.indices(cells.shape)
    assert np.array_equal(of_input, 1024 + 32 * rows + columns)
    assert np.array_equal(of_output, of_input + 1024)
    assert FORMAT.positions(example.tokens) == list(range(len(example.tokens)))


def accepts(grammar, reply):
    state = grammar.start
    for token in reply:
        if state is None or token not in grammar.moves(state):
            return False
        state = grammar.moves(state)[token]
    return state is None


@pytest.mark.parametrize("format", [FORMAT, NVARC])
@pytest.mark.parametrize("max_length", [5, 7])
def test_the_grammar_accepts_exactly_the_grids_that_fit(max_length, format):
    grammar = GridGrammar(format, max_side=2, max_length=max_length)
    alphabet = [format.digits[1], format.newline, format.eos, format.ids["<bos>"]]
    for length in range(1, 8):
        for reply in product(alphabet, repeat=length):
            parsed = format.parse(reply)
            fits = parsed is not None and max(parsed.shape) <= 2 and length <= max_length
            assert accepts(grammar, reply) == fits
