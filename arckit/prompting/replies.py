"""Read the answer out of whatever a model wrote, which may hold several grids or none."""

import re
from collections import Counter

import numpy as np

from arckit.prompting.objects import background_of, paint
from arckit.prompting.patterns import Sighting, find_object_lists, find_quoted_rows, find_tables
from arckit.prompting.prompts import Encoding, ObjectEncoding
from arckit.tasks.task import Grid, Task


def read_reply(
    text: str, task: Task, test: int, encoding: Encoding, abstraction: str
) -> Grid | None:
    """Return the grid in the reply that is most like an answer to this test input."""
    text = text.lower().rpartition("</think>")[2]
    text = re.sub(r"\b(light|sky|dark)[ _-](?=blue|red)", r"\1", text)  # a color is one word
    if isinstance(encoding, ObjectEncoding):
        sightings = _painted_grids(text, task, test, abstraction)
    else:
        sightings = _written_grids(text, task, test)
    if not sightings:
        return None
    best = max(range(len(sightings)), key=lambda place: _merit(sightings[place], place, task, test))
    return sightings[best].grid


def _painted_grids(text: str, task: Task, test: int, abstraction: str) -> list[Sighting]:
    background = _answer_background(task, test, abstraction)
    return [
        Sighting(paint(found.objects, found.shape, background), found.preface)
        for found in find_object_lists(text, task.likely_shape(test))
        if min(found.shape) > 0 and max(found.shape) <= task.max_side
    ]


def _answer_background(task: Task, test: int, abstraction: str) -> int:
    """Return the test input's if the demonstrations keep theirs, else their outputs' usual one."""
    before = [background_of(pair.input, abstraction) for pair in task.train]
    after = [background_of(pair.grids[-1], abstraction) for pair in task.train]
    if before == after:
        return background_of(task.test[test].input, abstraction)
    [(most_common, _)] = Counter(after).most_common(1)
    return most_common


def _written_grids(text: str, task: Task, test: int) -> list[Sighting]:
    found = [table for table in find_tables(text) if max(table.grid.shape) <= task.max_side]
    shape = task.likely_shape(test)
    if shape[0] > 1:
        if all(len(table.grid) == 1 for table in found):  # perhaps blank lines part the rows
            joined = find_tables(re.sub(r"\n\s*\n", "\n", text))
            found += [table for table in joined if table.grid.shape == shape]
    elif all(np.array_equal(table.grid, task.test[test].input) for table in found):
        found += [row for row in find_quoted_rows(text) if row.grid.size <= task.max_side]
    return found


def _merit(sighting: Sighting, place: int, task: Task, test: int) -> tuple[int, ...]:
    """Return the signs that a grid is the answer, from the strongest to the weakest."""
    grid, preface = sighting
    label = preface.strip(" \n`").rpartition("\n")[2]
    repeats_input = np.array_equal(grid, task.test[test].input)
    is_called_input = "input" in label and not re.search("output|become|answer|result", label)
    repeats_demonstration = any(np.array_equal(grid, pair.grids[-1]) for pair in task.train)
    is_called_final = bool(re.search("final|correct", label))
    # A reply that opens with a grid may ramble on; one that reasons first ends with it.
    opens_reply = place == 0 and not re.search("[a-z]+ [a-z]+ [a-z]+", preface)
    return (
        not repeats_input,
        not is_called_input,
        grid.shape == task.likely_shape(test),
        grid.size > 1,
        not repeats_demonstration,
        is_called_final,
        opens_reply,
        place,
    )
