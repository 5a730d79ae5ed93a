"""Reading the answer out of whatever a model wrote. We match patterns and run nothing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from arckit.prompting.objects import Object, background_of, paint
from arckit.prompting.prompts import WORDS, Encoding, ObjectEncoding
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
_TOKEN = re.compile(r"[a-z]+|[0-9]+|[^\s,|;&\[\]()\"'`*.]")
_SIZE = r"size\W{0,6}(?P<rows>[0-9]{1,3}) ?[,x] ?(?P<columns>[0-9]{1,3})"
_HEADING = r"object ?[0-9]+\W{0,2}:"
_PIECE = re.compile(
    r"\{[^{}]*\}"
    rf"|{_HEADING}(?:(?!{_HEADING}|\n\s*\n|(?:image|grid) size).)*"
    rf"|(?<![\"']){_SIZE}",
    re.DOTALL,
)
_CELL = r"[\[(]\s*(-?[0-9]{1,4})\s*,\s*(-?[0-9]{1,4})\s*[\])]"
_CELLS = re.compile(rf"coordinates\W{{0,40}}?((?:{_CELL}[\s,]*+)++)", re.DOTALL)
_COLOR = re.compile(r"colou?rs?[\s\"'*:=]{1,6}(\[[^\[\]]*\]|[a-z0-9]+)")
_NO_OBJECTS = re.compile(r"\W{0,9}objects:\s*?(\[\s*\]|\Z|\n\s*\n|`)")
_NESTED_LIST = re.compile(r"\[\s*+((?:\[[^\[\]]*+\][\s,]*+)++)\]")
_LINE_BREAK = re.compile(
    r"\\n(?![a-z]{2})|\\\\(?:\[\w+\])?|</?\w+>|\\begin\{(?:array|tabular)\}\s*\{[^{}]*\}"
    r"|\\(?:begin|end)\{\w+\*?\}"
)
# What LaTeX puts around and between the cells.
_TYPESETTING = re.compile(
    r"\\(?:text|math)\w*\{([^{}]*)\}|\\(?:hline|left|right|mid|q?quad)\b|(?<!\\)\\[,; ]"
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{|\$|\\[\[\]()]")
_QUOTED = re.compile(r"[\"'`“‘*]([^\"'`“”‘’*\n]{3,})(?=[\"'`”’*])")  # noqa: RUF001
_DECORATION = re.compile(
    r"^\W{0,3}row ?[0-9]+\W{0,2}:|^\s*(?:[-*>]|[0-9]+[.)])(?=\s|$)|(?:<-|#|//).*"
)


class Sighting(NamedTuple):
    grid: Grid
    lead: str  # the text since the grid before


@dataclass
class ObjectList:
    lead: str
    shape: tuple[int, ...]
    objects: list[Object] = field(default_factory=list)
    is_blank: bool = False  # said to have no objects, rather than cut off or only mentioned


def find_tables(text: str) -> Iterator[Sighting]:
    """Runs of lines that hold only colors. A ragged one, as a cut-off ending leaves, is no grid."""
    if "\\" in text or "$" in text:
        text = _BOX.sub("\n", _LINE_BREAK.sub("\n", _TYPESETTING.sub(r" \1 ", text)))
        text = re.sub(r"[ \t]*\}+", "", text)
    text = _NESTED_LIST.sub(
        lambda m: "\n".join(["", *re.findall(r"\[[^\]]*", " ".join(m[1].split())), ""]), text
    )
    rows: list[list[int]] = []
    lead = ""
    for line in [*_LINE_BREAK.sub("\n", text).splitlines(), ""]:
        if "|" in line and "--" in line and not line.strip("|-: "):  # under a Markdown heading
            rows = [row for row in rows if row != list(range(len(row)))]
            continue
        words, cells = (line, []) if re.search(_SIZE, line) else _divide(line)
        if rows and (words or not cells):
            if len(set(map(len, rows))) == 1:
                yield Sighting(np.array(rows, np.int8), lead)
            rows, lead = [], ""
        if not rows:
            lead = f"{lead[-200:]}\n{words}"
        if cells:
            rows.append(cells)


def find_quoted_rows(text: str) -> Iterator[Sighting]:
    """Inside sentences."""
    for quote in _QUOTED.finditer(text):
        words, cells = _divide(quote[1])
        if len(cells) > 1 and not words:
            yield Sighting(
                np.array([cells], np.int8), text[max(quote.start() - 30, 0) : quote.start()]
            )


def find_pictures(text: str, shape: tuple[int, ...]) -> list[ObjectList]:
    """A size starts a picture; so do prose between objects, and numbering that starts again."""
    pictures: list[ObjectList] = []
    text, end = re.sub(r"//.*", "", text), 0
    for piece in _PIECE.finditer(text):
        lead = text[end : piece.start()]
        if piece["rows"]:
            size = int(piece["rows"]), int(piece["columns"])
            is_blank = bool(_NO_OBJECTS.match(text, piece.end()))
            pictures.append(ObjectList(lead.removesuffix("image "), size, is_blank=is_blank))
        elif thing := _object(piece[0]):
            is_first = re.search("[a-z]", lead) or re.match(r"object ?1\b", piece[0])
            if not pictures or (pictures[-1].objects and is_first):
                pictures.append(ObjectList(lead, shape))
            pictures[-1].objects.append(thing)
        else:
            continue
        end = piece.end()
    return [picture for picture in pictures if picture.objects or picture.is_blank]


def _divide(line: str) -> tuple[str, list[int]]:
    """Into its words, and the row of colors that it ends with."""
    tokens, cells = _TOKEN.findall(_DECORATION.sub("", line)), list[int]()
    while tokens and (colors := _colors(tokens[-1])):
        cells += reversed(colors)
        tokens.pop()
    is_row = tokens[-1:] in ([], [":"]) or (tokens[-1] in ("is", "becomes") and len(cells) > 1)
    return (" ".join(tokens), cells[::-1]) if cells and is_row else (line.strip(), [])


def _colors(token: str) -> list[int]:
    if token in _COLORS:
        return [_COLORS[token]]
    return list(map(int, token)) if token.isascii() and token.isdigit() else []


def _object(text: str) -> Object | None:
    places, color = _CELLS.search(text), _COLOR.search(text)
    if not places or not color:
        return None
    cells = [(int(row), int(column)) for row, column in re.findall(_CELL, places[1])]
    colors = [c for token in _TOKEN.findall(color[1]) for c in _colors(token)]
    if len(colors) not in (1, len(cells)):
        return None
    return Object(cells, colors * (len(cells) // len(colors)))


def read_reply(
    text: str, task: Task, test: int, encoding: Encoding, abstraction: str
) -> Grid | None:
    """Of several grids, the one that is most like an answer."""
    text = re.sub(r"\b(light|sky|dark)[ _-](?=blue|red)", r"\1", text.lower())
    text, question = text.rpartition("</think>")[2], task.test[test].input
    shape = task.likely_shape(test)
    if isinstance(encoding, ObjectEncoding):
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
        if shape[0] == 1 and all(np.array_equal(seen.grid, question) for seen in found):
            found += [seen for seen in find_quoted_rows(text) if seen.grid.size <= task.max_side]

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
