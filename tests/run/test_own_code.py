"""The user's own solvers, rules, augmentations and formats, in real workers."""

import subprocess
import sys
import time
from pathlib import Path

import nbformat
import papermill
import pytest
from helpers import QUICK, read, small_tasks, write

import arckit
from arckit import InputError, RunError, lab
from arckit.cli import main
from arckit.presets import configure

TASKS = small_tasks(3)
UNTRAINED = {"train.enabled": False, "search.views": 2, "score.views": 1}
MINE = """\
import numpy as np
import arckit

def solve(task):
    return [[pair.input, np.roll(pair.input, 1, axis=1), [[7]]] for pair in task.test]

def last_first(candidate, rivals, task, test):
    assert task.test[test].output is None
    return -candidate.mass

class Border:
    def apply(self, grid):
        return np.pad(grid, ((0, 0), (1, 0)))
    def undo(self, grid):
        return grid[:, 1:]

plain = arckit.Format(pre_prompt="ABC")
"""


@pytest.fixture(autouse=True)
def mine():
    Path("mine.py").write_text(MINE)
    write("tasks.json", TASKS.to_json())


def solve(code, name="solve", workers=0, **options):
    Path("own.py").write_text(code)
    return arckit.solve(TASKS, settings={"solver": f"own.py:{name}"}, workers=workers, **options)


@pytest.mark.parametrize("name", ["mine.py:solve", "mine:solve"])
def test_a_function_solves_and_its_order_is_kept(name):
    assert main(["solve", "tasks.json", "--out", "o", "--set", f"solver={name}"]) == 0
    [attempts] = read("o/submission.json")[TASKS[0].id]
    question, answer = TASKS[0].test[0].grids
    assert attempts == {"attempt_1": question.tolist(), "attempt_2": answer.tolist()}


def test_a_rule_an_augmentation_and_a_format_reach_the_language_model():
    own = {"score.rule": "mine.py:last_first", "views.extra": "mine.py:Border"}
    settings = QUICK | own | {"format.pre_prompt": "ABC", "search.min_probability": 1e-5}
    run = arckit.solve(TASKS[1], settings=settings, workers=0)
    result, model = run.results[TASKS[1].id], arckit.load_model(settings=settings)
    masses = [candidate.mass for candidate in result.candidates[0]]
    assert len(masses) > 1 and masses == sorted(masses) and not run.report["incidents"]
    assert [view.name for view in result.search_views][1] == "mine.py:Border"
    model.finetune(TASKS[1])
    best = result.candidates[0][-1]
    assert model.format.text(model.format.prompt([], [[1]])) == "<bos>ABCI1\nO"
    scores = model.score(TASKS[1], [best.grid], result.search_views)[0]
    assert 1 in best.found and best.found == pytest.approx(dict(enumerate(scores)), abs=1e-3)


def test_a_whole_format_replaces_the_models():
    assert arckit.load_model().format.row_stride > 1
    for given in ("mine.py:plain", arckit.Format(pre_prompt="ABC")):
        assert arckit.load_model(settings={"format": given}).format == arckit.Format("ABC")


def test_a_class_is_built_once_and_may_keep_its_own_time():
    class Counting(arckit.Solver):
        def __init__(self, setup):
            self.calls = setup.seed

        def solve(self, task, budget):
            self.calls += budget.deadline > time.time()
            return [[[[self.calls]]] for _ in task.test]

    run = arckit.solve(TASKS, settings={"solver": Counting}, workers=1, seed=4)
    assert sorted(first.item() for [(first, _)] in run.submission.values()) == [5, 6, 7]


def test_a_worker_that_dies_in_the_users_code_is_restarted():
    code = "import os, pathlib\ndef solve(task):\n"
    code += "    if not (flag := pathlib.Path('died')).exists():\n"
    code += "        flag.touch(); os._exit(9)\n    return [[[[1]]]]\n"
    report = solve(code, workers=1).report
    assert report["tasks_answered"] == 3 and [i["cause"] for i in report["incidents"]] == ["died"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def solve(task:\n", r"own\.py, line 1: '\(' was never closed"),
        ("\nimport missing\n", r"own\.py, line 2, in <module>: ModuleNotFoundError"),
        ("def solver(task): ...", r"own\.py: unknown name solve; the nearest is solver"),
        ("def solve(a, b, c, d): ...", r"line 1, in solve: expected a function solve\(task, b"),
        ("\ndef solve(): ...", r"own\.py, line 2, in solve: expected a function solve\(task\)"),
        ("def solve(task):\n    return 1 / 0", r"own\.py, line 2, in solve: ZeroDivisionError"),
        ("def solve(task):\n    exit('why')", r"own\.py, line 2, in solve: SystemExit: why"),
        ("def solve(task):\n    pass", r"own\.py, line 1, in solve: expected a list of grids"),
        ("def solve(task):\n    return [[[[11]]]]", r"line 1, in solve: .* is 11, not a color"),
    ],
)
def test_a_mistake_names_the_users_file_and_line(code, message):
    with pytest.raises((InputError, RunError), match=message):
        solve(code, limit=1)


def test_an_augmentation_that_cannot_be_undone_is_refused():
    Path("mine.py").write_text(MINE.replace("grid[:, 1:]", "grid[:, :-1]"))
    with pytest.raises(InputError, match=r"mine\.py, line 14, in undo: does not reverse apply"):
        arckit.augment(TASKS[0], extra=["mine.py:Border"])


