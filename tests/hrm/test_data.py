"""The canvas, the variants and the stream make examples out of tasks."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
from helpers import grid, grids, small_tasks, tasks
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from arckit import Arc2D, Pair, Task, View
from arckit.hrm.canvas import FIRST_COLOR, Canvas
from arckit.hrm.stream import EnrolledTask, Stream
from arckit.hrm.variants import IdMap
from arckit.presets import configure

SMALL = configure("hrm-small")
margins = st.integers(0, 2)


def enrol(task, config=SMALL, ids=None, seed=0):
    """Add the task to the id map, and return its variants."""
    ids = IdMap() if ids is None else ids
    canvas = Canvas().grown([task], config)
    ids.enrol(task, canvas, config, seed)
    return ids.fitting(task, canvas)


def decode_at(canvas, tokens, top, left):
    corner = tokens.reshape(canvas.rows, canvas.columns)[top:, left:]
    return Canvas(*corner.shape).decode(corner.ravel())


def test_the_layout():
    tokens = Canvas(3, 4).encode(grid([0, 9]), top=1, left=1)
    assert tokens.reshape(3, 4).tolist() == [
        [0, 0, 0, 0],
        [0, 2, 11, 1],
        [0, 1, 1, 0],
    ]


@given(grids, margins, margins, margins, margins)
def test_the_canvas_round_trips(cells, top, left, below, beside):
    canvas = Canvas(top + cells.shape[0] + below, left + cells.shape[1] + beside)
    assert np.array_equal(canvas.decode(canvas.encode(cells)), cells)
    assert np.array_equal(decode_at(canvas, canvas.encode(cells, top, left), top, left), cells)


@given(arrays(np.int64, (4, 4), elements=st.integers(1, 9)))
def test_decoding_against_brute_force(tokens):
    shapes = [
        (rows, columns)
        for rows, columns in product(range(1, 5), repeat=2)
        if (tokens[:rows, :columns] >= FIRST_COLOR).all()
    ]
    best = max(shapes, key=lambda shape: (shape[0] * shape[1], -shape[0]), default=None)
    decoded = Canvas(4, 4).decode(tokens.ravel())
    assert (None if decoded is None else decoded.shape) == best


def test_the_canvas_is_sized_to_the_views_and_to_a_scaled_answer():
    row = grid([1, 2, 3])
    rows = Task("rows", (Pair(row, np.tile(row, 2)),), (Pair(np.tile(row, 3)),))
    assert Canvas().grown([rows], SMALL) == Canvas(1, 18)
    block = np.ones((2, 3), np.int8)
    blocks = Task("blocks", (Pair(block, block),), (Pair(block),))
    assert Canvas().grown([blocks], SMALL) == Canvas(3, 3)

    narrow = configure("hrm-small", {"hrm.rows": 2, "hrm.columns": 3})
    variants = enrol(blocks, narrow)
    assert len(variants) > 1
    assert not any(variant.view.symmetry.transposes for variant in variants)
    canvas = Canvas().grown([blocks], narrow)
    assert canvas.misfit(blocks, narrow) is None
    assert "need 1 x 9 cells and the canvas has 2 x 3" in canvas.misfit(rows, narrow)


@given(tasks)
def test_variants_start_with_the_original_and_all_differ(task):
    views = [variant.view for variant in enrol(task)]
    looks = {str([view.apply(cells).tolist() for cells in task.visible_grids]) for view in views}
    assert views[0] == View()
    assert len(looks) == len(views) <= SMALL.hrm.variants
    assert all(view.colors[0] == 0 for view in views)


def test_a_row_of_one_color_has_18_variants_and_the_paper_takes_300():
    pairs = [Pair(grid([1, 0]), grid([0, 1]))]
    assert len(enrol(Task("row", pairs, pairs), configure("hrm-small", {"hrm.variants": 99}))) == 18
    colorful = np.arange(6, dtype=np.int8).reshape(2, 3)
    task = Task("colorful", (Pair(colorful, colorful),), (Pair(colorful),))
    assert len(enrol(task, configure("hrm"))) == 300


def test_a_task_keeps_its_ids_whatever_its_name_and_the_seed():
    first, second = Arc2D().tasks(2)
    ids = IdMap()
    variants = enrol(first, ids=ids)
    ids = IdMap.from_array(ids.to_array())
    namesake = replace(second, id=first.id)
    assert enrol(namesake, ids=ids)[0].id == len(variants)
    renamed = Task("new", first.train[::-1], first.test)
    assert enrol(renamed, ids=ids, seed=1) == variants


def test_an_epoch_takes_every_pair_once_under_one_variant_a_task():
    ids = IdMap()
    canvas = Canvas(3, 20)
    enrolled = []
    for left_out, task in enumerate(small_tasks(3)):
        ids.enrol(task, canvas, SMALL, 0)
        enrolled.append(EnrolledTask(task.answered_pairs[left_out:], ids.of(task)))
    views = {variant.id: variant.view for task in enrolled for variant in task.variants}
    all_pairs = Counter(pair.fingerprint for task in enrolled for pair in task.pairs)
    length = all_pairs.total()
    stream = Stream(enrolled, canvas, 0)

    top_right_corners = set()
    for epoch in range(200):
        seen = Counter()
        ids_at_origin = set()
        for place in range(length):
            example = stream[length * epoch + place]
            top, left = divmod(int(np.flatnonzero(example.input)[0]), canvas.columns)
            undo = views[example.id].undo
            question = undo(decode_at(canvas, example.input, top, left))
            answer = undo(decode_at(canvas, example.label, top, left))
            seen[Pair(question, answer).fingerprint] += 1
            top_right_corners.add((top, left + question.shape[1]))
            if top == left == 0:
                ids_at_origin.add(example.id)
        assert seen == all_pairs
        assert len(ids_at_origin) == 3
    assert (2, 20) in top_right_corners
