import ast
import subprocess
import sys

from helpers import ROOT

# From the top down. Parts on one line do not import each other.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__", "kaggle", "lab"},
    {"run", "plots"},
    {"llm", "prompting", "hrm", "pictures"},
    {"neural", "presets"},
    {"config"},
    {"answers"},
    {"tasks", "manifest"},
    {"settings", "files", "seeds", "progress", "table"},
    {"errors"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_and_torch_stays_with_the_model():
    for path in (ROOT / "arckit").rglob("*.py"):
        part = path.relative_to(ROOT / "arckit").parts[0].removesuffix(".py")
        for package, *inside in imports(path):
            if package == "arckit" and inside[0] != part:
                assert DEPTH[inside[0]] > DEPTH[part], f"{path} imports {inside[0]}"
            assert package != "torch" or part in ("llm", "hrm", "neural"), path
            if path.parent.name == "search" and package == "arckit":
                assert inside[:2] == ["llm", "search"] or DEPTH[inside[0]] > DEPTH["tasks"], path


def test_the_supervising_process_never_loads_torch():
    program = """
import sys, arckit, arckit.cli
run = arckit.solve(arckit.Arc1D().tasks(1), settings={"train.enabled": False})
assert run.report["tasks_answered"] == 1 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
