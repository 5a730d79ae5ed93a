"""The prompts of Xu et al.: eight encodings of a grid, asked few-shot or with chain of thought."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from arckit.chat import Messages
from arckit.config import EncodingName, PromptName
from arckit.prompting.objects import ABSTRACTIONS, Graph, find_objects
from arckit.tasks.task import Grid, Pair

WORDS = ("black", "blue", "red", "green", "yellow", "gray", "purple", "orange", "cyan", "brown")


@dataclass(frozen=True)
class Direct:
    words: bool
    delimiter: str

    def write(self, grid: Grid, abstraction: str) -> str:
        name = WORDS.__getitem__ if self.words else str
        return "\n".join(self.delimiter.join(map(name, row)) for row in grid.tolist())


@dataclass(frozen=True)
class Objects:
    json: bool
    edges: bool

    def write(self, grid: Grid, abstraction: str) -> str:
        graph, lines = find_objects(grid, abstraction), []
        neighbors = _neighbors(graph)
        for number, (cells, colors) in enumerate(graph.objects, 1):
            color = list(colors) if ABSTRACTIONS[abstraction].multicolor else colors[0]
            fields: dict[str, object] = {"coordinates": cells, "color": color, "size": len(cells)}
            if self.json:
                links = {"id": number, "neighbors": neighbors[number]} if self.edges else {}
                lines.append(json.dumps(fields | links))
            else:
                names = ", ".join(f"Object {other}" for other in neighbors[number])
                fields |= {"neighbors": f"[{names}]"} if self.edges else {}
                lines.append(f"Object {number}: {', '.join(f'{k}={v}' for k, v in fields.items())}")
        body = [f"[{', '.join(lines)}]"] if self.json else lines
        return "\n".join([f"image size:{graph.shape}", "Objects:", *body])


Encoding = Direct | Objects
ENCODINGS: dict[EncodingName, Encoding] = {
    "digits": Direct(words=False, delimiter=""),
    "digits_pipe": Direct(words=False, delimiter="|"),
    "words_comma": Direct(words=True, delimiter=","),
    "words_pipe": Direct(words=True, delimiter="|"),
    "descriptors": Objects(json=False, edges=False),
    "descriptors_edges": Objects(json=False, edges=True),
    "json": Objects(json=True, edges=False),
    "json_edges": Objects(json=True, edges=True),
}


def _neighbors(graph: Graph) -> list[list[int]]:
    """Ascending, for objects that are numbered from 1."""
    neighbors: list[list[int]] = [[] for _ in range(len(graph.objects) + 1)]
    for i, j, _ in graph.edges:
        neighbors[i + 1].append(j + 1)
        neighbors[j + 1].append(i + 1)
    return neighbors


def _pair(*grids: str) -> Pair:
    return Pair(*([list(map(int, row)) for row in text.split()] for text in grids))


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
