import numpy as np
import pytest
from helpers import grid, grids
from hypothesis import given
from hypothesis import strategies as st

from arckit import Arc2D, InputError
from arckit.generators.arc2d import FAMILIES
from arckit.generators.drawing import objects, shifted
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
    rule = FAMILIES[family].draw_rule(
        GridDice(np.random.default_rng(seed), [1, 2], [5, 6, 7, 8, 9])
    )
    before = cells.copy()
    assert np.array_equal(rule(cells), rule(cells)) and np.array_equal(cells, before)


def test_splits_and_seeds_are_streams_of_their_own():
    streams = [(0, "training"), (0, "validation"), (1, "training"), (0, "training")]
    first, *others, again = (Arc2D().task(3, *stream) for stream in streams)
    assert first == again and first not in others


def test_regions():
    cells = grid([1, 1, 0], [0, 2, 1])
    assert [int(mask.sum()) for mask in objects(cells)] == [2, 1, 1]
    assert shifted(cells, (1, -1)).tolist() == [[0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("options", [{"families": ("fal",)}, {"sides": (2,)}, {"tests": 0}])
def test_bad_options(options):
    with pytest.raises(InputError):
        Arc2D(**options)
