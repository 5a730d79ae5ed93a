"""Xu et al. write a grid in eight encodings, and ask few-shot or with a chain of thought."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from arckit.chat import Message, Messages
from arckit.config import EncodingName, PromptName
from arckit.prompting.objects import ABSTRACTIONS, Graph, find_objects
from arckit.tasks.task import Grid, Pair

WORDS = ("black", "blue", "red", "green", "yellow", "gray", "purple", "orange", "cyan", "brown")

_Fields = dict[str, object]  # of one object


@dataclass(frozen=True)
class DirectEncoding:
    """This writes every cell, as a digit or as a word."""

    words: bool
    delimiter: str

    def write(self, grid: Grid, abstraction: str) -> str:
        names = WORDS if self.words else "0123456789"
        rows = [self.delimiter.join(names[color] for color in row) for row in grid.tolist()]
        return "\n".join(rows)


@dataclass(frozen=True)
class ObjectEncoding:
    """This lists the objects, as JSON or as lines of descriptors."""

    json: bool
    edges: bool

    def write(self, grid: Grid, abstraction: str) -> str:
        graph = find_objects(grid, abstraction)
        neighbors = _neighbors(graph)
        write_object = self._as_json if self.json else self._as_descriptor
        lines = []
        for number, (cells, colors) in enumerate(graph.objects, 1):
            color = list(colors) if ABSTRACTIONS[abstraction].multicolor else colors[0]
            fields: _Fields = {"coordinates": cells, "color": color, "size": len(cells)}
            lines.append(write_object(number, fields, neighbors[number]))
        if self.json:
            lines = [f"[{', '.join(lines)}]"]
        return "\n".join([f"image size:{graph.shape}", "Objects:", *lines])

    def _as_json(self, number: int, fields: _Fields, neighbors: list[int]) -> str:
        if self.edges:
            fields = fields | {"id": number, "neighbors": neighbors}
        return json.dumps(fields)

    def _as_descriptor(self, number: int, fields: _Fields, neighbors: list[int]) -> str:
        parts = [f"{name}={value}" for name, value in fields.items()]
        if self.edges:
            names = ", ".join(f"Object {other}" for other in neighbors)
            parts.append(f"neighbors=[{names}]")
        return f"Object {number}: {', '.join(parts)}"


def _neighbors(graph: Graph) -> dict[int, list[int]]:
    """Return each object's neighbors in ascending order, with the objects numbered from 1."""
    neighbors: dict[int, list[int]] = {index + 1: [] for index in range(len(graph.objects))}
    for first, second, _ in graph.edges:
        neighbors[first + 1].append(second + 1)
        neighbors[second + 1].append(first + 1)
    return neighbors


Encoding = DirectEncoding | ObjectEncoding
ENCODINGS: dict[EncodingName, Encoding] = {
    "digits": DirectEncoding(words=False, delimiter=""),
    "digits_pipe": DirectEncoding(words=False, delimiter="|"),
    "words_comma": DirectEncoding(words=True, delimiter=","),
    "words_pipe": DirectEncoding(words=True, delimiter="|"),
    "descriptors": ObjectEncoding(json=False, edges=False),
    "descriptors_edges": ObjectEncoding(json=False, edges=True),
    "json": ObjectEncoding(json=True, edges=False),
    "json_edges": ObjectEncoding(json=True, edges=True),
}


def _pair(before: str, after: str) -> Pair:
    """Make a pair from two grids whose rows are words of digits."""

    def rows(text: str) -> list[list[int]]:
        return [list(map(int, word)) for word in text.split()]

    return Pair(rows(before), rows(after))


_WORKED_TASKS = [  # their pairs, and the steps of their rule
    (
        [_pair("00002 60002 00002", "00002 66662 00002")],
        ["The red bar (color 2) stays.", "The purple cell (color 6) grows until it meets the bar."],
    ),
    (
        [_pair("110 000 000", "000 220 000"), _pair("000 011 001 000", "000 000 022 002")],
        ["The blue shape (color 1) moves down by one cell.", "It turns red (color 2)."],
    ),
]
_OBJECT_LEGEND = (
    "An image is given by its size (rows, columns) and its objects. An object has coordinates, "
    "the (row, column) of each of its cells, counted from 0; a color from 0 to 9, or one for each "
    "cell; and a size, its number of cells."
)
_EDGE_LEGEND = "Its neighbors are the objects that it can see along a row or a column."


def build_messages(
    train: Sequence[Pair], question: Grid, prompt: PromptName, encoding: Encoding, abstraction: str
) -> Messages:
    *demonstrations, test_input = _show([*train, Pair(question)], encoding, abstraction)
    cue = f"Output {_noun(encoding)} {len(train) + 1}:"
    if prompt == "few_shot":
        return _few_shot(demonstrations, [test_input, cue], encoding)
    return _chain_of_thought(demonstrations, [test_input, cue], encoding)


def _few_shot(demonstrations: list[str], test: list[str], encoding: Encoding) -> Messages:
    noun = _noun(encoding)
    request = (
        f"I will show you a puzzle. In each demonstration, one rule turns an input {noun} into "
        f"an output {noun}. Give the output for the test input in the same notation, and then "
        "the rule in short steps."
    )
    return [
        _message("system", ["You solve visual puzzles as a person would, and answer briefly."]),
        _message("user", [request, *_legend(encoding)]),
        _message("assistant", ["Understood. Show me the puzzle."]),
        _message("user", ["Demonstrations:", *demonstrations, "Test:", *test]),
    ]


def _chain_of_thought(demonstrations: list[str], test: list[str], encoding: Encoding) -> Messages:
    noun = _noun(encoding)
    request = (
        f"In each task, one rule turns every input {noun} into its output {noun}. The first two "
        "tasks are worked. For the third, write the missing output in the same notation, and then "
        "the rule in short steps."
    )
    paragraphs = [request, *_legend(encoding)]
    for number, (pairs, steps) in enumerate(_WORKED_TASKS, 1):
        numbered_steps = [f"{place}. {step}" for place, step in enumerate(steps, 1)]
        rule = "\n".join(["The rule:", *numbered_steps])
        paragraphs += [f"Task {number}", *_show(pairs, encoding, "nbccg"), rule]
    return [_message("user", [*paragraphs, "Task 3", *demonstrations, *test])]


def _show(pairs: Sequence[Pair], encoding: Encoding, abstraction: str) -> list[str]:
    """Return a paragraph for each grid of the pairs."""
    paragraphs = []
    for number, pair in enumerate(pairs, 1):
        for side, grid in zip(("Input", "Output"), pair.grids, strict=False):
            title = f"{side} {_noun(encoding)} {number}:"
            paragraphs.append(f"{title}\n{encoding.write(grid, abstraction)}")
    return paragraphs


def _noun(encoding: Encoding) -> str:
    return "image" if isinstance(encoding, ObjectEncoding) else "grid"


def _legend(encoding: Encoding) -> list[str]:
    """Return the paragraphs that explain the encoding."""
    if isinstance(encoding, DirectEncoding):
        return []
    return [f"{_OBJECT_LEGEND} {_EDGE_LEGEND}" if encoding.edges else _OBJECT_LEGEND]


def _message(role: str, paragraphs: Sequence[str]) -> Message:
    return {"role": role, "content": "\n\n".join(paragraphs)}
