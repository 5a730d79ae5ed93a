"""A run must know a little of the user's code before any of it runs, and reads that from it."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from arckit.support.own_settings import METHODS, OUR_ARGUMENTS, settings_taken_by

_Module = dict[str, ast.AST]  # what each of its names stands for


class Outline(NamedTuple):
    parameters: set[str]  # to which an own setting may go
    bases: set[str]  # the names of the classes from which a class descends


def outline_of(thing: Any) -> Outline:
    bases = {base.__name__ for base in getattr(thing, "__mro__", ())}
    return Outline(settings_taken_by(thing), bases)


def outline_in(sources: Iterable[bytes], name: str) -> Outline:
    """Follow a name of the first module through imports, assignments and base classes."""
    modules = [dict(_definitions(ast.parse(source))) for source in sources]
    lineage = _reachable(name, modules, through_calls=False)
    parts = _reachable(name, modules, through_calls=True)
    parameters = {parameter for node in parts for parameter in _parameters(node)}
    return Outline(parameters - OUR_ARGUMENTS, set(filter(None, map(_name_in, lineage))))


def _definitions(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, node
        case ast.alias():
            yield node.asname or node.name, node
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
            yield name, value
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _definitions(child)


def _reachable(name: str, modules: list[_Module], through_calls: bool) -> set[ast.AST]:
    """With `through_calls`, `partial(solve)` leads to `solve`, and `Border()` to `Border`."""
    reached: set[ast.AST] = set()
    waiting: list[tuple[ast.AST, _Module]] = [(ast.Name(name), modules[0])]
    while waiting:
        node, module = waiting.pop()
        if node in reached:
            continue
        reached.add(node)
        match node:
            case ast.Name(id=own) if own in module:
                waiting.append((module[own], module))
            case ast.Name(id=foreign) | ast.Attribute(attr=foreign) | ast.alias(name=foreign):
                others = (other for other in modules if other is not module and foreign in other)
                waiting += [(other[foreign], other) for other in others]
            case ast.ClassDef(bases=bases):
                waiting += [(base, module) for base in bases]
            case ast.Call(func=function, args=arguments) if through_calls:
                waiting += [(part, module) for part in (function, *arguments)]
    return reached


def _name_in(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", None)


def _parameters(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef(args=arguments) | ast.Lambda(args=arguments):
            return {argument.arg for argument in arguments.args + arguments.kwonlyargs}
        case ast.ClassDef(body=members, decorator_list=decorators):
            names = set()
            for member in members:
                match member:
                    case ast.AnnAssign(ast.Name(field)) if decorators:  # as of a dataclass
                        names.add(field)
                    case ast.FunctionDef(name) if name in (*METHODS, "__init__", "__call__"):
                        names |= _parameters(member).difference(METHODS.get(name, ()))
            return names
    return set()
