from dataclasses import replace
from math import exp, log

import pytest
from helpers import grid, tasks
from hypothesis import given

from arckit import InputError, Pair, Task
from arckit.candidates import Candidate
from arckit.ranking import RULES, rank
from arckit.tasks.regularities import violations

SPIKY = Candidate(grid([1, 1]), found={0: -0.1}, scores={0: -0.1, 1: -9.0})
STEADY = Candidate(grid([1, 2]), found={1: -1.0}, scores={0: -1.0, 1: -1.2})
POPULAR = Candidate(grid([2, 2]), found={0: -2.0, 1: -2.0, 2: -2.0}, scores={0: -2.0, 1: -2.0})
RIVALS = [SPIKY, STEADY, POPULAR]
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
def test_rules(rule):
    merit, winner = EXPECTED[rule]
    assert RULES[rule](SPIKY, RIVALS, ONE_PAIR, 0) == pytest.approx(merit)
    assert rank(RIVALS, rule, ONE_PAIR)[0] is winner


@pytest.mark.parametrize("rule", RULES)
def test_without_scores_the_search_decides_whatever_the_order(rule):
    rivals = [Candidate(grid([n]), {0: p}) for n, p in enumerate([-2.0, -1.0, -1.0])]
    for order in (rivals, rivals[::-1]):
        assert rank(order, rule, ONE_PAIR) == [rivals[1], rivals[2], rivals[0]]


MOVES = tuple(Pair([[n, 0, 0, 0]], [[0, n, 0, 0]]) for n in (1, 2, 3))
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
    right, copy = Candidate([[0, 4, 0, 0]], {0: -2.0}), Candidate([[4, 0, 0, 0]], {0: -1.0})
    assert rank([right, copy], "nvarc", MOVE)[0] is copy
    assert rank([right, copy], "consistent", MOVE)[0] is right
    copy.found = dict.fromkeys(range(16), -0.1)
    assert rank([right, copy], "consistent", MOVE)[0] is copy
    with pytest.raises(InputError, match="give rank the task"):
        rank([right], "consistent")
