"""Write what the model is told, and take its program from a reply."""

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
_PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOL = "python"
TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {"name": TOOL, "description": _SESSION, "parameters": _PARAMETERS},
    }
]
NO_PROGRAM = f"I found no function `transform`. {_CLOSING}"
NO_OUTPUT = "(no output)"
BAD_ARGUMENTS = 'The arguments must be JSON of the form {"code": "..."}.'

_CODE_BLOCK = re.compile(r"```[ \t]*\w*[ \t]*\n(.*?)(?:```|\Z)", re.DOTALL)
_DEFINES_TRANSFORM = re.compile(r"^(def transform\b|transform *=)", re.MULTILINE)
_WRONG_CELLS_SHOWN = 8


def opening(task: Task, demonstrations: int) -> str:
    """Return the first message, which shows this many of the task's demonstrations."""
    paragraphs = [_REQUEST]
    for number, pair in enumerate(task.train[:demonstrations], 1):
        for side, grid in zip(("Input", "Output"), pair.grids, strict=False):
            paragraphs.append(_show(f"{side} {number}", grid))
    for number, pair in enumerate(task.test, 1):
        paragraphs.append(_show(f"Test input {number}", pair.input))
    return "\n\n".join([*paragraphs, _CLOSING])


def preamble(task: Task) -> str:
    """Return the code that gives a session the variables which the tool's description promises."""
    train = [[grid.tolist() for grid in pair.grids] for pair in task.train]
    test = [pair.input.tolist() for pair in task.test]
    lines = [
        "import numpy as np",
        f"train = [tuple(map(np.array, pair)) for pair in {train}]",
        f"test = list(map(np.array, {test}))",
    ]
    return "\n".join(lines)


def find_program(text: str, may_be_bare: bool = True) -> str | None:
    """Return the last code block that defines `transform`, or the whole text if it is bare code."""
    answer = _after_reasoning(text)
    blocks = _CODE_BLOCK.findall(answer)
    if may_be_bare and not blocks:
        blocks = [answer]
    programs = [textwrap.dedent(block) for block in blocks if _is_program(block)]
    return programs[-1] if programs else None


def without_programs(text: str) -> str:
    """Return the text apart from the reasoning and the code blocks that define `transform`."""

    def unless_program(block: re.Match[str]) -> str:
        return "" if _is_program(block[1]) else block[0]

    return _CODE_BLOCK.sub(unless_program, _after_reasoning(text))


def _after_reasoning(text: str) -> str:
    return text.rpartition("</think>")[2].replace("\r\n", "\n")


def _is_program(block: str) -> bool:
    return bool(_DEFINES_TRANSFORM.search(textwrap.dedent(block)))


def feedback(task: Task, outputs: Sequence[Grid | str]) -> str:
    """Say how a program did. `outputs` are for the demonstrations, and then for the test inputs."""
    lines = []
    for number, (pair, output) in enumerate(zip(task.train, outputs, strict=False), 1):
        lines.append(f"Demonstration {number}: {_verdict(output, pair.grids[-1])}")
    for number, output in enumerate(outputs[len(task.train) :], 1):
        if isinstance(output, str):
            lines.append(f"Test input {number}: {output}")
    return "\n".join(lines)


def on_both(lists: str, arrays: str) -> str:
    return f"{lists}\n\nWith NumPy arrays in place of the lists:\n{arrays}"


def in_lines(*texts: str) -> str:
    return "\n".join(text.rstrip() for text in texts if text.strip())


def repair(what_happened: str) -> str:
    return f"{what_happened}\n\nFind the mistake in the rule or in the code. {_CLOSING}"


def _verdict(output: Grid | str, expected: Grid) -> str:
    if isinstance(output, str):
        return output
    if output.shape != expected.shape:
        return f"the result has {_shape(output)}, but should have {_shape(expected)}."
    wrong = np.argwhere(output != expected)
    if len(wrong) == 0:
        return "right."
    mistakes = [
        f"[{row}][{column}] is {output[row, column]}, not {expected[row, column]}"
        for row, column in wrong[:_WRONG_CELLS_SHOWN]
    ]
    return f"{len(wrong)} wrong cells: {'; '.join(mistakes)}."


def _show(title: str, grid: Grid) -> str:
    rows = [" ".join(map(str, row)) for row in grid.tolist()]
    return "\n".join([f"{title}, {_shape(grid)}:", *rows])


def _shape(grid: Grid) -> str:
    rows, columns = grid.shape
    return f"{rows} rows of {columns}"
