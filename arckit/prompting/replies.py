"""Reading a grid out of whatever a model wrote. Only patterns are matched; nothing is evaluated."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from arckit.prompting.encodings import WORDS, Encoding, Objects
from arckit.prompting.objects import Object, background_of, paint
from arckit.tasks.task import Grid, Task

_SYNONYMS = {
    5: "grey silver",
    6: "magenta pink fuchsia violet",
    8: "teal azure aqua turquoise lightblue skyblue",
    9: "maroon darkred",
}
_COLORS = {
    name: c for c, word in enumerate(WORDS) for name in (word, *_SYNONYMS.get(c, "").split())
}
_TOKEN = re.compile(r"[a-z]+|[0-9]+|[^\s,|;\[\]()\"'`*.]")
_SIZE = r"size\W{0,6}(?P<rows>[0-9]{1,3}) ?[,x] ?(?P<columns>[0-9]{1,3})"
_HEADING = r"object ?[0-9]+\W{0,2}:"
_PIECE = re.compile(
    r"\{[^{}]*\}"
    rf"|{_HEADING}(?:(?!{_HEADING}|\n\s*\n|(?:image|grid) size).)*"
    rf"|(?<![\"']){_SIZE}",
    re.DOTALL,
)
_CELL = r"[\[(]\s*(-?[0-9]{1,4})\s*,\s*(-?[0-9]{1,4})\s*[\])]"
_CELLS = re.compile(rf"coordinates\W{{0,9}}?((?:{_CELL}[\s,]*+)++)", re.DOTALL)
_COLOR = re.compile(r"colou?rs?[\s\"'*:=]{1,6}(\[[^\[\]]*\]|[a-z0-9]+)")


class Sighting(NamedTuple):
    grid: Grid
    lead: str  # the text since the grid before


@dataclass
class _Picture:
    lead: str
    shape: tuple[int, ...]
    objects: list[Object] = field(default_factory=list)


def read_reply(
    text: str, task: Task, test: int, encoding: Encoding, abstraction: str
) -> Grid | None:
    """Of several grids, the one that is most like an answer."""
    text = re.sub(r"\b(light|sky|dark)[ _-](?=blue|red)", r"\1", text.lower())
    text, question = text.rpartition("</think>")[2], task.test[test].input
    shape = task.likely_shape(test)
    if isinstance(encoding, Objects):
        background = answer_background(task, test, abstraction)
        pictures = (
            p for p in _pictures(text, shape) if 0 < min(p.shape) <= max(p.shape) <= task.max_side
        )
        found = [Sighting(paint(p.objects, p.shape, background), p.lead) for p in pictures]
    else:
        found = [s for s in _tables(text) if max(s.grid.shape) <= task.max_side]

    def merit(index: int) -> tuple[int, ...]:
        grid, lead = found[index]
        label = lead.strip(" \n`").rpartition("\n")[2]
        return (
            not np.array_equal(grid, question),
            "input" not in label or bool(re.search("output|become|answer|result", label)),
            grid.shape == shape,
            grid.size > 1,
            not any(np.array_equal(grid, pair.grids[-1]) for pair in task.train),
            "final" in label,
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


def _tables(text: str) -> Iterator[Sighting]:
    """Runs of lines that hold only colors. A ragged one, as a cut-off ending leaves, is no grid."""
    rows: list[list[int]] = []
    lead = ""
    for line in [*re.sub(r"\]\s*,\s*\[|\\n", "\n", text).splitlines(), ""]:
        is_rule = "--" in line and not line.strip("|-: ")  # as under a Markdown table's first row
        if is_rule or re.search(_SIZE, line):
            continue
        words, cells = _divide(re.sub(r"^\W{0,3}row ?[0-9]+\W{0,2}:", "", line))
        if rows and (words or not cells):
            if len(set(map(len, rows))) == 1:
                yield Sighting(np.array(rows, np.int8), lead)
            rows, lead = [], ""
        if not rows:
            lead = f"{lead[-200:]}\n{words}"
        if cells:
            rows.append(cells)


def _divide(line: str) -> tuple[str, list[int]]:
    """Into its words, and the row of colors that it ends with."""
    tokens, cells = _TOKEN.findall(line), list[int]()
    while tokens and (colors := _colors(tokens[-1])):
        cells += reversed(colors)
        tokens.pop()
    is_row = (
        not tokens or (tokens[-1] in (":", "is", "becomes") and len(cells) > 1) or tokens[-1] == ":"
    )
    return (" ".join(tokens), cells[::-1]) if is_row else (line, [])


def _colors(token: str) -> list[int]:
    if token in _COLORS:
        return [_COLORS[token]]
    return list(map(int, token)) if token.isascii() and token.isdigit() else []


def _pictures(text: str, shape: tuple[int, ...]) -> list[_Picture]:
    """A size starts a picture; so do prose between objects, and numbering that starts again."""
    pictures: list[_Picture] = []
    end = 0
    for piece in _PIECE.finditer(text):
        lead = text[end : piece.start()]
        if piece["rows"]:
            pictures.append(
                _Picture(lead.removesuffix("image "), (int(piece["rows"]), int(piece["columns"])))
            )
        elif thing := _object(piece[0]):
            is_first = re.search("[a-z]", lead) or re.match(r"object ?1\b", piece[0])
            if not pictures or (pictures[-1].objects and is_first):
                pictures.append(_Picture(lead, shape))
            pictures[-1].objects.append(thing)
        else:
            continue
        end = piece.end()
    return pictures


def _object(text: str) -> Object | None:
    places, color = _CELLS.search(text), _COLOR.search(text)
    if not places or not color:
        return None
    cells = [(int(row), int(column)) for row, column in re.findall(_CELL, places[1])]
    colors = [c for token in _TOKEN.findall(color[1]) for c in _colors(token)]
    if len(colors) not in (1, len(cells)):
        return None
    return Object(cells, colors * (len(cells) // len(colors)))
