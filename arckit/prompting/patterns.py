"""Find the grids in a model's text, which is in lower case. We match patterns and run nothing."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from arckit.prompting.objects import Object
from arckit.prompting.prompts import WORDS
from arckit.tasks.task import Grid

_SYNONYMS = {
    "gray": "grey silver",
    "purple": "magenta pink fuchsia violet",
    "cyan": "teal azure aqua turquoise lightblue skyblue",
    "brown": "maroon darkred",
}
_COLORS = {
    name: color
    for color, word in enumerate(WORDS)
    for name in [word, *_SYNONYMS.get(word, "").split()]
}

# A token is a word, a number, or any mark that does not merely separate cells.
_TOKEN = re.compile(r"[a-z]+|[0-9]+|[^\s,|;&\[\]()\"'`*.]")
_SIZE = r"size\W{0,6}(?P<rows>[0-9]{1,3}) ?[,x] ?(?P<columns>[0-9]{1,3})"

# These patterns are for grids that are written cell by cell.
_NESTED_LIST = re.compile(r"\[\s*+((?:\[[^\[\]]*+\][\s,]*+)++)\]")
_LINE_BREAK = re.compile(
    r"\\n(?![a-z]{2})"  # as in a string, but not the start of a LaTeX command
    r"|\\\\(?:\[\w+\])?"  # the end of a LaTeX row
    r"|</?\w+>"
    r"|\\begin\{(?:array|tabular)\}\s*\{[^{}]*\}"
    r"|\\(?:begin|end)\{\w+\*?\}"
)
_LATEX_TYPESETTING = re.compile(
    r"\\(?:text|math)\w*\{([^{}]*)\}"  # around a cell, which is kept
    r"|\\(?:hline|left|right|mid|q?quad)\b"
    r"|(?<!\\)\\[,; ]"
)
_LATEX_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{|\$|\\[\[\]()]")
_QUOTED = re.compile(r"[\"'`“‘*]([^\"'`“”‘’*\n]{3,})(?=[\"'`”’*])")  # noqa: RUF001
_DECORATION = re.compile(
    r"^\W{0,3}row ?[0-9]+\W{0,2}:"
    r"|^\s*(?:[-*>]|[0-9]+[.)])(?=\s|$)"  # the mark of a list or a quotation
    r"|(?:<-|#|//).*"  # a comment
)

# These patterns are for grids that are written as objects.
_HEADING = r"object ?[0-9]+\W{0,2}:"
_OBJECT_OR_SIZE = re.compile(
    r"\{[^{}]*\}"  # an object in JSON
    rf"|{_HEADING}(?:(?!{_HEADING}|\n\s*\n|(?:image|grid) size).)*"  # an object's descriptors
    rf"|(?<![\"']){_SIZE}",  # the size of a picture
    re.DOTALL,
)
_CELL = r"[\[(]\s*(-?[0-9]{1,4})\s*,\s*(-?[0-9]{1,4})\s*[\])]"
_COORDINATES_FIELD = re.compile(rf"coordinates\W{{0,40}}?((?:{_CELL}[\s,]*+)++)", re.DOTALL)
_COLOR_FIELD = re.compile(r"colou?rs?[\s\"'*:=]{1,6}(\[[^\[\]]*\]|[a-z0-9]+)")
_NO_OBJECTS = re.compile(r"\W{0,9}objects:\s*?(\[\s*\]|\Z|\n\s*\n|`)")


class Sighting(NamedTuple):
    grid: Grid
    preface: str  # the text in front of it


@dataclass
class ObjectList:
    preface: str
    shape: tuple[int, ...]
    objects: list[Object] = field(default_factory=list)
    is_blank: bool = False  # said to have no objects, rather than cut off or only mentioned


def find_tables(text: str) -> Iterator[Sighting]:
    """Yield the runs of lines that hold only colors. A ragged one, as if cut off, is no grid."""
    rows: list[list[int]] = []
    preface = ""
    for line in [*_one_row_a_line(text).splitlines(), ""]:
        if _is_markdown_rule(line):  # a heading above it may number the columns
            rows = [row for row in rows if row != list(range(len(row)))]
            continue
        words, cells = (line, []) if re.search(_SIZE, line) else _split_off_row(line)
        if rows and (words or not cells):  # the table ends
            if len({len(row) for row in rows}) == 1:
                yield Sighting(np.array(rows, np.int8), preface)
            rows = []
            preface = ""
        if not rows:
            preface = f"{preface[-200:]}\n{words}"
        if cells:
            rows.append(cells)


def find_quoted_rows(text: str) -> Iterator[Sighting]:
    """Yield the single rows that are quoted inside sentences."""
    for quote in _QUOTED.finditer(text):
        words, cells = _split_off_row(quote[1])
        if len(cells) > 1 and not words:
            preface = text[max(quote.start() - 30, 0) : quote.start()]
            yield Sighting(np.array([cells], np.int8), preface)


def find_object_lists(text: str, default_shape: tuple[int, ...]) -> list[ObjectList]:
    """A size begins a list. So do prose between objects, and numbering that starts again."""
    text = re.sub(r"//.*", "", text)
    lists: list[ObjectList] = []
    end_of_last = 0
    for match in _OBJECT_OR_SIZE.finditer(text):
        preface = text[end_of_last : match.start()]
        if match["rows"]:
            shape = (int(match["rows"]), int(match["columns"]))
            is_blank = bool(_NO_OBJECTS.match(text, match.end()))
            lists.append(ObjectList(preface.removesuffix("image "), shape, is_blank=is_blank))
        else:
            thing = _read_object(match[0])
            if not thing:
                continue
            starts_anew = re.search("[a-z]", preface) or re.match(r"object ?1\b", match[0])
            if not lists or (lists[-1].objects and starts_anew):
                lists.append(ObjectList(preface, default_shape))
            lists[-1].objects.append(thing)
        end_of_last = match.end()
    return [found for found in lists if found.objects or found.is_blank]


def _one_row_a_line(text: str) -> str:
    """Take the rows out of LaTeX, nested lists and tags."""
    if "\\" in text or "$" in text:
        text = _LATEX_TYPESETTING.sub(r" \1 ", text)
        text = _LINE_BREAK.sub("\n", text)
        text = _LATEX_BOX.sub("\n", text)
        text = re.sub(r"[ \t]*\}+", "", text)
    text = _NESTED_LIST.sub(_unnest, text)
    return _LINE_BREAK.sub("\n", text)


def _unnest(nested_list: re.Match[str]) -> str:
    on_one_line = " ".join(nested_list[1].split())
    rows = re.findall(r"\[[^\]]*", on_one_line)
    return "\n".join(["", *rows, ""])


def _is_markdown_rule(line: str) -> bool:
    return "|" in line and "--" in line and not line.strip("|-: ")


def _split_off_row(line: str) -> tuple[str, list[int]]:
    """Split a line into its words, and the row of colors that it ends with, if there is one."""
    tokens = _TOKEN.findall(_DECORATION.sub("", line))
    cells: list[int] = []
    while tokens and _read_colors(tokens[-1]):
        cells += reversed(_read_colors(tokens.pop()))
    cells.reverse()
    if not tokens or tokens[-1] == ":":
        is_row = len(cells) > 0
    else:
        is_row = tokens[-1] in ("is", "becomes") and len(cells) > 1
    return (" ".join(tokens), cells) if is_row else (line.strip(), [])


def _read_colors(token: str) -> list[int]:
    """A color's name gives one cell, a number gives one for each digit, and the rest give none."""
    if token in _COLORS:
        return [_COLORS[token]]
    if token.isascii() and token.isdigit():
        return [int(digit) for digit in token]
    return []


def _read_object(text: str) -> Object | None:
    coordinates = _COORDINATES_FIELD.search(text)
    color = _COLOR_FIELD.search(text)
    if not coordinates or not color:
        return None
    cells = [(int(row), int(column)) for row, column in re.findall(_CELL, coordinates[1])]
    colors = [each for token in _TOKEN.findall(color[1]) for each in _read_colors(token)]
    if len(colors) == 1:
        colors *= len(cells)
    return Object(cells, colors) if len(colors) == len(cells) else None
