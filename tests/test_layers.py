import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

from helpers import ROOT

# From the top down. Parts on one line do not import each other.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__", "kaggle", "lab"},
    {"run", "plots"},
    {"llm", "prompting", "programs", "hrm"},
    {"neural", "chat"},
    {"search", "pictures"},
    {"solver", "ranking", "submission", "format"},
    {"candidates"},
    {"presets"},
    {"config"},
    {"augmentations", "generators"},
    {"tasks"},
    {"support"},
]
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
            assert package != "torch" or part in ("llm", "hrm", "neural", "lab"), path
            if path.parent.name == "search" and package == "arckit":
                is_plain = inside[:2] in (["llm", "search"], ["llm", "layers"])
                assert is_plain or inside[0] in ("neural", "support"), path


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


def test_the_supervising_process_never_loads_torch():
    program = """
import sys, arckit, arckit.cli, arckit.lab
run = arckit.solve(arckit.Arc1D().tasks(1), settings={"train.enabled": False})
assert run.report["tasks_answered"] == 1 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
