import numpy as np
import pytest
from helpers import grid, small_tasks, tasks
from hypothesis import given
from hypothesis import strategies as st

from arckit import Arc2D
from arckit.augmentations import Symmetry, ViewConfig, draw_views
from arckit.support.seeds import seeded


@given(tasks, st.integers(0, 99))
def test_views_invert(task, seed):
    for view in draw_views(task, 8, ViewConfig(), seeded(seed)):
        seen = view.of(task)
        originals = [*(task.train[index] for index in view.order), *task.test]
        assert sorted(view.order) == list(range(len(task.train)))
        for before, after in zip(originals, seen.train + seen.test, strict=True):
            assert np.array_equal(view.undo(after.input), before.input)
            assert np.array_equal(view.undo(after.output), before.output)


def test_symmetries_do_what_their_names_say():
    cells = grid([1, 2, 3], [4, 5, 6])
    expected = {
        "identity": cells,
        "flip_left_right": np.fliplr(cells),
        "flip_up_down": np.flipud(cells),
        "transpose": cells.T,
        "antitranspose": np.rot90(cells, 2).T,
        **{f"rotate_{90 * turns}": np.rot90(cells, turns) for turns in (1, 2, 3)},
    }
    assert all(np.array_equal(symmetry.apply(cells), expected[symmetry]) for symmetry in Symmetry)


@pytest.mark.parametrize(("colors", "moved"), [("all", 10), ("keep_black", 9), ("none", 0)])
def test_which_colors_move(colors, moved):
    views = draw_views(small_tasks(1)[0], 30, ViewConfig(colors=colors), seeded(0))
    changed = {old for view in views for old, new in enumerate(view.colors) if old != new}
    assert changed == set(range(10 - moved, 10))


def test_single_rows_may_keep_to_flips():
    def heights(config):
        return {len(v.of(task).test[0].input) for v in draw_views(task, 8, config, seeded(0))}

    [task] = small_tasks(1)
    assert heights(ViewConfig(keep_rows=True)) == {1}
    assert len(heights(ViewConfig())) == 2


def test_views_follow_the_seed():
    first, again, other = (
        draw_views(small_tasks(1)[0], 4, ViewConfig(), seeded(seed)) for seed in (0, 0, 1)
    )
    assert first == again != other


def test_a_share_of_the_views_keeps_its_colors_under_every_symmetry():
    views = draw_views(Arc2D().task(0), 32, ViewConfig(recolor=0.5), np.random.default_rng(0))
    plain = [view.symmetry for view in views if view.colors == tuple(range(10))]
    assert plain == 2 * list(Symmetry)
