"""A run's page is used in Chromium, with clicks and keys."""

import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from lab_runs import ALSO_WRONG, ODD_IDS, RIGHT, WRONG, made_up, task_named, two_stages
from PIL import Image, ImageColor
from playwright.sync_api import expect, sync_playwright

from arckit import Candidate, Pair, Result, Run, Task, TaskSet, lab
from arckit.pictures import PALETTE
from arckit.support.errors import printable

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH"),
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Write a page and open it. It must ask for no other file, and complain of nothing."""
    page = browser.new_page(offline=True)
    address = Path("page.html").resolve().as_uri()
    complaints = []
    requests = set()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: requests.add(request.url))

    def visit(source, submission=None, **options):
        lab.write_page(source, "page.html", submission, **options)
        page.goto(address)
        return page

    yield visit
    page.close()
    assert complaints == []
    assert requests == {address}


def each_kind():
    low = [WRONG, ALSO_WRONG, RIGHT]
    return made_up(good=[RIGHT], low=low, lower=[[[4]], *low], wrong=[WRONG], left=None)


def listed(page):
    return page.locator("#list a:visible .id")


def opened(page):
    return page.locator("main h2")


def test_filters_and_the_search_choose_what_is_listed(visit):
    page = visit(each_kind())
    expected = {
        "Solved 1": ["good"],
        "Ranked too low 2": ["low", "lower"],
        "Never found 1": ["wrong"],
        "Unanswered 1": ["left"],
        "All 5": ["good", "low", "lower", "wrong", "left"],
    }
    for name, ids in expected.items():
        page.get_by_role("button", name=name).click()
        expect(listed(page)).to_have_text(ids)
        expect(page.get_by_role("button", pressed=True)).to_have_text(name)

    page.get_by_role("link", name="lower").click()
    expect(page.locator("main")).to_contain_text("The answer has rank 4.")
    page.get_by_role("searchbox").fill("WRO")
    expect(opened(page)).to_have_text("wrong")
    page.get_by_role("button", name="Solved").click()
    expect(page.locator("main")).to_have_text("No task matches.")


def test_the_keyboard_is_enough(visit):
    page = visit(each_kind(), task="low")
    steps = [
        (["j"], "lower"),
        (["ArrowRight", "ArrowRight", "ArrowRight"], "left"),
        (["k"], "wrong"),
        (["3"], "low"),
        (["1", "/", "l", "e", "Enter"], "left"),
        (["/", "Backspace", "Escape", "ArrowUp"], "lower"),
        (["Shift+Tab", "Shift+Tab", "Shift+Tab", "Space"], None),
    ]
    for keys, task_id in steps:
        for key in keys:
            page.keyboard.press(key)
        expect(opened(page)).to_have_text([task_id] if task_id else [])
    expect(page.get_by_role("button", pressed=True)).to_contain_text("Never found")


def test_the_address_names_the_task(visit):
    page = visit(each_kind())
    page.get_by_role("link", name="wrong").click()
    page.reload()
    expect(opened(page)).to_have_text("wrong")
    page.get_by_role("button", name="Solved").click()
    page.goto(page.url.replace("#good", "#left"))
    expect(opened(page)).to_have_text("left")


def cells_on_screen(page, name, shape):
    """Return the colors that a grid shows, and which of its cells have anything in the middle."""
    canvas = page.get_by_role("img", name=name)
    canvas.scroll_into_view_if_needed()
    expect(canvas).not_to_have_attribute("width", "0")
    image = Image.open(BytesIO(canvas.screenshot())).convert("RGB")
    cell = image.width // shape[1]
    palette = list(map(ImageColor.getrgb, PALETTE))
    colors = np.zeros(shape, int)
    marked = []
    for row, column in np.ndindex(shape):
        edge = image.getpixel((column * cell + 3, row * cell + cell // 2))
        middle = image.getpixel((column * cell + cell // 2, row * cell + cell // 2))
        colors[row, column] = palette.index(edge)
        if middle != edge:
            marked.append((row, column))
    return colors.tolist(), marked


def test_grids_have_their_colors_and_only_wrong_cells_are_marked(visit):
    answer = [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    attempt = [[0, 1, 2, 3, 0], [5, 4, 7, 8, 9]]
    task = Task("t", [Pair(WRONG, RIGHT)], [Pair(WRONG, answer)])
    result = Result("t", [[Candidate(attempt), Candidate([[1, 2]])]])
    page = visit(Run(Path("run"), TaskSet([task]), {"t": result}, {}))
    assert cells_on_screen(page, "Output, 2", (2, 5)) == (answer, [])
    assert cells_on_screen(page, "Attempt 1", (2, 5)) == (attempt, [(0, 4), (1, 1)])
    assert cells_on_screen(page, "Attempt 2", (1, 2)) == ([[1, 2]], [])
    expect(page.locator(".verdict")).to_have_text(["2 wrong", "wrong shape"])

    page.get_by_label("Mark wrong cells").click()
    assert cells_on_screen(page, "Attempt 1", (2, 5)) == (attempt, [])


def test_a_candidate_shows_its_stage_and_evidence_and_a_task_its_curve(visit):
    page = visit(two_stages([task_named("x")]))
    right = page.locator(".candidate.right")
    for text in ("From stage 1", "1 of 4 views", "25%", "-25.00"):
        expect(right).to_contain_text(text)
    expect(page.get_by_text("Only scored by stage 2")).to_be_visible()
    page.get_by_text("Program", exact=True).click()
    expect(page.get_by_text("print('</script>')")).to_be_visible()

    # The losses halve, so they lie on a falling line.
    points = page.locator(".curve polyline").get_attribute("points").split()
    first, second = np.diff([float(point.split(",")[1]) for point in points])
    assert first == pytest.approx(second) and first > 0


def test_ids_and_messages_stay_text(visit):
    run = made_up(ODD_IDS[1], **{task_id: [WRONG] for task_id in ODD_IDS})
    run.report["warnings"] = ODD_IDS
    for task_id, result in run.results.items():
        result.problems.append(task_id)
    page = visit(run)
    texts = list(map(printable, ODD_IDS))
    expect(page.locator("h1")).to_have_text(texts[1])
    expect(page.locator("header .message")).to_have_text(texts)
    expect(listed(page)).to_have_text(texts)
    for link, text in zip(listed(page).all(), texts, strict=True):
        link.click()
        page.reload()
        expect(opened(page)).to_have_text(text)
        expect(page.locator("main .message")).to_have_text(text)
    expect(page.locator("img")).to_have_count(0)


def test_a_page_works_without_test_outputs(visit):
    run = each_kind()
    page = visit(replace(run, tasks=TaskSet(task.without_answers() for task in run.tasks)))
    expect(page.locator("#filters button")).to_have_text(["All 5", "Answered 4", "Unanswered 1"])
    page.get_by_role("link", name="lower").click()
    expect(page.locator(".verdict")).to_have_text([""] * 4)


def test_a_page_works_without_a_submission(visit):
    page = visit(each_kind().tasks)
    for key in "2mj":
        page.keyboard.press(key)
    expect(opened(page)).to_have_text("low")
    expect(page.locator("main").get_by_role("img")).to_have_count(4)


def test_a_stored_run_shows_its_one_step(visit):
    stored = ROOT / "tests/stored/format-1"
    page = visit(stored / "tasks.json", stored / "llm-run")
    expect(page.locator(".curve circle")).to_be_visible()


def test_a_large_run_draws_only_what_is_in_sight(visit):
    random = np.random.default_rng(0)
    tasks = []
    results = {}
    for task_id in map(str, range(400)):
        grids = random.integers(10, size=(60, 30, 30), dtype=np.int8)
        pairs = [Pair(*grids[index : index + 2]) for index in range(0, 10, 2)]
        tasks.append(Task(task_id, pairs[:4], pairs[4:]))
        rivals = [Candidate(grid, {0: -1.0}, {0: -2.0}) for grid in grids[:8:-1]]
        results[task_id] = Result(task_id, [rivals])
    page = visit(Run(Path("run"), TaskSet(tasks), results, {}))
    painted = page.locator("canvas:not([width='0'])")

    page.get_by_role("link", name="399").click()
    expect(page.locator(".candidate.right")).to_contain_text("Rank 51")
    page.get_by_role("button", name="Show all 49").click()
    expect(page.locator(".candidate")).to_have_count(51)
    assert 0 < painted.count() < 100
    last = page.locator(".candidate.right canvas")
    last.scroll_into_view_if_needed()
    expect(last).not_to_have_attribute("width", "0")
