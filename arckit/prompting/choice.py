"""Choosing a task's abstraction: the one in which its demonstrations change least."""

from collections.abc import Hashable

import numpy as np

from arckit.prompting.objects import ABSTRACTIONS, Object, find_objects, paint
from arckit.tasks.task import Pair, Task
from arckit.tasks.views import Symmetry

_USUAL = "nbccg"  # regions of one color on black
_MARGIN = 2  # another abstraction must be this many times cheaper


def choose_abstraction(task: Task) -> str:
    costs = {name: sum(_cost(pair, name) for pair in task.train) for name in ABSTRACTIONS}
    costs[_USUAL] /= _MARGIN
    return min(costs, key=lambda name: (costs[name], name != _USUAL))


def _cost(pair: Pair, abstraction: str) -> float:
    """Each object counts 1. An output object counts 1 more if it is an input object that has
    moved, turned or taken one new color, and all its cells more if it is new."""
    before, after = (find_objects(grid, abstraction).objects for grid in pair.grids)
    known = {_form(thing) for thing in before}
    changed = [thing for thing in after if thing not in before]
    return len(before) + len(after) + sum(1 if _form(t) in known else len(t.cells) for t in changed)


def _form(thing: Object) -> Hashable:
    """The same wherever and however it lies. For an object of one color, in any color."""
    cells = np.array(thing.cells) - np.min(thing.cells, axis=0)
    colors = [0] * len(cells) if len(set(thing.colors)) == 1 else thing.colors
    picture = paint([Object(cells.tolist(), colors)], cells.max(axis=0) + 1, background=-1)
    return min((turned.shape, turned.tobytes()) for turned in (s.apply(picture) for s in Symmetry))
