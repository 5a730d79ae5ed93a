"""The two prompts: few-shot, and chain of thought with two worked tasks."""

from collections.abc import Sequence

import numpy as np

from arckit.config import PromptName
from arckit.prompting.encodings import Encoding, Objects
from arckit.tasks.task import Grid, Pair

Messages = list[dict[str, str]]


def _pair(before: str, after: str) -> Pair:
    grids = ([list(map(int, row)) for row in text.split()] for text in (before, after))
    return Pair(*(np.array(grid, np.int8) for grid in grids))


_WORKED = [
    (
        [_pair("00002 60002 00002", "00002 66662 00002")],
        ["The red bar (color 2) stays.", "The purple cell (color 6) grows until it meets the bar."],
    ),
    (
        [_pair("110 000 000", "000 220 000"), _pair("000 011 001 000", "000 000 022 002")],
        ["The blue shape (color 1) moves down by one cell.", "It turns red (color 2)."],
    ),
]
_FIELDS = (
    "An image is given by its size (rows, columns) and its objects. An object has coordinates, "
    "the (row, column) of each of its cells, counted from 0; a color from 0 to 9, or one for each "
    "cell; and a size, its number of cells."
)
_EDGES = " Its neighbors are the objects that it can see along a row or a column."


def build_messages(
    train: Sequence[Pair], question: Grid, prompt: PromptName, encoding: Encoding, abstraction: str
) -> Messages:
    noun, legend = "grid", []
    if isinstance(encoding, Objects):
        noun, legend = "image", [_FIELDS + _EDGES * encoding.edges]

    def shown(pairs: Sequence[Pair], abstraction: str) -> list[str]:
        return [
            f"{side} {noun} {number}:\n{encoding.write(grid, abstraction)}"
            for number, pair in enumerate(pairs, 1)
            for side, grid in zip(("Input", "Output"), pair.grids, strict=False)
        ]

    *demonstrations, test = shown([*train, Pair(question)], abstraction)
    cue = f"Output {noun} {len(train) + 1}:"
    if prompt == "few_shot":
        request = (
            f"I will show you a puzzle. In each demonstration, one rule turns an input {noun} into "
            f"an output {noun}. Give the output for the test input in the same notation, and then "
            "the rule in short steps."
        )
        puzzle = ["Demonstrations:", *demonstrations, "Test:", test, cue]
        return [
            _message("system", ["You solve visual puzzles as a person would, and answer briefly."]),
            _message("user", [request, *legend]),
            _message("assistant", ["Understood. Show me the puzzle."]),
            _message("user", puzzle),
        ]
    parts = [
        f"In each task, one rule turns every input {noun} into its output {noun}. The first two "
        "tasks are worked. For the third, write the missing output in the same notation, and then "
        "the rule in short steps.",
        *legend,
    ]
    for number, (pairs, steps) in enumerate(_WORKED, 1):
        rule = "\n".join(["The rule:", *(f"{n}. {step}" for n, step in enumerate(steps, 1))])
        parts += [f"Task {number}", *shown(pairs, "nbccg"), rule]
    return [_message("user", [*parts, "Task 3", *demonstrations, test, cue])]


def _message(role: str, paragraphs: Sequence[str]) -> dict[str, str]:
    return {"role": role, "content": "\n\n".join(paragraphs)}
