from math import exp, log

import pytest
from helpers import grid

from arckit.answers.candidates import Candidate
from arckit.answers.ranking import RULES, rank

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
}


@pytest.mark.parametrize("rule", RULES)
def test_rules(rule):
    merit, winner = EXPECTED[rule]
    assert RULES[rule](SPIKY, RIVALS) == pytest.approx(merit)
    assert rank(RIVALS, rule)[0] is winner


@pytest.mark.parametrize("rule", RULES)
def test_without_scores_the_search_decides_whatever_the_order(rule):
    rivals = [Candidate(grid([n]), {0: p}) for n, p in enumerate([-2.0, -1.0, -1.0])]
    assert rank(rivals, rule) == rank(rivals[::-1], rule) == [rivals[1], rivals[2], rivals[0]]
