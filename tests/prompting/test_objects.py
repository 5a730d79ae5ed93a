import re
from itertools import product

import numpy as np
import pytest
from helpers import grid, read
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from arckit import InputError, Oriented, load_tasks
from arckit.prompting import ABSTRACTIONS, choose_abstraction, find_objects, paint

few_colors = arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 2))


def cell_sets(graph):
    return sorted(sorted(zip(*thing, strict=True)) for thing in graph.objects)


@pytest.mark.parametrize("abstraction", ABSTRACTIONS)
def test_objects_and_edges_equal_argas(abstraction, shared):
    cases = read(shared / "oracles/arga_objects.json")["tasks"]
    assert len(cases) == 50
    for case in cases.values():
        graph, theirs = find_objects(case["grid"], abstraction), case["abstractions"][abstraction]
        listed = [
            ([tuple(c) for c in thing["cells"]], thing["colors"]) for thing in theirs["objects"]
        ]
        assert sorted(graph.objects) == listed
        index = [listed.index(thing) for thing in graph.objects]
        edges = {tuple(sorted((index[i], index[j]))): label for i, j, label in graph.edges}
        assert len(graph.edges) == len(theirs["edges"])
        assert all(edges[i, j] == label or both for i, j, label, both in theirs["edges"])


@given(few_colors, st.sampled_from(list(ABSTRACTIONS)), st.integers(0, 1))
def test_edges_equal_brute_force_and_objects_paint_back(cells, abstraction, lift):
    graph = find_objects(cells := cells + lift, abstraction)
    assert np.array_equal(paint(graph.objects, graph.shape, graph.background), cells)
    owner = {cell: index for index, thing in enumerate(graph.objects) for cell in thing.cells}
    seen = set()
    for ((r, c), i), ((s, d), j) in product(owner.items(), repeat=2):
        between = cells[min(r, s) : max(r, s) + 1, min(c, d) : max(c, d) + 1].ravel()[1:-1]
        if i < j and (r == s or c == d) and (between == graph.background).all():
            seen.add((i, j, "horizontal" if r == s else "vertical"))
    assert set(graph.edges) <= seen and {e[:2] for e in graph.edges} == {e[:2] for e in seen}


@given(few_colors)
def test_rectangles_equal_brute_force(cells):
    left_over, expected = cells.copy(), []
    spans = [[(a, b) for a in range(n) for b in range(a + 1, n + 1)] for n in cells.shape]
    boxes = sorted(
        product(*spans), key=lambda b: (-np.ptp(b[0]) * np.ptp(b[1]), b[1][0], b[0][0], b[1][1])
    )
    for (top, bottom), (left, right) in boxes:
        box = left_over[top:bottom, left:right]
        if box.all() and box.min() == box.max():
            expected.append(
                [(cell, box[0, 0]) for cell in product(range(top, bottom), range(left, right))]
            )
            box[:] = 0
    assert cell_sets(find_objects(cells, "lrg")) == sorted(expected)


def test_the_chosen_abstraction_mostly_gives_argas_objects(shared):
    tasks, page = load_tasks(f"{shared}/data/arc-agi-1:arga-50"), shared / "reference/objects.md"
    rows = re.findall(r"\| `(\w+)`[^|]*\| ((?:[0-9a-f]{8} )+)\|", page.read_text())
    same = [
        all(cell_sets(find_objects(g, ours)) == cell_sets(find_objects(g, theirs)) for g in grids)
        for theirs, ids in rows
        for ours, grids in (
            (choose_abstraction(tasks[i]), tasks[i].visible_grids) for i in ids.split()
        )
    ]
    assert (len(tasks), len(same)) == (50, 49) and sum(same) >= 40


def test_bad_arguments():
    with pytest.raises(InputError, match="the nearest is nbccg"):
        find_objects(grid([1]), "nbccgg")
    with pytest.raises(InputError, match="ragged"):
        find_objects([[1], [1, 2]], "na")


@pytest.mark.parametrize("axis", "hv")
def test_the_oriented_tasks_follow_their_rules(axis):
    rules = {
        "fill": lambda row, ink: re.sub(r"(?<=[1-9])0(?=[1-9])", ink, row),
        "move": lambda row, _: row.replace("0", "").ljust(len(row), "0"),
        "pile": lambda row, _: row.replace("0", "").ljust(len(row), "0"),
    }
    for name, rule in rules.items():
        for task in Oriented((f"{name}_{axis}",)).tasks(10):
            ink = str(max(np.setdiff1d(task.train[0].output, task.train[0].input), default=""))
            for pair in task.answered_pairs:
                turned = (np.rot90(cells, -(axis == "v")) for cells in pair.grids)
                before, after = (["".join(map(str, row)) for row in cells] for cells in turned)
                assert [rule(row, ink) for row in before] == after != before
