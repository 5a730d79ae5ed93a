"""A kernel carries only those files of arckit that its code can reach.

The code reaches a module by importing it, by naming it in a string, or through an attribute that a
package loads lazily from its table `_LAZY`. Nothing is run to find this out.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from arckit.presets import PRESETS, configure
from arckit.run.solvers import SOLVERS, describe_solver
from arckit.solver import Description

PACKAGE = Path(__file__).parents[2]
_MODULE_IN_TEXT = re.compile(r"(arckit(?:\.\w+)+)(?::\w+)?")
_FILE_IN_TEXT = re.compile(r"[\w-]+\.(py|txt|json|html|css|js)")
# Only a score needs them, to tell which generated tasks a model has seen.
_GENERATORS = "arckit.generators"
# A plain kernel never calls the functions that import these, so it does without them.
_NOT_PLAIN = (
    # These serve stages, the user's own code, or work in the calling process.
    "arckit.llm.saving",
    "arckit.llm.search_tree",
    "arckit.run.staged",
    "arckit.run.inline",
    "arckit.run.watch",
    "arckit.run.weights",
    "arckit.support.imports",
    "arckit.support.named_code",
    "arckit.support.outline",
    "arckit.support.own_settings",
    "arckit.support.pickling",
    # These read tasks other than the competition's hidden ones.
    "arckit.kaggle.evaluation",
    "arckit.tasks.archives",
    "arckit.tasks.reader",
)
# The HRM may read further tasks to train on, and a run records the files of a chat model.
_FOR_OTHER_SOLVERS = ("arckit.tasks.reader", "arckit.run.watch")


def library_files(
    programs: Iterable[str | bytes],
    solvers: Iterable[Description],
    is_evaluation: bool = False,
    is_plain: bool = False,
) -> list[Path]:
    """Return the files that the user's programs and these solvers need.

    With `is_plain`, the programs do nothing but run one built-in solver in worker processes.
    """
    waiting = ["arckit", *_entry_points(programs, solvers)]
    if is_evaluation:
        waiting += _submodules(_GENERATORS)
        waiting += _submodules("arckit.tasks")  # A dataset may hold its tasks in any form.

    reached = set()
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += _reached_through(name, is_plain)
    modules = reached & _modules().keys()
    return sorted({file for module in modules for file in _files_of(module)})


def _entry_points(programs: Iterable[str | bytes], solvers: Iterable[Description]) -> Iterator[str]:
    """Yield the dotted names that the programs and the solvers use directly."""
    solvers = list(solvers)
    for program in programs:
        try:
            tree = ast.parse(program)
        except (SyntaxError, ValueError):  # An included file may be just data.
            continue
        yield from _used_names(tree, package="")
        yield from _named_modules(_strings(tree))
        solvers += _named_solvers(tree)
    for solver in solvers:
        yield type(solver).__module__
        yield solver.solver.partition(":")[0]
        if solver.name != "llm":
            yield from _FOR_OTHER_SOLVERS


@cache
def _reached_through(name: str, is_plain: bool) -> list[str]:
    """Return the dotted names that are used as soon as this one is."""
    parent, _, attribute = name.rpartition(".")
    names = [parent] if parent else []
    if name in _modules():
        return names + list(_used_by_module(name, is_plain))
    lazy = _lazy_attributes(parent)
    if attribute == "*":
        return names + list(lazy.values())
    return [*names, lazy[attribute]] if attribute in lazy else names


def _used_by_module(module: str, is_plain: bool) -> Iterator[str]:
    tree = _parse(module)
    spared = [other for other in _NOT_PLAIN if is_plain and not _needs(module, other)]
    for name in _used_names(tree, _package_of(module)):
        if not any(_is_within(name, other) for other in spared):
            yield name
    if module == "arckit.run.solve" and not is_plain:
        yield "arckit.run.own"  # A cell may give it any function as the solver.
    if not _lazy_attributes(module):
        # A string like `module:Class` names a solver, which is loaded only if it is chosen.
        yield from _named_modules(text for text in _strings(tree) if ":" not in text)
    for package in _packages_chosen_from(tree, module):
        if package != _GENERATORS:
            yield from _submodules(package)


def _needs(module: str, other: str) -> bool:
    """Say whether the module imports the other one at its top, and so cannot load without it."""
    for statement in _parse(module).body:
        for name, _, _ in _imports(statement, _package_of(module)):
            if _is_within(name, other):
                return True
    return False


def _is_within(name: str, module: str) -> bool:
    return name == module or name.startswith(f"{module}.")


def _used_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield each dotted name within arckit that the code imports or takes as an attribute.

    A name that is used as a whole, as in `getattr(arckit, name)`, may give any of its attributes.
    That is written `arckit.*`.
    """
    nodes = list(_running_nodes(tree))
    origins = {"arckit": "arckit"}
    for node in nodes:
        for imported, variable, origin in _imports(node, package):
            if _is_within(imported, "arckit"):
                origins[variable] = origin
                yield imported

    inner_parts = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute) and node not in inner_parts:
            variable, *attributes = ast.unparse(node).split(".")
            if variable in origins:
                yield ".".join([origins[variable], *attributes, "*"])


