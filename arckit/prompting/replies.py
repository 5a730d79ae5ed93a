"""Reading the answer out of whatever a model wrote."""

import re
from collections import Counter

import numpy as np

from arckit.prompting.encodings import Encoding, Objects
from arckit.prompting.objects import background_of, paint
from arckit.prompting.scanning import Sighting, find_pictures, find_tables
from arckit.tasks.task import Grid, Task


def read_reply(
    text: str, task: Task, test: int, encoding: Encoding, abstraction: str
) -> Grid | None:
    """Of several grids, the one that is most like an answer."""
    text = re.sub(r"\b(light|sky|dark)[ _-](?=blue|red)", r"\1", text.lower())
    text, question = text.rpartition("</think>")[2], task.test[test].input
    shape = task.likely_shape(test)
    if isinstance(encoding, Objects):
        background = answer_background(task, test, abstraction)
        found = [
            Sighting(paint(picture.objects, picture.shape, background), picture.lead)
            for picture in find_pictures(text, shape)
            if 0 < min(picture.shape) <= max(picture.shape) <= task.max_side
        ]
    else:
        found = [seen for seen in find_tables(text) if max(seen.grid.shape) <= task.max_side]
        if all(len(seen.grid) == 1 for seen in found):  # perhaps blank lines part the rows
            joined = find_tables(re.sub(r"\n\s*\n", "\n", text))
            found += [seen for seen in joined if seen.grid.shape == shape and shape[0] > 1]

    def merit(index: int) -> tuple[int, ...]:
        grid, lead = found[index]
        label = lead.strip(" \n`").rpartition("\n")[2]
        return (
            not np.array_equal(grid, question),
            "input" not in label or bool(re.search("output|become|answer|result", label)),
            grid.shape == shape,
            grid.size > 1,
            not any(np.array_equal(grid, pair.grids[-1]) for pair in task.train),
            bool(re.search("final|correct", label)),
            # A reply that opens with a grid may ramble on; one that reasons first ends with it.
            index == 0 and not re.search("[a-z]+ [a-z]+ [a-z]+", lead),
            index,
        )

    return found[max(range(len(found)), key=merit)].grid if found else None


def answer_background(task: Task, test: int, abstraction: str) -> int:
    """The question's own if the demonstrations keep theirs, and else their outputs' commonest."""
    sides = [[background_of(grid, abstraction) for grid in pair.grids] for pair in task.train]
    if all(before == after for before, after in sides):
        return background_of(task.test[test].input, abstraction)
    return Counter(after for _, after in sides).most_common(1)[0][0]
