import base64
import inspect
import io
import re
import tarfile
from pathlib import Path

import pytest
from entries import BUILT, add_cell, build, build_and_check, source_cells, unpack
from helpers import ROOT, write

import arckit
from arckit.kaggle.entry import library
from arckit.kaggle.entry.library import library_files
from arckit.llm.model_files import STARTER

# The carried package comes first on the path, and a package's modules all come from its folder.
IMPORT_ALL = """
import importlib, pkgutil, arckit
assert arckit.__file__.startswith(str(_library))
for module in pkgutil.walk_packages(arckit.__path__, "arckit."):
    if not module.name.endswith((".unsloth", ".child")):  # Only some processes can import these.
        importlib.import_module(module.name)
"""


def carried(notebook=BUILT):
    """Return the paths of the library's files in the notebook, from within the package."""
    paths = set()
    for cell in source_cells(notebook):
        if cell.startswith("%%source arckit/"):
            folder = cell.splitlines()[0].removeprefix("%%source arckit/")
            paths |= {folder + name for name in re.findall(r"(?m)^# ==> (.+) <==$", cell)}
        if cell.startswith("%%packed library"):
            archive = io.BytesIO(base64.b64decode(cell.partition("\n")[2]))
            with tarfile.open(fileobj=archive) as files:
                paths |= {name.removeprefix("arckit/") for name in files.getnames()}
    return paths


def within(paths, *beginnings):
    return sorted(path for path in paths if path.startswith(beginnings))


def needed_by(program):
    files = library_files([program], solvers=[])
    return {path.relative_to(ROOT / "arckit").as_posix() for path in files}


def test_the_default_kernel_is_small(built):
    paths = carried()
    assert {"llm/solver.py", "llm/backends/plain.py", "llm/backends/unsloth.py"} <= paths
    optional = ("hrm/", "prompting/", "programs/", "chat/", "generators/", "llm/pretraining/")
    local = ("lab/", "plots.py", "cli/", "kaggle/entry/", "llm/public/")
    assert within(paths, *optional, *local) == []
    assert BUILT.stat().st_size <= 520_000
    assert not any(cell.startswith("%%packed") for cell in source_cells())


def test_a_plain_kernel_is_spared_no_module_that_another_imports_at_its_top(built, monkeypatch):
    monkeypatch.setattr("arckit.kaggle.entry.library._NOT_PLAIN", ("arckit.run.budget",))
    uncached = library._reached_through.__wrapped__
    monkeypatch.setattr(library, "_reached_through", uncached)
    build()
    assert {"run/budget.py", "run/staged.py"} <= carried()


@pytest.mark.parametrize("change", ["stages", "rule", "cell"])
def test_stages_or_own_code_bring_the_rest_of_the_runner(built, change):
    extras = {"run/staged.py", "run/merging.py", "run/own.py", "support/pickling.py"}
    assert not extras & carried()
    Path("mine.py").write_text("merit = lambda *arguments: 0")
    if change == "cell":
        add_cell("solve([], settings={'solver': print})")
    options = {
        "stages": ["--stages", write("stages.json", [{}])],
        "rule": ["--set", "score.rule=mine.py:merit"],
    }
    build(*options.get(change, []))
    assert extras <= carried()


def test_the_default_kernel_takes_the_starter_and_generated_tasks_as_in_a_rehearsal(built):
    write("empty/tasks.json", arckit.Arc1D().tasks(2).to_json())
    code = f"""
from arckit.kaggle.challenges import read_challenges
from arckit.run.solvers import choose_method
choose_method({str(STARTER)!r}, None, None).find_model(read_challenges(Path("tasks.json")))
"""
    done = unpack("empty", code)
    assert done.returncode == 0, done.stderr


def test_the_evaluation_kernel_has_the_hashes_and_the_lab(built):
    build("--evaluate")
    notebook = Path("build/evaluate/evaluate.ipynb")
    assert len(within(carried(notebook), "llm/public/")) == 3
    assert {"lab/misses.py", "generators/arc1d.py", "generators/arc2d.py"} <= carried(notebook)
    assert "lab.misses(run)" in notebook.read_text()
    assert notebook.stat().st_size < 1_000_000


def test_the_wheels_kernel_needs_little(built):
    notebook = "build/wheels/wheels.ipynb"
    assert within(carried(notebook), "run/", "llm/", "kaggle/kernel.py", "kaggle/entry/") == []
    done = unpack("empty", "from arckit.kaggle import build_wheelhouse", notebook)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("preset", "has", "lacks"),
    [("hrm", "hrm/solver.py", "llm/solver.py"), ("programs", "programs/child.py", "hrm/")],
)
def test_a_kernel_has_its_own_solver_and_no_other(built, preset, has, lacks):
    build("--preset", preset)
    assert {has, "run/watch.py"} <= carried()
    assert within(carried(), lacks) == []


def test_the_hrms_kernel_can_read_its_included_training_tasks(built):
    tasks = write("more.json", arckit.Arc1D().tasks(2).to_json())
    options = ["--preset", "hrm", "--model", "", "--set", f"hrm.training_tasks={tasks}"]
    build_and_check(*options, "--include", tasks)
    done = unpack("empty", "import arckit\nassert len(arckit.load_tasks('more.json')) == 2")
    assert done.returncode == 0, done.stdout


def test_stages_and_own_code_get_what_they_import(built):
    Path("mine.py").write_text("import arckit as ak\n\nsolve = lambda task: ak.Arc1D()")
    add_cell("arckit.lab.misses, arckit.plots.task")
    stages = [{}, {"preset": "hrm"}, {"preset": "programs", "model": "/kaggle/input/chat"}]
    stages.append({"settings": {"solver": "mine.py:solve"}})
    build_and_check("--stages", write("stages.json", stages))
    solvers = {"llm/solver.py", "hrm/solver.py", "programs/solver.py"}
    assert solvers | {"generators/arc1d.py", "lab/misses.py", "plots.py"} <= carried()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], ["--preset", "hrm"], ["--preset", "programs"], ["--stages", "stages.json"]]
)
def test_every_carried_module_can_be_imported(built, options):
    write("stages.json", [{}, {"preset": "hrm"}, {"preset": "programs"}])
    build(*options)
    done = unpack("empty", IMPORT_ALL)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", arckit.__all__)
def test_every_public_name_can_be_used(name):
    file = Path(inspect.getfile(getattr(arckit, name))).relative_to(ROOT / "arckit").as_posix()
    assert file in needed_by(f"import arckit\narckit.{name}")
    assert file in needed_by(f"from arckit import {name} as other")
    assert file in needed_by("from arckit import *")
    assert file in needed_by("import arckit\ngetattr(arckit, input())")


@pytest.mark.parametrize(
    ("program", "file"),
    [
        ("import arckit\narckit.solve([])", "llm/solver.py"),
        ("from arckit.hrm import experiment", "hrm/solver.py"),
        ("from arckit import solve", "llm/solver.py"),
        ("import arckit.hrm.curriculum", "hrm/curriculum.py"),
        ("def f():\n    from arckit.llm import pretraining", "llm/pretraining/__init__.py"),
        ("import importlib\nimportlib.import_module('arckit.plots')", "plots.py"),
        ("from arckit import kaggle as k\nk.build_wheelhouse('.')", "kaggle/wheelhouse.py"),
        ("import arckit\narckit.solve([], preset='hrm-small')", "hrm/solver.py"),
        ("import arckit\narckit.solve([], settings={'solver': 'programs'})", "programs/child.py"),
    ],
)
def test_other_ways_to_reach_a_module(program, file):
    assert file not in needed_by("import arckit")
    assert file in needed_by(program)
