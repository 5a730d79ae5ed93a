"""Show tasks, candidates, runs and tables in a notebook, as HTML without scripts."""

import base64
from collections.abc import Sequence
from functools import cache, singledispatch
from io import BytesIO
from pathlib import Path

import numpy as np
from jinja2 import Environment, Template
from PIL import Image

from arckit.candidates import Candidate, Candidates, Result
from arckit.lab.evidence import evidence
from arckit.lab.misses import misses
from arckit.pictures import PALETTE, Panel, pair_panels, panels
from arckit.run.report import Run
from arckit.support.errors import printable
from arckit.support.table import Table
from arckit.tasks.task import Grid, Pair, Task, TaskSet

_MOST_PICTURES = 8  # of the tasks in a set, the demonstrations, the test pairs or the candidates
_LARGEST_CELL = 16  # pixels
_GRID_AREA = 150**2  # pixels
_LINE_COLOR = "#555555"


@singledispatch
def as_html(thing: object) -> str:
    """Return the HTML that the `_repr_html_` of one of our objects gives."""
    raise TypeError(f"{type(thing).__name__} has no picture")


@as_html.register
def _pair(pair: Pair) -> str:
    return _render([_cards([pair_panels("", pair)])])


@as_html.register
def _task(task: Task) -> str:
    rows = panels(task)
    train = rows[: len(task.train)]
    test = rows[len(task.train) :]
    return _render([_title(f"Task {task.id}"), _cards(train), _cards(test)])


@as_html.register
def _task_set(tasks: TaskSet) -> str:
    """Show each task by its first pair."""
    rows = []
    for task in tasks[:_MOST_PICTURES]:
        given, *wanted = pair_panels("", (task.train or task.test)[0])
        rows.append([given._replace(title=printable(task.id)), *wanted])
    title = "1 task" if len(tasks) == 1 else f"{len(tasks):,} tasks"
    return _render([_title(title), _cards(rows, total=len(tasks))])


@as_html.register
def _candidate(candidate: Candidate) -> str:
    return _render([_cards([[Panel("candidate", candidate.grid)]], [evidence(candidate)])])


@as_html.register
def _candidates(candidates: Candidates) -> str:
    return _render([_ranking(candidates)])


@as_html.register
def _result(result: Result) -> str:
    blocks = []
    for test, rivals in enumerate(result.candidates):
        blocks += [_title(f"Task {result.task_id}, test[{test}]"), _ranking(rivals, result)]
    return _render(blocks)


@as_html.register
def _run(run: Run) -> str:
    """Show the summary, and the causes of the misses if the test outputs are known."""
    lines = [line.split(":", 1) for line in str(run).splitlines()]
    blocks = [_macro("summary", lines)]
    if run.tasks.has_answers:
        all_tasks = misses(run)[0]
        del all_tasks["Family"]
        blocks.append(_macro("table", Table([all_tasks]).cells()))
    return _render(blocks)


@as_html.register
def _table(table: Table) -> str:
    return _render([_macro("table", table.cells())])


def _ranking(rivals: Sequence[Candidate], result: Result | None = None) -> str:
    if not rivals:
        return "There are no candidates."
    rows = [[Panel(f"[{index}]", rival.grid)] for index, rival in enumerate(rivals)]
    return _cards(rows, [evidence(rival, result) for rival in rivals])


def _cards(
    rows: Sequence[Sequence[Panel]], facts: Sequence[dict[str, str]] = (), total: int = 0
) -> str:
    """Show the first rows of panels, each with any facts below it, and count those left out."""
    shown = rows[:_MOST_PICTURES]
    cards = [[(panel.title, _picture(panel.grid)) for panel in row] for row in shown]
    left_out = (total or len(rows)) - len(shown)
    return _macro("cards", cards, facts, left_out)


def _picture(grid: Grid) -> str:
    """Return the grid as a PNG file in base 64."""
    cell = int(np.clip((_GRID_AREA / grid.size) ** 0.5, 1, _LARGEST_CELL))
    pixels = np.kron(grid, np.ones((cell, cell))).astype(np.uint8)
    has_room_for_lines = cell > 3
    if has_room_for_lines:
        line = len(PALETTE)  # Its color comes after those of the cells.
        pixels = np.pad(pixels, (0, 1))
        pixels[::cell] = line
        pixels[:, ::cell] = line
    image = Image.fromarray(pixels)
    image.putpalette(bytes.fromhex("".join([*PALETTE, _LINE_COLOR]).replace("#", "")))
    file = BytesIO()
    image.save(file, "png")
    return base64.b64encode(file.getvalue()).decode()


def _title(text: str) -> str:
    return _macro("title", printable(text))


def _render(blocks: Sequence[str]) -> str:
    return _macro("output", blocks)


def _macro(name: str, *arguments: object) -> str:
    """Call one of the template's macros. It escapes every text but the HTML of other macros."""
    html: str = getattr(_template().module, name)(*arguments)
    return html


@cache
def _template() -> Template:
    text = Path(__file__).with_name("notebook.html").read_text("utf-8")
    return Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(text)
