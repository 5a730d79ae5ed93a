from itertools import permutations

import pytest

from arckit import Arc1D, InputError, load_tasks
from arckit.generators import arc1d as rules
from arckit.generators.arc1d import FAMILIES


def explains(rule, palette, pairs):
    return all(rule(p.input[0].tolist(), palette) == p.output[0].tolist() for p in pairs)


def is_solved_by(rule, task):
    """With colors that are taken from the demonstrations alone."""
    colors = {int(color) for pair in task.train for color in pair.output[0]} - {0}
    palettes = ([0, *chosen, 0, 0] for chosen in permutations(colors, min(len(colors), 3)))
    palette = next((p for p in palettes if explains(rule, p, task.train)), None)
    return palette is not None and explains(rule, palette, task.test)


@pytest.mark.parametrize("name", FAMILIES)
def test_rules_reproduce_the_public_tasks(name, shared):
    tasks = load_tasks(shared / f"data/1d-arc/1d_{name}")
    assert sum(is_solved_by(FAMILIES[name].rule, task) for task in tasks) == 40


@pytest.mark.parametrize("name", FAMILIES)
def test_generated_tasks_follow_their_rule_and_limits(name):
    family = FAMILIES[name]
    generator = Arc1D((name,), max_width=20, max_objects=3, max_size=9, demonstrations=4, tests=2)
    for task in generator.tasks(10):
        assert is_solved_by(family.rule, task)
        assert (len(task.train), len(task.test)) == (4, 2)
        [(height, width)] = {grid.shape for grid in task.visible_grids}
        assert height == 1 and width <= 20 * family.repeats
        assert not any(pair in task.train for pair in task.test)
        for pair in task.train:
            bars = rules.bars(pair.input[0].tolist())
            assert max(bar.size for bar in bars) <= 9
            assert len(bars) <= (5 if name == "denoising_mc" else 3) * family.repeats


def test_families_compose_in_order():
    def fill_then_move(row, palette):
        return rules.move(rules.fill(row, palette), palette, 2)

    assert all(is_solved_by(fill_then_move, task) for task in Arc1D(("fill+move_2p",)).tasks(10))


def test_seeds_and_splits_are_separate_streams():
    task = Arc1D().task
    assert task(3) == task(3) != task(3, seed=1)
    assert task(3) != task(3, split="training")


def test_impossible_requests_are_refused():
    with pytest.raises(InputError, match="unknown family fil; the nearest is fill"):
        Arc1D(("hollow+fil",))
    with pytest.raises(InputError, match="raise max_width"):
        Arc1D(("mirror",), max_width=4).task(0)
