from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
import torch
from helpers import grid, tasks
from hypothesis import given

from arckit import InputError, Pair, Task
from arckit.candidates import Candidate
from arckit.ranking import RULES, rank
from arckit.tasks.regularities import FEATURES, violations

SPIKY = Candidate(grid([1, 1]), found={0: -0.1}, scores={0: -0.1, 1: -9.0})
STEADY = Candidate(grid([1, 2]), found={1: -1.0}, scores={0: -1.0, 1: -1.2})
POPULAR = Candidate(grid([2, 2]), found={0: -2.0, 1: -2.0, 2: -2.0}, scores={0: -2.0, 1: -2.0})
RIVALS = [SPIKY, STEADY, POPULAR]
# For each rule, this has the merit of SPIKY and the winner.
EXPECTED = {
    "search_prob": (-0.1, SPIKY),
    "similarity": (1 + 0.5 + 0, POPULAR),
    "max_prob": (-0.1, SPIKY),
    "min_prob": (-9.0, STEADY),
    "sum_prob": (log(exp(-0.1) + exp(-9)), SPIKY),
    "sum_log_prob": (-9.1, STEADY),
    "architects": (2.9 + 2.9 - 6, STEADY),
    "nvarc": (1 - 9.1 / 2, POPULAR),
    "votes": (1 + exp(-0.1) / 2, POPULAR),
    "consistent": (1 - 9.1 / 2, POPULAR),
}
ONE_PAIR = Task("one", (Pair([[1]], [[2]]),), (Pair([[3]]),))


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_gives_its_merit_and_winner(rule):
    merit, winner = EXPECTED[rule]
    assert RULES[rule](SPIKY, RIVALS, ONE_PAIR, 0) == pytest.approx(merit)
    assert rank(RIVALS, rule, ONE_PAIR)[0] is winner


@pytest.mark.parametrize("rule", RULES)
def test_without_scores_the_search_decides_whatever_the_order(rule):
    first = Candidate([[1]], found={0: -1.0})
    second = Candidate([[2]], found={0: -1.0})
    last = Candidate([[0]], found={0: -2.0})
    for order in ([last, first, second], [second, first, last]):
        assert rank(order, rule, ONE_PAIR) == [first, second, last]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("number", [np.float16, np.float32, torch.tensor])
def test_numpy_and_torch_evidence_has_the_merit_of_plain_numbers(rule, number):
    def merit(convert):
        found = {0: convert(-0.1), 1: convert(-2.7)}
        scores = {0: convert(-0.3), 1: convert(-1000.1)}
        candidate = Candidate([[1]], found, scores)
        return RULES[rule](candidate, [candidate], ONE_PAIR, 0)

    assert float(merit(number)) == merit(lambda value: float(number(value)))


TABLE = [[-4.0, -4.0], [-0.5, -0.25], [-1.0, -2.0]]


@pytest.mark.parametrize(
    "scores",
    [
        TABLE,
        np.float16(TABLE),
        torch.tensor(TABLE, dtype=torch.bfloat16),
        torch.tensor(TABLE, requires_grad=True),
        list(torch.tensor(TABLE, requires_grad=True)),
        [list(row) for row in torch.tensor(TABLE)],
    ],
    ids=["lists", "array", "bfloat16", "gradient", "rows", "numbers"],
)
def test_given_scores_become_plain_evidence(scores):
    ranked = rank(RIVALS, "sum_log_prob", scores=scores)
    assert [candidate.grid.tolist() for candidate in ranked] == [[[1, 2]], [[2, 2]], [[1, 1]]]
    assert ranked[0].scores == {0: -0.5, 1: -0.25}
    assert type(ranked[0].scores[0]) is float
    assert STEADY.scores == {0: -1.0, 1: -1.2}


@pytest.mark.parametrize("scores", [TABLE[:2], [0, 0, 0], [[0], [0], [0, 0]], [["a"]] * 3, 0])
def test_scores_of_another_form_are_refused(scores):
    with pytest.raises(InputError, match="scores: expected"):
        rank(RIVALS, scores=scores)


def test_a_rule_gets_the_same_rivals_for_each_candidate():
    given = []

    def merit(candidate, rivals, task, test):
        given.append(rivals)
        return 0

    rank(RIVALS, merit)
    assert given == [list(RIVALS)] * 3
    assert given[0] is given[1] is given[2]


MOVES = tuple(Pair([[color, 0, 0, 0]], [[0, color, 0, 0]]) for color in (1, 2, 3))
COUNTS = "keeps each color's count"
MOVE = Task("move", MOVES, (Pair([[4, 0, 0, 0]]),))


@pytest.mark.parametrize(
    ("answer", "broken"),
    [
        ([0, 4, 0, 0], []),
        ([4, 0, 0, 0], ["is no copy"]),
        ([0, 5, 0, 0], [COUNTS, "adds these colors", "drops these colors", "rearranges each row"]),
    ],
)
def test_what_an_answer_breaks(answer, broken):
    assert violations(grid(answer), MOVE, 0) == broken


@given(tasks)
def test_a_demonstration_breaks_nothing_in_its_own_task(task):
    assert violations(task.train[0].output, replace(task, test=task.train), 0) == []


def test_regularities_outweigh_a_little_evidence_but_not_much():
    right = Candidate([[0, 4, 0, 0]], found={0: -2.0})
    copy = Candidate([[4, 0, 0, 0]], found={0: -1.0})
    assert rank([right, copy], "nvarc", MOVE)[0] is copy
    assert rank([right, copy], "consistent", MOVE)[0] is right
    copy.found = dict.fromkeys(range(16), -0.1)
    assert rank([right, copy], "consistent", MOVE)[0] is copy
    with pytest.raises(InputError, match="give rank the task"):
        rank([right], "consistent")


def test_the_demonstrations_are_examined_once_for_all_candidates(monkeypatch):
    def feature(before, after):
        examined.append(after)
        return True

    examined = []
    monkeypatch.setitem(FEATURES, "keeps the shape", feature)
    task = Task("new", [Pair([[7, 8]], [[9]]), Pair([[8, 7]], [[9]])], [Pair([[7, 7]])])
    candidates = [Candidate([[color]]) for color in range(10)]
    rank(candidates, "consistent", task)
    assert len(examined) == len(task.train) + len(candidates)


def test_a_demonstration_that_is_edited_in_place_changes_the_regularities():
    task = Task("edited", [Pair([[1]], [[2]])], [Pair([[1]])])
    assert violations(grid([2]), task, 0) == []
    task.train[0].output[0, 0] = 3
    assert violations(grid([2]), task, 0) == ["adds these colors"]
