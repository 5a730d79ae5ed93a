"""A run must know a little of the user's code before any of it runs, and reads that from it."""

import ast
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from arckit.support.own_settings import methods_of, parameters_of


class Outline(NamedTuple):
    parameters: set[str]  # of a function, or of a class and its methods
    bases: set[str]  # the names of the classes from which a class descends


def outline_of(thing: Any) -> Outline:
    kind = thing if inspect.isclass(thing) else type(thing)
    functions = [thing, *methods_of(kind).values()]
    parameters = {name for function in functions for name in parameters_of(function)}
    return Outline(parameters, {base.__name__ for base in getattr(thing, "__mro__", ())})


def outline_in(sources: Iterable[bytes], name: str) -> Outline:
    """Follow a name through the imports, assignments and base classes of these modules."""
    definitions: dict[str, list[ast.AST]] = defaultdict(list)
    for source in sources:
        for defined, node in _definitions(ast.parse(source)):
            definitions[defined].append(node)

    bases = _reachable(name, definitions, through_calls=False)
    parts = _reachable(name, definitions, through_calls=True)
    nodes = [node for part in parts for node in definitions[part]]
    return Outline({parameter for node in nodes for parameter in _parameters(node)}, bases)


def _definitions(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yield each name that a module defines, with what it stands for."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, node
        case ast.alias(name=original, asname=str(name)):
            yield name, ast.Name(original)
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
            yield name, value
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _definitions(child)


def _reachable(name: str, definitions: dict[str, list[ast.AST]], through_calls: bool) -> set[str]:
    """With `through_calls`, `partial(solve)` leads to `solve`, and `Border()` to `Border`."""
    reached: set[str] = set()
    waiting: list[ast.AST] = [ast.Name(name)]
    while waiting:
        match waiting.pop():
            case ast.Name(id=other) | ast.Attribute(attr=other) if other not in reached:
                reached.add(other)
                waiting += definitions[other]
            case ast.ClassDef(bases=bases):
                waiting += bases
            case ast.Call(func=function, args=arguments) if through_calls:
                waiting += [function, *arguments]
    return reached


def _parameters(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(args=arguments) | ast.Lambda(args=arguments):
            yield from (argument.arg for argument in arguments.args + arguments.kwonlyargs)
        case ast.ClassDef(body=members, decorator_list=decorators):
            for member in members:
                if isinstance(member, ast.AnnAssign) and decorators:  # a dataclass's field
                    yield ast.unparse(member.target)
                if isinstance(member, ast.FunctionDef):
                    yield from _parameters(member)
