"""Objects show themselves in a notebook."""

import base64
import re
from dataclasses import replace
from html import escape
from io import BytesIO

import numpy as np
import pytest
from entries import add_cell, unpack
from helpers import small_tasks
from IPython.core.formatters import DisplayFormatter
from lab_runs import ODD_IDS, RIGHT, WRONG, made_up, task_named
from PIL import Image

from arckit import Candidate, Pair, Task, TaskSet, lab, load_model, rank, solve
from arckit.candidates import Candidates
from arckit.cli import main
from arckit.pictures import PALETTE
from arckit.support.table import Table


def shown(thing):
    formats, _ = DisplayFormatter().format(thing)
    return formats["text/html"]


def pictures(thing):
    files = re.findall(r'src="data:image/png;base64,(.*?)"', shown(thing))
    return [Image.open(BytesIO(base64.b64decode(file))).convert("RGB") for file in files]


def cells(picture, shape):
    """Read a grid from the middle of each cell."""
    middles = [
        (2 * np.arange(n) + 1) * size // (2 * n)
        for n, size in zip(shape, picture.size[::-1], strict=True)
    ]
    pixels = np.array(picture)[np.ix_(*middles)]
    return [[PALETTE.index(f"#{pixel.tobytes().hex().upper()}") for pixel in row] for row in pixels]


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (30, 30), (256, 256)])
def test_a_picture_has_the_colors_of_its_grid(shape):
    grid = np.random.default_rng(0).integers(10, size=shape).tolist()
    for thing in (Pair(grid), Candidate(grid)):
        [picture] = pictures(thing)
        assert cells(picture, shape) == grid
        assert max(picture.size) <= 256


def test_a_task_shows_all_its_grids():
    [task] = small_tasks(1, tests=2)
    grids = [grid for pair in task.train + task.test for grid in pair.grids]
    for picture, grid in zip(pictures(task), grids, strict=True):
        assert cells(picture, grid.shape) == grid.tolist()
    assert len(pictures(task.without_answers())) == len(grids) - 2


def test_large_ones_show_their_beginning():
    pool = Task("pool", [Pair(WRONG, RIGHT)] * 1000, [Pair(WRONG)])
    tasks = TaskSet(task_named(str(number)) for number in range(1000))
    for thing, count in [(pool, 17), (tasks, 16), (Candidates([Candidate(RIGHT)] * 1000), 8)]:
        assert len(pictures(thing)) == count
        assert "and 992 more" in shown(thing)


def test_candidates_show_their_evidence():
    candidate = Candidate(RIGHT, {0: np.log(0.5), 3: np.log(0.1)}, {0: -1.0, 1: -2.0})
    result = made_up(t=[candidate]).results["t"]
    for thing in (candidate, Candidates([candidate]), result):
        for text in ("Found under: 2 views", "Best probability: 50%", "Mean score: -1.50"):
            assert text in shown(thing)
    assert "no candidates" in shown(Candidates())


def test_searched_and_ranked_candidates_show_themselves():
    found = load_model().search(small_tasks(1)[0])
    assert len(pictures(found)) == len(pictures(rank(found))) == len(found) > 0


def test_a_run_shows_its_summary_and_its_misses():
    tasks = TaskSet(map(task_named, "xy"))
    run = solve(tasks, settings={"solver": lambda task: [[WRONG]]}, workers=0)
    texts = re.findall(r">([^<>\n]+)</t[hd]>", shown(run))
    assert texts[2:4] == ["Score", "0.0%"]
    assert dict(zip(texts[-14:-7], texts[-7:], strict=True))["Never found"] == "2"
    assert "<td>all</td>" in shown(lab.misses(run))
    blind = replace(run, tasks=TaskSet(task.without_answers() for task in tasks))
    assert "Never found" not in shown(blind)


def test_ids_and_messages_stay_text():
    text = ODD_IDS[0]
    run = made_up(**{text: [RIGHT]})
    run.report.update(score=1, warnings=[text])
    for thing in (run.tasks[0], run.tasks, run.results[text], run, Table([{text: text}])):
        assert escape(text) in shown(thing)
        assert text not in shown(thing)


def test_a_kernel_that_writes_a_page_carries_its_assets():
    code = "import arckit\narckit.lab.write_page(arckit.Arc1D().tasks(1), 'page.html')"
    assert main(["init", "."]) == 0
    add_cell(code)
    assert main(["kaggle", "build", "--owner", "someone"]) == 0
    done = unpack("empty", code)
    assert done.returncode == 0, done.stderr


def test_a_kernel_shows_plain_text_instead():
    assert main(["init", "."]) == main(["kaggle", "build", "--owner", "someone"]) == 0
    code = """
import arckit
task = arckit.Task("t", [], [arckit.Pair([[1]])])
run = arckit.Run("run", arckit.TaskSet([task]), {}, {})
for thing in (task, run.tasks, arckit.Candidate([[1]]), run):
    assert thing._repr_html_() is None
    assert list(get_ipython().display_formatter.format(thing)[0]) == ["text/plain"]
"""
    done = unpack("empty", code)
    assert done.returncode == 0, done.stderr