def _imports(node: ast.AST, package: str) -> Iterator[tuple[str, str, str]]:
    """For an import, yield each dotted name, the variable that it sets, and what that holds."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            origin = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.name, alias.asname or origin, origin
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        module = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            imported = f"{module}.{alias.name}"
            yield imported, alias.asname or alias.name, imported


def _running_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Walk the tree, but not into the body of an `if TYPE_CHECKING`."""
    yield node
    skipped = []
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        skipped = node.body
    for child in ast.iter_child_nodes(node):
        if child not in skipped:
            yield from _running_nodes(child)


@cache
def _lazy_attributes(module: str) -> dict[str, str]:
    """Read the table from which a package's `__getattr__` imports each attribute, if it has one."""
    if module not in _modules():
        return {}
    for statement in _parse(module).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="_LAZY")], value=table):
                origins = ast.literal_eval(table)
                return {name: origin.replace(":", ".") for name, origin in origins.items()}
    return {}


def _packages_chosen_from(tree: ast.AST, module: str) -> Iterator[str]:
    """Find the calls like `import_module(f"arckit.package.{name}")`, and yield their packages."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=function, args=[ast.JoinedStr(values=[start, *_]), *_]):
                if not ast.unparse(function).endswith("import_module"):
                    continue
                if isinstance(start, ast.Constant):
                    yield str(start.value).rpartition(".")[0]
                else:  # It begins with `__name__` or `__package__`.
                    yield _package_of(module)


def _submodules(package: str) -> list[str]:
    return [name for name in _modules() if name.rpartition(".")[0] == package]


def _named_modules(strings: Iterable[str]) -> Iterator[str]:
    for text in strings:
        match = _MODULE_IN_TEXT.fullmatch(text)
        if match:
            yield match[1]


def _named_solvers(tree: ast.AST) -> Iterator[Description]:
    """Find the solvers that the user's code names, as in `preset="hrm"` or `arckit.hrm`."""
    subpackages = {name.split(".")[1] for name in _used_names(tree, package="") if "." in name}
    for text in _strings(tree) | subpackages:
        if text in PRESETS:
            yield describe_solver(configure(text))
        if text in SOLVERS:
            yield describe_solver(configure(settings={"solver": text}))
    if any(map(_may_start_a_run, ast.walk(tree))):
        yield describe_solver(configure())


def _may_start_a_run(node: ast.AST) -> bool:
    """Find the uses of `solve` and `sweep`, which take the default solver if none is named."""
    match node:
        case ast.Call(func=ast.Attribute(attr=name)) | ast.alias(name=name):
            return name in ("solve", "sweep")
    return False


@cache
def _files_of(module: str) -> list[Path]:
    """Return the module's file, and each text file beside it whose name it has in a string."""
    file = _modules()[module]
    strings = _strings(_parse(module))
    named = [file.with_name(text) for text in strings if _FILE_IN_TEXT.fullmatch(text)]
    return [file, *filter(Path.is_file, named)]


def _strings(tree: ast.AST) -> set[str]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {value for value in constants if isinstance(value, str)}


@cache
def _modules() -> dict[str, Path]:
    """Return the file of each of arckit's modules, by its dotted name."""
    files = {}
    for file in PACKAGE.rglob("*.py"):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        files[".".join(["arckit", *parts]).removesuffix(".__init__")] = file
    return files


def _package_of(module: str) -> str:
    is_package = _modules()[module].name == "__init__.py"
    return module if is_package else module.rpartition(".")[0]


@cache
def _parse(module: str) -> ast.Module:
    return ast.parse(_modules()[module].read_bytes())
