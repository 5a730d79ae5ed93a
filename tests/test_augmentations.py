from pathlib import Path

import numpy as np
import pytest
from helpers import grid, small_tasks, tasks
from hypothesis import given
from hypothesis import strategies as st

from arckit import Arc2D, InputError, augment
from arckit.augmentations import Symmetry, View, ViewConfig, draw_views, with_extra
from arckit.support.plugins import as_plugin
from arckit.support.seeds import seeded
from arckit.tasks.task import Task

[ROW_TASK] = small_tasks(1)
BORDER = """
import numpy as np
from pathlib import Path

COLOR = int(Path("color.txt").read_text())

class Border:
    def apply(self, grid):
        return np.pad(grid, 1, constant_values=COLOR)

    def undo(self, grid):
        return grid[1:-1, 1:-1]
"""


@given(tasks, st.integers(0, 99))
def test_every_view_can_be_undone(task, seed):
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
        "rotate_90": np.rot90(cells, 1),
        "rotate_180": np.rot90(cells, 2),
        "rotate_270": np.rot90(cells, 3),
    }
    for symmetry in Symmetry:
        assert np.array_equal(symmetry.apply(cells), expected[symmetry])
        assert np.array_equal(symmetry.undo(expected[symmetry]), cells)


@pytest.mark.parametrize(("colors", "moved"), [("all", 10), ("keep_black", 9), ("none", 0)])
def test_which_colors_move(colors, moved):
    views = draw_views(ROW_TASK, 30, ViewConfig(colors=colors), seeded(0))
    changed = {old for view in views for old, new in enumerate(view.colors) if old != new}
    assert changed == set(range(10 - moved, 10))


def test_single_rows_may_keep_to_flips():
    def heights(config):
        views = draw_views(ROW_TASK, 8, config, seeded(0))
        return {len(view.of(ROW_TASK).test[0].input) for view in views}

    assert heights(ViewConfig(keep_rows=True)) == {1}
    assert len(heights(ViewConfig())) == 2


def test_views_follow_the_seed():
    def views(seed):
        return draw_views(ROW_TASK, 4, ViewConfig(), seeded(seed))

    assert views(0) == views(0)
    assert views(0) != views(1)


def test_a_share_of_the_views_keeps_its_colors_under_every_symmetry():
    views = draw_views(Arc2D().task(0), 32, ViewConfig(recolor=0.5), np.random.default_rng(0))
    plain = [view.symmetry for view in views if view.colors == tuple(range(10))]
    assert plain == 2 * list(Symmetry)


def border_view(color):
    Path("border.py").write_text(BORDER)
    Path("color.txt").write_text(str(color))
    _, view = augment(ROW_TASK, 1, extra=["border.py:Border"])
    return view


def test_an_own_augmentation_is_loaded_anew_though_its_text_is_the_same():
    first = border_view(color=3)
    second = border_view(color=4)
    assert first.extra == second.extra
    assert first.apply([[1]])[0, 0] == 3
    assert second.apply([[1]])[0, 0] == 4


def test_a_reply_that_the_view_could_not_show_is_no_answer():
    view = border_view(color=3)
    assert view.answer(view.apply([[1]]), ROW_TASK).tolist() == [[1]]
    assert view.answer(np.ones((3, 3), int), ROW_TASK) is None
    assert view.answer(None, ROW_TASK) is None
    assert View().answer([[1] * 31], ROW_TASK) is None


def test_an_own_augmentation_is_checked_even_without_a_grid():
    class OneWay:
        def apply(self, grid):
            return grid

    with pytest.raises(InputError, match=r"has no undo\(grid\)"):
        with_extra(View(), as_plugin(OneWay), Task("empty", (), ()))
