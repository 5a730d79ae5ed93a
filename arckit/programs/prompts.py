"""What the model is told, and how its program is taken from a reply."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from arckit.tasks.task import Grid, Task

_REQUEST = """\
One rule turns each input grid below into its output grid. A cell is a color from 0 to 9. Work out \
the rule, and write it as a Python function `transform(grid)`, which takes a list of lists of \
integers and returns one. You may import NumPy and the standard library. The function must follow \
the rule in general, because it will also get the test inputs."""
_CLOSING = "End your reply with the whole program, in one Python code block."
_SESSION = """\
Runs Python in a session whose variables last between calls, and returns what it prints. `np` is \
NumPy, `train` is a list of the (input, output) arrays, and `test` is a list of the test inputs as \
arrays. `check(transform)` submits a function, and reports after the call how it did on each \
demonstration."""
_CODE = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {"name": "python", "description": _SESSION, "parameters": _CODE},
    }
]
NO_PROGRAM = f"I found no function `transform`. {_CLOSING}"
_BLOCK = re.compile(r"```[ \t]*\w*[ \t]*\n(.*?)(?:```|\Z)", re.DOTALL)
_SHOWN = 8  # wrong cells


def opening(task: Task, demonstrations: int) -> str:
    def shown(title: str, grid: Grid) -> str:
        rows = (" ".join(map(str, row)) for row in grid.tolist())
        return "\n".join([f"{title}, {_shape(grid)}:", *rows])

    parts = [_REQUEST]
    for number, pair in enumerate(task.train[:demonstrations], 1):
        parts += map(shown, (f"Input {number}", f"Output {number}"), pair.grids)
    parts += (shown(f"Test input {n}", pair.input) for n, pair in enumerate(task.test, 1))
    return "\n\n".join([*parts, _CLOSING])


def preamble(task: Task) -> str:
    train = [[grid.tolist() for grid in pair.grids] for pair in task.train]
    test = [pair.input.tolist() for pair in task.test]
    arrays = f"[tuple(map(np.array, pair)) for pair in {train}], list(map(np.array, {test}))"
    return f"import numpy as np\ntrain, test = {arrays}"


def find_program(text: str) -> str | None:
    """The last code block that defines `transform`, or the whole text if that is bare code."""
    text = text.rpartition("</think>")[2].replace("\r\n", "\n")
    blocks = map(textwrap.dedent, reversed(_BLOCK.findall(text) or [text]))
    return next((b for b in blocks if re.search(r"(?m)^(def transform\b|transform *=)", b)), None)


def feedback(task: Task, outputs: Sequence[Grid | str]) -> str:
    """`outputs` are for the demonstrations' inputs, and then for the test inputs."""
    lines = []
    for number, (pair, output) in enumerate(zip(task.train, outputs, strict=False), 1):
        lines.append(f"Demonstration {number}: {_verdict(output, pair.grids[-1])}")
    failed = enumerate(outputs[len(task.train) :], 1)
    lines += [f"Test input {n}: {output}" for n, output in failed if isinstance(output, str)]
    return "\n".join(lines)


def repair(what_happened: str) -> str:
    return f"{what_happened}\n\nFind the mistake in the rule or in the code. {_CLOSING}"


def _verdict(output: Grid | str, expected: Grid) -> str:
    if isinstance(output, str):
        return output
    if output.shape != expected.shape:
        return f"the result has {_shape(output)}, but should have {_shape(expected)}."
    wrong = np.argwhere(output != expected)
    cells = (f"[{r}][{c}] is {output[r, c]}, not {expected[r, c]}" for r, c in wrong[:_SHOWN])
    return f"{len(wrong)} wrong cells: {'; '.join(cells)}." if len(wrong) else "right."


def _shape(grid: Grid) -> str:
    return "{} rows of {}".format(*grid.shape)
