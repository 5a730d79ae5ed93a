import numpy as np
import pytest
from helpers import grid, grids
from hypothesis import given
from hypothesis import strategies as st

from arckit import Arc2D, InputError
from arckit.generators.arc2d import FAMILIES
from arckit.generators.masks import objects, shifted
from arckit.generators.scenes import GridDice
from arckit.tasks.parse import parse_task


@pytest.mark.parametrize("family", [*FAMILIES, "crop+enlarge", "overlay+turn"])
def test_tasks_are_valid_and_every_pair_changes_something(family):
    for task in Arc2D((family,)).tasks(12):
        assert parse_task(task.id, task.to_json(), "") == task
        pairs = task.answered_pairs
        assert len({pair.fingerprint for pair in pairs}) == 5
        assert not any(np.array_equal(*pair.grids) for pair in pairs)


@pytest.mark.parametrize("family", FAMILIES)
@given(grids, st.integers(0, 99))
def test_a_drawn_rule_is_a_function_of_the_grid_alone(family, cells, seed):
    dice = GridDice(np.random.default_rng(seed), colors=[1, 2], inks=[5, 6, 7, 8, 9])
    rule = FAMILIES[family].draw_rule(dice)
    before = cells.copy()
    assert np.array_equal(rule(cells), rule(cells))
    assert np.array_equal(cells, before)


def test_objects_are_connected_areas_of_one_color():
    cells = grid([1, 1, 0], [0, 2, 1])
    assert [int(mask.sum()) for mask in objects(cells)] == [2, 1, 1]


def test_what_is_shifted_off_the_grid_is_lost():
    cells = grid([1, 1, 0], [0, 2, 1])
    assert shifted(cells, (1, -1)).tolist() == [[0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("options", [{"families": ("fal",)}, {"sides": (2,)}, {"tests": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Arc2D(**options)
