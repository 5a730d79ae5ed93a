from itertools import permutations

import pytest

from arckit import Arc1D, InputError, load_tasks
from arckit.generators import row_rules
from arckit.generators.arc1d import FAMILIES


def explains(rule, palette, pairs):
    return all(rule(pair.input[0].tolist(), palette) == pair.output[0].tolist() for pair in pairs)


def is_solved_by(rule, task):
    """Take the palette from the demonstrations alone, and try it on the tests."""
    colors = {int(color) for pair in task.train for color in pair.output[0]} - {0}
    for chosen in permutations(colors, min(len(colors), 3)):
        palette = [0, *chosen, 0, 0]
        if explains(rule, palette, task.train):
            return explains(rule, palette, task.test)
    return False


@pytest.mark.parametrize("name", FAMILIES)
def test_rules_reproduce_the_public_tasks(name, shared):
    tasks = load_tasks(shared / f"data/1d-arc/1d_{name}")
    solved = [task for task in tasks if is_solved_by(FAMILIES[name].rule, task)]
    assert len(solved) == 40


@pytest.mark.parametrize("name", FAMILIES)
def test_generated_tasks_follow_their_rule_and_limits(name):
    family = FAMILIES[name]
    generator = Arc1D((name,), max_width=20, max_objects=3, max_size=9, demonstrations=4, tests=2)
    max_bars = 5 if name == "denoising_mc" else 3  # two speckles cut one bar into three
    for task in generator.tasks(10):
        assert is_solved_by(family.rule, task)
        assert (len(task.train), len(task.test)) == (4, 2)
        [(height, width)] = {grid.shape for grid in task.visible_grids}
        assert height == 1
        assert width <= 20 * family.repeats
        assert not any(pair in task.train for pair in task.test)
        for pair in task.train:
            bars = row_rules.find_bars(pair.input[0].tolist())
            assert max(bar.size for bar in bars) <= 9
            assert len(bars) <= max_bars * family.repeats


def test_families_compose_in_order():
    def fill_then_move(row, palette):
        return row_rules.move(row_rules.fill(row, palette), palette, 2)

    for task in Arc1D(("fill+move_2p",)).tasks(10):
        assert is_solved_by(fill_then_move, task)


def test_impossible_requests_are_refused():
    with pytest.raises(InputError, match="unknown family fil; the nearest is fill"):
        Arc1D(("hollow+fil",))
    with pytest.raises(InputError, match="raise max_width"):
        Arc1D(("mirror",), max_width=4).task(0)
