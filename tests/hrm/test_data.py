from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
from helpers import grid, grids, small_tasks, tasks
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from arckit import Arc2D, Pair, Task
from arckit.augmentations import View
from arckit.hrm.canvas import Canvas
from arckit.hrm.stream import EnrolledTask as Lesson
from arckit.hrm.stream import Stream
from arckit.hrm.variants import IdMap
from arckit.presets import configure

SMALL = configure("hrm-small")
margins = st.integers(0, 2)


def enrolled(task, config=SMALL, ids=None, seed=0):
    ids, canvas = ids or IdMap(), Canvas().grown([task], config)
    ids.enrol(task, canvas, config, seed)
    return ids, ids.fitting(task, canvas), canvas


def test_the_layout():
    assert Canvas(3, 4).encode(grid([0, 9]), 1, 1).reshape(3, 4).tolist() == [
        [0, 0, 0, 0],
        [0, 2, 11, 1],
        [0, 1, 1, 0],
    ]


@given(grids, margins, margins, margins, margins)
def test_the_canvas_round_trips(cells, top, left, below, beside):
    canvas = Canvas(top + len(cells) + below, left + cells.shape[1] + beside)
    assert np.array_equal(canvas.decode(canvas.encode(cells)), cells)
    moved = canvas.encode(cells, top, left).reshape(canvas.rows, -1)[top:, left:]
    assert np.array_equal(Canvas(*moved.shape).decode(moved.ravel()), cells)


@given(arrays(np.int64, (4, 4), elements=st.integers(1, 9)))
def test_decoding_against_brute_force(tokens):
    shapes = [(h, w) for h, w in product(range(1, 5), repeat=2) if (tokens[:h, :w] > 1).all()]
    best = max(shapes, key=lambda shape: (shape[0] * shape[1], -shape[0]), default=None)
    assert getattr(Canvas(4, 4).decode(tokens.ravel()), "shape", None) == best


def test_the_canvas_is_sized_to_the_views_and_to_a_scaled_answer():
    row, block = grid([1, 2, 3]), np.ones((2, 3), np.int8)
    rows = Task("rows", (Pair(row, np.tile(row, 2)),), (Pair(np.tile(row, 3)),))
    assert Canvas().grown([rows], SMALL) == Canvas(1, 18)
    blocks = Task("blocks", (Pair(block, block),), (Pair(block),))
    assert Canvas().grown([blocks], SMALL) == Canvas(3, 3)
    narrow = configure("hrm-small", {"hrm.rows": 2, "hrm.columns": 3})
    _, variants, canvas = enrolled(blocks, narrow)
    assert len(variants) > 1 and not any(v.view.symmetry.transposes for v in variants)
    assert canvas.misfit(blocks, narrow) is None
    assert "need 1 x 9 cells and the canvas has 2 x 3" in canvas.misfit(rows, narrow)


@given(tasks)
def test_variants_start_with_the_original_and_all_differ(task):
    _, variants, _ = enrolled(task)
    looks = {str([v.view.apply(g).tolist() for g in task.visible_grids]) for v in variants}
    assert variants[0].view == View() and len(looks) == len(variants) <= SMALL.hrm.variants
    assert all(variant.view.colors[0] == 0 for variant in variants)


def test_a_row_of_one_color_has_18_variants_and_the_paper_takes_300():
    many = configure("hrm-small", {"hrm.variants": 99})
    row = (Pair(grid([1, 0]), grid([0, 1])),)
    assert len(enrolled(Task("row", row, row), many)[1]) == 18
    colorful = np.arange(6, dtype=np.int8).reshape(2, 3)
    task = Task("colorful", (Pair(colorful, colorful),), (Pair(colorful),))
    assert len(enrolled(task, configure("hrm"))[1]) == 300


def test_a_task_keeps_its_ids_whatever_its_name_and_the_seed():
    first, second = Arc2D().tasks(2)
    ids, variants, _ = enrolled(first)
    ids, others, _ = enrolled(replace(second, id=first.id), ids=IdMap.from_array(ids.to_array()))
    assert others[0].id == len(variants)
    renamed = Task("new", first.train[::-1], first.test)
    assert enrolled(renamed, ids=ids, seed=1)[1] == variants


def test_an_epoch_takes_every_pair_once_under_one_variant_a_task():
    ids, canvas, chosen = IdMap(), Canvas(3, 20), small_tasks(3)
    for task in chosen:
        ids.enrol(task, canvas, SMALL, 0)
    lessons = [Lesson(task.answered_pairs[n:], ids.of(task)) for n, task in enumerate(chosen)]
    stream, views = Stream(lessons, canvas, 0), dict(v for _, variants in lessons for v in variants)
    wanted, corners = Counter(p.fingerprint for pairs, _ in lessons for p in pairs), set()
    for epoch in range(200):
        seen, at_origin = Counter(), set()
        for row, *sides in (stream[9 * epoch + place] for place in range(9)):
            top, left = divmod(int(np.flatnonzero(sides[0])[0]), 20)
            cut = (tokens.reshape(3, 20)[top:, left:] for tokens in sides)
            pair = Pair(*(views[row].undo(Canvas(*c.shape).decode(c.ravel())) for c in cut))
            seen[pair.fingerprint] += 1
            at_origin |= {row} if (top, left) == (0, 0) else set()
            corners.add((top, left + pair.input.shape[1]))
        assert seen == wanted and len(at_origin) == 3
    assert (2, 20) in corners
