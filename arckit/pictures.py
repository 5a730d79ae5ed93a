"""Lay a task out as rows of titled grids, which a figure or a terminal can show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arckit.submission import FILLER, Attempts
from arckit.support.errors import printable
from arckit.tasks.task import Grid, Pair, Task

PALETTE = (
    "#000000",
    "#0074D9",
    "#FF4136",
    "#2ECC40",
    "#FFDC00",
    "#AAAAAA",
    "#F012BE",
    "#FF851B",
    "#7FDBFF",
    "#870C25",
)
DARK_COLORS = (0, 1, 9)
_ANSI_WHITE = 97
_ANSI_BLACK = 30


class Panel(NamedTuple):
    title: str
    grid: Grid
    wrong: frozenset[tuple[int, int]] = frozenset()  # These cells differ from the answer.


def panels(task: Task, attempts: Sequence[Attempts] = ()) -> list[list[Panel]]:
    """Return a row for each pair, and below each test pair a row for any attempts at it."""
    rows = [pair_panels(f"train[{index}]", pair) for index, pair in enumerate(task.train)]
    for index, pair in enumerate(task.test):
        rows.append(pair_panels(f"test[{index}]", pair))
        if attempts:
            rows.append(attempt_panels(attempts[index], pair.output))
    return rows


def pair_panels(name: str, pair: Pair) -> list[Panel]:
    row = [Panel(f"{name} input", pair.input)]
    if pair.output is not None:
        row.append(Panel(f"{name} output", pair.output))
    return row


def attempt_panels(attempts: Attempts, answer: Grid | None) -> list[Panel]:
    """Return a panel for each attempt. Its title says how it compares with any known answer."""
    return [_judged(f"attempt {number}", grid, answer) for number, grid in enumerate(attempts, 1)]


def _judged(title: str, grid: Grid, answer: Grid | None) -> Panel:
    words = verdict(grid, answer)
    if words:
        title = f"{title}: {words}"
    if answer is None or answer.shape != grid.shape:
        return Panel(title, grid)
    wrong = frozenset((int(row), int(column)) for row, column in np.argwhere(grid != answer))
    return Panel(title, grid, wrong)


def verdict(grid: Grid, answer: Grid | None) -> str:
    """Say in a word or two how an attempt compares with the answer, if that is known."""
    if answer is not None and answer.shape == grid.shape:
        wrong_cells = np.count_nonzero(grid != answer)
        return f"{wrong_cells} wrong" if wrong_cells else "right"
    if np.array_equal(grid, FILLER):
        return "none"
    return "" if answer is None else "wrong shape"


def as_text(task: Task, attempts: Sequence[Attempts] = (), color: bool = False) -> str:
    """Write the grids as digits, on their colors if `color`. A star follows each wrong cell."""
    lines = [f"task {printable(task.id)}"]
    for row in panels(task, attempts):
        for panel in row:
            lines += [panel.title, *_grid_lines(panel, color)]
        lines.append("")
    return "\n".join(lines)


def _grid_lines(panel: Panel, color: bool) -> list[str]:
    lines = []
    for row, values in enumerate(panel.grid.tolist()):
        cells = []
        for column, value in enumerate(values):
            text = f"{value}*" if (row, column) in panel.wrong else f"{value} "
            cells.append(_on_color(text, value) if color else text)
        lines.append("".join(cells))
    return lines


def _on_color(text: str, value: int) -> str:
    red, green, blue = bytes.fromhex(PALETTE[value].removeprefix("#"))
    ink = _ANSI_WHITE if value in DARK_COLORS else _ANSI_BLACK
    return f"\x1b[{ink};48;2;{red};{green};{blue}m{text}\x1b[0m"
