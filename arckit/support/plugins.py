"""A setting may be the user's own code: `file.py:name`, `module:name`, or the object itself.

Reading such a setting runs nothing. It records the code, so that a restarted worker gets the same,
and hashes it, so that changed code is a different job.
"""

import hashlib
import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import PlainValidator, ValidationInfo

from arckit.support.errors import InputError, one_line
from arckit.support.libraries import is_library

_first_digests: dict[str, str] = {}  # of objects, by their digest after they have run here


class Plugin(str):
    """As text this is a name and a hash, and a run folder stores nothing else of it."""

    files: set[str]  # a mistake in these is the user's
    root: Path | None = None  # the folder from which a named file imports its helpers
    parameters: set[str]  # to which an own setting may go, as far as that shows without loading
    bases: set[str]  # the names of the classes from which it descends
    settings: Mapping[str, Any] = {}  # `my.*`, by name
    _loader: Callable[[], Any]
    _object: Any = None

    def load(self) -> Any:
        if self._object is None:
            try:
                self._object = self._loader()
            except (Exception, SystemExit) as error:
                raise InputError(mistake(error, [self]) or one_line(error)) from error
        return self._object

    @cached_property
    def function(self) -> Any:
        """This is the code with the user's own settings filled in."""
        return self._with_settings(self.load())

    @cached_property
    def instance(self) -> Any:
        """This is the same, but a class has been built without arguments."""
        if not inspect.isclass(self.load()):
            return self.function
        check_signature(self.function, "__init__()")
        return self._with_settings(self.function())

    def loaded_parameters(self) -> set[str]:
        from arckit.support.own_settings import settings_taken_by

        return settings_taken_by(self.load())

    def _with_settings(self, thing: Any) -> Any:
        from arckit.support.own_settings import with_settings

        return with_settings(thing, self.settings)

    @cached_property
    def results(self) -> dict[Any, Any]:
        """Those who call the code may remember here what it gave."""
        return {}

    def given(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy that has these own settings."""
        other = type(self)(self)
        vars(other).update(self.__getstate__(), _object=self._object, settings=settings)
        return other

    def accept_own_changes(self) -> None:
        """Call this after it has run in this process, where it may have filled a cache, say."""
        if self.root is None and self._object is not None:
            changed = _from_object(self._object)
            _first_digests[changed.rpartition("#")[2]] = self.rpartition("#")[2]

    def __getstate__(self) -> dict[str, Any]:
        loaded = ("_object", "function", "instance", "results")
        return {name: value for name, value in vars(self).items() if name not in loaded}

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


def _with_own_settings(given: Any, info: ValidationInfo) -> Plugin:
    """`override` passes the settings `my.*` as the context, if the configuration has them."""
    plugin = as_plugin(given)
    return plugin.given(info.context) if info.context else plugin


def _name_or_plugin(given: Any, info: ValidationInfo) -> Any:
    is_built_in = type(given) is str and ":" not in given
    return given if is_built_in else _with_own_settings(given, info)


OwnCode = Annotated[Plugin, PlainValidator(_with_own_settings)]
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
    while isinstance(function, partial):
        function = function.func
    method = getattr(function, "__init__" if inspect.isclass(function) else "__call__", None)
    code = getattr(inspect.unwrap(function), "__code__", None) or getattr(method, "__code__", None)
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
    from arckit.support.outline import outline_of
    from arckit.support.pickling import pack, unpack  # few programs need cloudpickle

    name = getattr(given, "__name__", type(given).__name__)
    try:
        packed = pack(given)
    except Exception as error:
        raise InputError(f"{name} cannot be sent to a worker ({one_line(error)})") from None
    digest = packed.digest[:12]
    plugin = Plugin(f"{name}#{_first_digests.get(digest, digest)}")
    plugin.files = packed.files
    plugin.parameters, plugin.bases = outline_of(given)
    plugin._loader = partial(unpack, packed.data)
    plugin._object = given if packed.is_whole else None
    return plugin


def _from_name(text: str) -> Plugin:
    from arckit.support.imports import read_with_imports
    from arckit.support.named_code import find_module, load_name, refuse_typo
    from arckit.support.outline import outline_in

    target, _, name = text.rpartition(":")
    if not target or not name.isidentifier():
        raise InputError("expected file.py:name or module:name")
    module = "" if target.endswith(".py") else target
    path = find_module(module) if module else Path(target).expanduser().resolve()
    if not path or not path.is_file():
        raise InputError(f"found no {'module' if module else 'file'} {target}")
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    root = path.parents[len(package.split(".")) if package else 0]
    sources = read_with_imports([path], root)
    refuse_typo(name, path, sources[path])

    digest = hashlib.sha256(b"".join(sources.values())).hexdigest()[:12]
    plugin = Plugin(f"{module or path.name}:{name}#{digest}")
    plugin.files = set(map(str, sources))
    plugin.root = root
    plugin.parameters, plugin.bases = outline_in(sources.values(), name)
    plugin._loader = partial(load_name, name, path, sources[path], root, package)
    return plugin
