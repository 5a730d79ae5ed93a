"""Both engines against brute force through transformers, on a vocabulary of four tokens."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import full_pass, tiny_network

from arckit.llm.decoder import Decoder
from arckit.search import Prompt, Scoring, Search
from arckit.search.batched import BatchedEngine
from arckit.search.dfs import ReferenceEngine, Sample, Threshold, greedy
from benchmarks.meter import Meter

END = 3
LENGTH = 6
NETWORK = tiny_network(vocabulary=4)
PROMPTS = [(0, 1, 2, 2, 1, 0, 1), (0, 1, 2, 2, 0), (2,), (0, 1, *[1, 0, 2] * 8), (0, 1, 2, 2, 0)]
REPLIES = [(*body, END) for size in range(LENGTH) for body in product(range(END), repeat=size)]
engines = pytest.mark.parametrize("engine", [BatchedEngine, ReferenceEngine])
guesses = st.lists(st.lists(st.integers(0, END), max_size=9).map(tuple), max_size=3)


@dataclass
class Short:
    start = 0
    max_length = LENGTH

    def moves(self, state):
        return dict.fromkeys(range(END if state + 1 < LENGTH else 0), state + 1) | {END: None}


def positions(tokens, position=-1, previous=-1):
    """They jump after a 2, as they do after a newline."""
    before = (previous, *tokens)[:-1]
    return list(accumulate((5 if token == 2 else 1 for token in before), initial=position))[1:]


@cache
def brute_force(prompt):
    def log_prob(reply):
        log_probs = full_pass(NETWORK, prompt + reply, positions(prompt + reply))
        return float(log_probs[len(prompt) - 1 :][range(len(reply)), reply].sum())

    return {reply: log_prob(reply) for reply in REPLIES}


def by_query(queries, replies):
    found = {query: {} for query in queries}
    for query, tokens, log_prob in replies:
        found[query][tokens] = log_prob
    return list(found.values())


def search(engine, policy, guesses=(), families=99):
    template = next(iter(guesses), ())
    prompts = [Prompt(tokens, positions, n % families) for n, tokens in enumerate(PROMPTS)]
    queries = [Search(p, Short(), policy, lambda: guesses[1:], template) for p in prompts]
    return by_query(queries, engine.search(queries))


def assert_complete(found, probability):
    for prompt, replies in zip(PROMPTS, found, strict=True):
        likely = {r: p for r, p in brute_force(prompt).items() if p > math.log(probability)}
        assert replies == pytest.approx(likely, abs=1e-3)


@engines
@given(st.sampled_from([0.1, 0.01, 0.002]), guesses)
def test_search_equals_brute_force_whatever_the_drafts(engine, probability, guesses):
    assert_complete(search(engine(Decoder(NETWORK)), Threshold(probability), guesses), probability)


@given(st.integers(10, 21), st.integers(1, 5), guesses)
def test_memory_budgets_and_batch_sizes_change_nothing(exponent, families, guesses):
    engine = BatchedEngine(Decoder(NETWORK), memory=2**exponent)
    assert_complete(search(engine, Threshold(0.01), guesses, families), 0.01)


@pytest.mark.parametrize("slack", [1, 128])
def test_more_branches_than_a_row_holds(slack, monkeypatch):
    monkeypatch.setattr("arckit.search.batched._SLACK", slack)
    monkeypatch.setattr("arckit.llm.decoder.ALIGNMENT", 1)
    found = search(BatchedEngine(Decoder(NETWORK)), Threshold(1e-7))
    assert_complete(found, 1e-7)
    assert min(map(len, found)) > 100


@engines
@given(st.lists(st.sampled_from(REPLIES), min_size=1, max_size=30))
def test_cached_scores_equal_full_passes(engine, replies):
    prompts = [Prompt(tokens, positions, index % 3) for index, tokens in enumerate(PROMPTS)]
    queries = [Scoring(prompt, replies) for prompt in prompts]
    scores = by_query(queries, engine(Decoder(NETWORK)).score(queries))
    for prompt, scored in zip(PROMPTS, scores, strict=True):
        assert scored == pytest.approx({r: brute_force(prompt)[r] for r in replies}, abs=1e-3)


@engines
def test_greedy_takes_the_likeliest_token_each_time(engine):
    for prompt, found in zip(PROMPTS, search(engine(Decoder(NETWORK)), greedy), strict=True):
        tokens = prompt
        while tokens[-1] != END:
            best = int(full_pass(NETWORK, tokens, positions(tokens))[-1].argmax())
            tokens += (best if len(tokens) - len(prompt) + 1 < LENGTH else END,)
        assert list(found) == [tokens[len(prompt) :]]


@given(st.integers(0, 99), guesses)
def test_a_seed_gives_the_same_sample_in_both_engines(seed, guesses):
    ours = search(BatchedEngine(Decoder(NETWORK)), Sample(2, seed), guesses)
    plain = search(ReferenceEngine(Decoder(NETWORK)), Sample(2, seed))
    assert list(map(list, ours)) == list(map(list, plain))


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.75), (0.5, 0.9)])
def test_samples_follow_the_distribution(temperature, share):
    log_probs = [math.log(0.25), math.log(0.75)]
    draws = [Sample(temperature, seed)([0, 1], log_probs, 0, 0)[0] for seed in range(2000)]
    assert sum(draws) / 2000 == pytest.approx(share, abs=0.03)


def test_out_of_memory_splits_the_batch():
    class Cramped(Decoder):
        def _pass(self, cache, spans):
            if cache.rows > 2 or sum(len(span.tokens) for span in spans) > 6:
                raise torch.OutOfMemoryError
            return super()._pass(cache, spans)

    assert_complete(search(BatchedEngine(Cramped(NETWORK)), Threshold(0.01)), 0.01)


def test_out_of_memory_for_good_is_raised():
    class Full(Decoder):
        def new_cache(self, rows, slots):
            if rows:
                raise torch.OutOfMemoryError
            return super().new_cache(rows, slots)

    engine = BatchedEngine(Full(NETWORK))
    with pytest.raises(torch.OutOfMemoryError):
        search(engine, greedy)


def test_real_allocations_stay_within_the_budget():
    def peak(memory):
        prompts = all_prompts[: memory // 2**18]  # more than the budget has rows for
        engine = BatchedEngine(Decoder(NETWORK), memory=memory)
        with Meter(is_dry=False) as meter:
            list(engine.search([Search(p, Short(), Threshold(0.01)) for p in prompts]))
            list(engine.score([Scoring(p, REPLIES[:60]) for p in prompts]))
        return meter.work.peak

    tokens = np.random.default_rng(0).integers(END, size=(16, 300)).tolist()
    all_prompts = [Prompt(tuple(row), positions, index) for index, row in enumerate(tokens)]
    assert all(memory / 3 < peak(memory) <= memory for memory in (2**20, 2**21, 2**22))
    assert peak(2**30) > 2**22


@engines
def test_the_deadline_stops_a_search_with_what_it_has(engine, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 0)
    running = engine(Decoder(NETWORK))
    prompt = Prompt(PROMPTS[0], positions, 0)
    found = []
    with pytest.raises(TimeoutError):
        for reply in running.search([Search(prompt, Short(), Threshold(1e-7))], deadline=1):
            found.append(reply)
            monkeypatch.setattr("time.time", lambda: 2)
    assert 0 < len(found) < 50
    with pytest.raises(TimeoutError):
        next(running.score([Scoring(prompt, REPLIES)], deadline=1))


def test_prompts_are_fed_once():
    decoder = Decoder(NETWORK)
    opening = (0, 1) * 20
    prompts = [Prompt((*opening, last, 0), positions, last) for last in range(3)]
    queries = [Scoring(prompt, [(0, 1, END), (0, 2, END)]) for prompt in prompts]
    assert len(list(BatchedEngine(decoder).score(queries))) == 6
    assert decoder.tokens == len(opening) + 3 * (2 + 3)
