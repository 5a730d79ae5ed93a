import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT

# From the top down. Parts on one line do not import each other.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"kaggle", "lab"},
    {"run", "plots"},
    {"llm", "prompting", "programs", "hrm"},
    {"chat"},
    {"neural", "pictures"},
    {"solver", "ranking", "submission", "format"},
    {"candidates", "presets", "search", "constraint"},
    {"config"},
    {"generators"},
    {"augmentations"},
    {"tasks"},
    {"support"},
]
OPTIONAL = {"run", "kaggle", "lab", "hrm", "prompting", "programs", "chat", "generators", "cli"}
SOURCES = sorted((ROOT / "arckit").rglob("*.py"))
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_and_torch_stays_with_the_model():
    for path in SOURCES:
        part = path.relative_to(ROOT / "arckit").parts[0].removesuffix(".py")
        for package, *inside in imports(path):
            if package == "arckit" and inside and inside[0] != part:
                assert DEPTH[inside[0]] > DEPTH[part], f"{path} imports {inside[0]}"
                assert part != "search" or inside[0] == "support", f"{path} may know of grids"
            assert package != "torch" or part in ("llm", "hrm", "neural"), path


def test_no_modules_import_each_other_in_a_circle():
    modules = {p.with_suffix("").relative_to(ROOT).parts: p for p in SOURCES}
    modules = {name[:-1] if name[-1] == "__init__" else name: p for name, p in modules.items()}

    def owner(name):
        return next(tuple(name[:n]) for n in range(len(name), 0, -1) if tuple(name[:n]) in modules)

    graph = {
        name: {owner(other) for other in imports(path) if other[0] == "arckit"}
        for name, path in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_class_name_exists_twice():
    trees = (ast.parse(path.read_text()) for path in SOURCES)
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


LIBRARY = """
pair = arckit.Pair([[1]], [[2]])
task = arckit.Task("t", [pair], [pair])
model = arckit.load_model(settings={"train.sequences": 4})
model.finetune(task)
model.score(task, [each.grid for each in model.search(task)])
"""
SUPERVISOR = """
import arckit.cli, arckit.lab
run = arckit.solve(arckit.Arc1D().tasks(1), settings={"train.enabled": False})
assert run.report["tasks_answered"] == 1
"""


@pytest.mark.parametrize(
    ("program", "unloaded"),
    [("", {"torch", "llm", *OPTIONAL}), (LIBRARY, OPTIONAL), (SUPERVISOR, {"torch"})],
    ids=["import", "library", "supervisor"],
)
def test_a_program_loads_only_what_it_uses(program, unloaded):
    command = [
        sys.executable,
        "-c",
        f"import gc, sys, arckit\ngc.disable()\n{program}\nprint(*sys.modules)",
    ]
    modules = subprocess.check_output(command, text=True).split()
    assert {name.removeprefix("arckit.") for name in modules} & unloaded == set()
