"""What there is to show of a task, whether in a figure or in a terminal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arckit.submission import FILLER, Attempts
from arckit.support.errors import printable
from arckit.tasks.task import Grid, Task

PALETTE = (
    *("#000000", "#0074D9", "#FF4136", "#2ECC40", "#FFDC00"),
    *("#AAAAAA", "#F012BE", "#FF851B", "#7FDBFF", "#870C25"),
)


class Panel(NamedTuple):
    title: str
    grid: Grid
    wrong: frozenset[tuple[int, int]] = frozenset()


def panels(task: Task, attempts: Sequence[Attempts] = ()) -> list[list[Panel]]:
    """A line for each pair, and one for the attempts at each test input."""
    lines = []
    for part, pairs in (("train", task.train), ("test", task.test)):
        for index, pair in enumerate(pairs):
            titles = (f"{part}[{index}] input", f"{part}[{index}] output")
            lines.append(list(map(Panel, titles, pair.grids)))
            if part == "test" and attempts:
                numbered = enumerate(attempts[index], start=1)
                lines.append([_judged(f"attempt {n}", grid, pair.output) for n, grid in numbered])
    return lines


def as_text(task: Task, attempts: Sequence[Attempts] = (), color: bool = False) -> str:
    """Digits, on their colors if `color`. A star follows each wrong cell."""

    def cell(panel: Panel, row: int, column: int) -> str:
        value = int(panel.grid[row, column])
        text = f"{value}{'*' if (row, column) in panel.wrong else ' '}"
        red, green, blue = bytes.fromhex(PALETTE[value][1:])
        ink = 97 if value in (0, 1, 9) else 30
        return f"\x1b[{ink};48;2;{red};{green};{blue}m{text}\x1b[0m" if color else text

    text = [f"task {printable(task.id)}"]
    for line in panels(task, attempts):
        for panel in line:
            rows, columns = map(range, panel.grid.shape)
            text += [panel.title, *("".join(cell(panel, r, c) for c in columns) for r in rows)]
        text.append("")
    return "\n".join(text)


def _judged(title: str, grid: Grid, answer: Grid | None) -> Panel:
    if np.array_equal(grid, FILLER) and (answer is None or answer.shape != grid.shape):
        return Panel(f"{title}: none", grid)
    if answer is None:
        return Panel(title, grid)
    if grid.shape != answer.shape:
        return Panel(f"{title}: wrong shape", grid)
    wrong = frozenset((int(row), int(column)) for row, column in np.argwhere(grid != answer))
    return Panel(f"{title}: {len(wrong)} wrong" if wrong else f"{title}: right", grid, wrong)