def test_changed_code_is_another_job_even_in_a_file_that_it_imports():
    code = "from helper import COLOR\ndef solve(task):\n    return [[[[COLOR]]]]"
    Path("helper.py").write_text("COLOR = 1")
    first = solve(code)
    assert solve(code).folder == first.folder
    Path("helper.py").write_text("COLOR = 2  # changed")
    assert solve(code).submission[TASKS[0].id][0][0].item() == 2
    with pytest.raises(InputError, match=r"an earlier version of helper\.py"):
        solve(code, out=first.folder)


def test_code_from_cells_is_told_apart_by_what_it_does():
    def setting(text, file):
        exec(compile(text, file, "exec"), names := {"__name__": "__main__"})
        return configure(settings={"score.rule": names["merit"]}).score.rule

    cell = "A = {'x', 'y'}\ndef part(): return len(A) + 1\ndef merit(c, r, t, i): return part()"
    assert setting(cell, "1.py") == setting(f"# moved\n{cell}", "2.py")
    changed = {
        setting(cell.replace(*change), "1.py") for change in [("+ 1", "+ 2"), ("'y'", "'z'")]
    }
    assert len(changed | {setting(cell, "1.py")}) == 3


SCRIPT = """\
import dataclasses, functools, torch, arckit
WEIGHTS = torch.ones(2)
@functools.cache
def depth(n):
    return n and 1 + depth(n - 1)
@dataclasses.dataclass
class Own:
    letters: frozenset = frozenset("abcdef")
    def solve(self, task):
        import helper
        return [[[[int(WEIGHTS.sum()) + depth(3) // helper.K]]]]
run = arckit.solve("tasks.json", limit=1, settings={"solver": Own()})
print(run.folder, *(first.item() for [(first, _)] in run.submission.values()))
"""


@pytest.mark.slow
def test_code_in_a_script_resumes_until_it_changes_and_its_mistakes_have_a_line():
    def run(divisor):
        Path("helper.py").write_text(f"K = {divisor}")
        done = subprocess.run([sys.executable, "-B", "script.py"], capture_output=True, text=True)
        return done.stdout.split() or done.stderr

    Path("script.py").write_text(SCRIPT)
    first, again, changed = run(1), run(1), run("3  # changed")
    assert first == again and (first[1], changed[1]) == ("5", "3")
    assert "script.py, line 11, in solve: ZeroDivisionError" in run(0)


def test_a_run_without_an_augmentation_does_not_resume_with_one():
    arckit.solve(TASKS[0], settings=UNTRAINED, out="o", workers=0)
    with pytest.raises(InputError, match=r"views\.extra = unset"):
        arckit.solve(TASKS[0], settings=UNTRAINED | {"views.extra": "mine.py:Border"}, out="o")


def test_opening_and_reranking_run_only_the_code_that_the_user_gives(capsys):
    Path("own.py").write_text(f"{MINE}\nopen('ran', 'w').close()")
    own = ["solver=own.py:solve", "score.rule=own.py:last_first", "views.extra=own.py:Border"]
    assert main(["solve", "tasks.json", "--out", "o", "--set", *own]) == 0
    Path("ran").unlink()
    before = {path: path.read_bytes() for path in Path("o").rglob("*.json")}
    run = lab.open_run("o", TASKS)
    assert lab.ranking_rules(run) and lab.misses(run)
    assert main(["rerank", "o", "tasks.json", "--rule", "search_prob", "--out", "new"]) == 0
    assert "Score:      33.3%" in capsys.readouterr().out and not Path("ran").exists()
    [attempts] = read("new/submission.json")[TASKS[0].id]
    assert attempts["attempt_1"] == TASKS[0].test[0].input.tolist()
    again = lab.rerank(run, "mine.py:last_first", "new")
    assert again.submission.to_json() == read("o/submission.json")
    assert before == {path: path.read_bytes() for path in before}


def test_rerank_reports_a_mistake_in_the_rule():
    run = arckit.solve(TASKS, settings={"solver": "mine.py:solve"})
    Path("bad.py").write_text("def merit(candidate, rivals, task, test):\n    return candidate.x")
    with pytest.raises(InputError, match=r"bad\.py, line 2, in merit: AttributeError"):
        lab.rerank(run, "bad.py:merit", "new")
    with pytest.raises(InputError, match="expected a number, got None"):
        lab.rerank(run, lambda candidate, rivals, task, test: None, "new")
    with pytest.raises(InputError, match="would overwrite"):
        lab.rerank(run, "votes", run.folder)


@pytest.mark.slow
def test_own_code_on_real_tasks_from_the_command_and_from_a_cell(shared):
    tasks = str(shared / "data/mini-arc")
    own = {"solver": "solve", "score.rule": "last_first", "views.extra": "Border"}
    options = ["--limit", "20", "--workers", "2", "--out", "command"]
    assert main(["solve", tasks, *options, "--set", *(f"{k}=mine.py:{own[k]}" for k in own)]) == 0
    settings = ", ".join(f"{key!r}: {name}" for key, name in own.items())
    call = f"arckit.solve({tasks!r}, limit=20, workers=2, out='cell', settings={{{settings}}})"
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, [MINE, call]))),
        "in.ipynb",
    )
    logs = []
    for _ in range(2):  # a new kernel resumes the run
        papermill.execute_notebook(
            "in.ipynb", "out.ipynb", kernel_name="python3", language="python"
        )
        logs.append("".join(log.read_text() for log in sorted(Path("cell/logs").iterdir())))
    assert read("cell/submission.json") == read("command/submission.json")
    assert read("cell/report.json")["tasks_answered"] == 20
    assert "ready" in logs[0] and logs[1] == logs[0]
