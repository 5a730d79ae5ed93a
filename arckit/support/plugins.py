"""A setting may be the user's own code: `file.py:name`, `module:name`, or the object itself.

Reading such a setting runs nothing. It records the code, so that a restarted worker gets the same,
and hashes it, so that changed code is a different job.
"""

import difflib
import hashlib
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Self

from pydantic import PlainValidator

from arckit.support.errors import InputError, one_line, unknown
from arckit.support.imports import add_root, fresh_imports, is_library, read_with_imports

_first_digests: dict[str, str] = {}  # of objects, by their digest after they have run here


class Plugin(str):
    """As text this is a name and a hash, and a run folder stores nothing else of it."""

    files: set[str]  # a mistake in these is the user's
    root: Path | None = None  # the folder from which a named file imports its helpers
    _loader: Callable[[], Any]
    _object: Any = None

    def load(self) -> Any:
        if self._object is None:
            try:
                self._object = self._loader()
            except (Exception, SystemExit) as error:
                raise InputError(mistake(error, [self]) or one_line(error)) from error
        return self._object

    def accept_own_changes(self) -> None:
        """Call this after it has run in this process, where it may have filled a cache, say."""
        if self.root is None and self._object is not None:
            changed = _from_object(self._object)
            _first_digests[changed.rpartition("#")[2]] = self.rpartition("#")[2]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_object": None}

    def __deepcopy__(self, memo: object) -> Self:
        return self


def as_plugin(given: Any) -> Plugin:
    if isinstance(given, Plugin):
        return given
    if not isinstance(given, str):
        return _from_object(given)
    try:
        return _from_name(given)
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from None


def _name_or_plugin(given: Any) -> Any:
    is_built_in = type(given) is str and ":" not in given
    return given if is_built_in else as_plugin(given)


OwnCode = Annotated[Plugin, PlainValidator(as_plugin)]
NameOrCode = Annotated[str, PlainValidator(_name_or_plugin)]


def mistake(error: BaseException, plugins: Iterable[Plugin]) -> str | None:
    """Return the error with its file and line, if it came through the code of one of these."""
    files = {file for plugin in plugins for file in plugin.files}
    frames = traceback.extract_tb(error.__traceback__)
    if not any(frame.filename in files for frame in frames):
        return None
    own = [f for f in frames if f.filename in files or _is_own_file(f.filename)]
    return f"{_place(own[-1].filename, own[-1].lineno, own[-1].name)}: {one_line(error)}"


def defined_at(function: Any) -> str:
    """Return a function's place, for a message about what it takes or returns."""
    code = getattr(function, "__code__", None)
    return _place(code.co_filename, code.co_firstlineno, code.co_name) if code else repr(function)


def check_signature(function: Any, form: str) -> None:
    """`form` is a call as the docs write it, such as `solve(task)`."""
    arguments = re.findall(r"\w+", form)[1:]
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        raise InputError(f"{defined_at(function)}: expected a function {form}") from None


def _is_own_file(file: str) -> bool:
    return not is_library(file) and Path(file).is_file()


def _place(file: str, line: int | None, function: str) -> str:
    return f"{'notebook cell' if 'ipykernel_' in file else file}, line {line}, in {function}"


def _from_object(given: Any) -> Plugin:
    from arckit.support.pickling import pack, unpack  # few programs need cloudpickle

    name = getattr(given, "__name__", type(given).__name__)
    try:
        packed = pack(given)
    except Exception as error:
        raise InputError(f"{name} cannot be sent to a worker ({one_line(error)})") from None
    digest = packed.digest[:12]
    plugin = Plugin(f"{name}#{_first_digests.get(digest, digest)}")
    plugin.files = packed.files
    plugin._loader = partial(unpack, packed.data)
    plugin._object = given if packed.is_whole else None
    return plugin


def _from_name(text: str) -> Plugin:
    target, _, name = text.rpartition(":")
    if not target or not name.isidentifier():
        raise InputError("expected file.py:name or module:name")
    module = "" if target.endswith(".py") else target
    path = _find_module(module) if module else Path(target).expanduser().resolve()
    if not path or not path.is_file():
        raise InputError(f"found no {'module' if module else 'file'} {target}")
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    root = path.parents[len(package.split(".")) if package else 0]
    sources = read_with_imports([path], root)
    _refuse_typo(name, path, sources[path])

    digest = hashlib.sha256(b"".join(sources.values())).hexdigest()[:12]
    plugin = Plugin(f"{module or path.name}:{name}#{digest}")
    plugin.files = set(map(str, sources))
    plugin.root = root
    plugin._loader = partial(_load_name, name, path, sources[path], root, package)
    return plugin


def _find_module(module: str) -> Path | None:
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    stem = module.replace(".", "/")
    for path in (Path(f"{stem}.py"), Path(stem, "__init__.py")):
        if path.is_file():  # the `arckit` command lacks the working directory on its path
            return path.resolve()
    spec = find_spec(module.partition(".")[0]) and find_spec(module)
    return Path(spec.origin) if spec and spec.origin else None


def _refuse_typo(name: str, path: Path, source: bytes) -> None:
    defined = compile(source, path, "exec").co_names
    if name.encode() not in source and difflib.get_close_matches(name, defined, cutoff=0.75):
        raise InputError(f"{path}: {unknown('name', name, defined)}")


def _load_name(name: str, path: Path, source: bytes, root: Path, package: str) -> Any:
    add_root(root)
    with fresh_imports():
        module = sys.modules.get(f"own_{path.stem}")
        if module is None or module.__file__ != str(path):  # else another setting has run it
            module = _run_module(path, source, package)
    if name not in vars(module):
        raise InputError(f"{path}: {unknown('name', name, vars(module))}")
    return vars(module)[name]


def _run_module(path: Path, source: bytes, package: str) -> ModuleType:
    module = ModuleType(f"own_{path.stem}")
    module.__file__ = str(path)
    module.__package__ = package
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module
