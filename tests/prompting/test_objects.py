import re
from itertools import combinations, product

import numpy as np
import pytest
from helpers import grid, read
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from arckit import InputError, Oriented, load_tasks
from arckit.prompting import ABSTRACTIONS, choose_abstraction, find_objects, paint

few_colors = arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 2))


def sorted_objects(cells, abstraction):
    """Return each object as a list of its cells with their colors, whatever their order was."""
    objects = find_objects(cells, abstraction).objects
    return sorted(sorted(zip(thing.cells, thing.colors, strict=True)) for thing in objects)


@pytest.mark.parametrize("abstraction", ABSTRACTIONS)
def test_objects_and_edges_equal_argas(abstraction, shared):
    cases = read(shared / "oracles/arga_objects.json")["tasks"]
    assert len(cases) == 50
    for case in cases.values():
        graph = find_objects(case["grid"], abstraction)
        argas = case["abstractions"][abstraction]
        objects = [(list(map(tuple, each["cells"])), each["colors"]) for each in argas["objects"]]
        assert sorted(graph.objects) == objects

        index = [objects.index(thing) for thing in graph.objects]
        axes = {frozenset([index[one], index[other]]): axis for one, other, axis in graph.edges}
        assert len(graph.edges) == len(argas["edges"])
        for one, other, axis, is_on_both_axes in argas["edges"]:
            assert axes[frozenset([one, other])] == axis or is_on_both_axes


@given(few_colors, st.sampled_from(list(ABSTRACTIONS)), st.integers(0, 1))
def test_edges_equal_brute_force_and_objects_paint_back(cells, abstraction, lowest_color):
    cells = cells + lowest_color
    graph = find_objects(cells, abstraction)
    assert np.array_equal(paint(graph.objects, graph.shape, graph.background), cells)

    owner = {cell: index for index, thing in enumerate(graph.objects) for cell in thing.cells}
    in_sight = set()
    for first, second in combinations(sorted(owner), 2):
        top, left = first
        bottom, right = second
        if owner[first] == owner[second] or (top != bottom and left != right):
            continue
        between = cells[top : bottom + 1, left : right + 1].ravel()[1:-1]
        if (between == graph.background).all():
            axis = "horizontal" if top == bottom else "vertical"
            in_sight.add((*sorted([owner[first], owner[second]]), axis))
    assert set(graph.edges) <= in_sight
    assert {edge[:2] for edge in graph.edges} == {edge[:2] for edge in in_sight}


@given(few_colors)
def test_rectangles_equal_brute_force(cells):
    def priority(box):
        (top, bottom), (left, right) = box
        area = (bottom - top) * (right - left)
        return -area, left, top, right

    row_spans = combinations(range(cells.shape[0] + 1), 2)
    column_spans = combinations(range(cells.shape[1] + 1), 2)
    left_over = cells.copy()
    expected = []
    for (top, bottom), (left, right) in sorted(product(row_spans, column_spans), key=priority):
        box = left_over[top:bottom, left:right]
        color = box[0, 0]
        if color and (box == color).all():
            members = product(range(top, bottom), range(left, right))
            expected.append([(cell, color) for cell in members])
            box[:] = 0
    assert sorted_objects(cells, "lrg") == sorted(expected)


def test_the_chosen_abstraction_mostly_gives_argas_objects(shared):
    def agrees(task, argas):
        ours = choose_abstraction(task)
        grids = task.visible_grids
        return all(sorted_objects(each, ours) == sorted_objects(each, argas) for each in grids)

    tasks = load_tasks(f"{shared}/data/arc-agi-1:arga-50")
    page = (shared / "reference/objects.md").read_text()
    rows = re.findall(r"\| `(\w+)`[^|]*\| ((?:[0-9a-f]{8} )+)\|", page)
    agreements = [agrees(tasks[name], argas) for argas, names in rows for name in names.split()]
    assert (len(tasks), len(agreements)) == (50, 49)
    assert agreements.count(True) >= 40


def test_bad_arguments():
    with pytest.raises(InputError, match="the nearest is nbccg"):
        find_objects(grid([1]), "nbccgg")
    with pytest.raises(InputError, match="ragged"):
        find_objects([[1], [1, 2]], "na")


@pytest.mark.parametrize("axis", "hv")
@pytest.mark.parametrize("rule", ["fill", "move", "pile"])
def test_the_oriented_tasks_follow_their_rules(rule, axis):
    def lines(cells):
        turned = np.rot90(cells, -1) if axis == "v" else cells
        return ["".join(map(str, row)) for row in turned]

    def apply_rule(line, new_color):
        if rule == "fill":
            return re.sub(r"(?<=[1-9])0(?=[1-9])", new_color, line)
        return line.replace("0", "").ljust(len(line), "0")

    for task in Oriented((f"{rule}_{axis}",)).tasks(10):
        new_color = str(max(np.setdiff1d(task.train[0].output, task.train[0].input), default=""))
        for pair in task.answered_pairs:
            assert [apply_rule(line, new_color) for line in lines(pair.input)] == lines(pair.output)
            assert lines(pair.output) != lines(pair.input)
