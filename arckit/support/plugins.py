"""The user's own code as a setting: `file.py:name`, `module:name`, or the object itself.

Reading the setting runs nothing. It records the code, so that a restarted worker gets the same,
and hashes it, so that changed code is a different job.
"""

import difflib
import dis
import hashlib
import inspect
import io
import marshal
import pickle
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any

import cloudpickle
from pydantic import PlainValidator

from arckit.support.errors import InputError, one_line
from arckit.support.settings import unknown

_LIBRARIES = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[1]}/")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_INCIDENTAL = re.compile(r"__(dict|doc|weakref|slotnames|annotations)__|_abc_impl")  # in a class
_Parts = tuple[str, bytes, set[str], Callable[[], Any]]  # name, what to hash, files, loader


class Plugin(str):
    """As text it is a name and a hash, and that text is all that a run folder stores."""

    files: set[str]  # in which a mistake is the user's
    _load: Callable[[], Any]

    @cache  # noqa: B019 - its text has the hash, so equal plug-ins are the same code
    def load(self) -> Any:
        try:
            return self._load()
        except (Exception, SystemExit) as error:
            raise InputError(mistake(error, [self]) or one_line(error)) from error


def as_plugin(given: Any) -> Plugin:
    if isinstance(given, Plugin):
        return given
    try:
        name, digest, files, load = (_named if isinstance(given, str) else _pickled)(given)
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    plugin = Plugin(f"{name}#{hashlib.sha256(digest).hexdigest()[:12]}")
    plugin.files, plugin._load = files, load
    return plugin


def _name_or_plugin(given: Any) -> Any:
    return given if type(given) is str and ":" not in given else as_plugin(given)


OwnCode = Annotated[Plugin, PlainValidator(as_plugin)]
NameOrCode = Annotated[str, PlainValidator(_name_or_plugin)]


def mistake(error: BaseException, plugins: Iterable[Plugin]) -> str | None:
    """The error with its file and line, if it came through the code of one of these."""
    files = {file for plugin in plugins for file in plugin.files}
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
    if not frames:
        return None
    return f"{_place(frames[-1].filename, frames[-1].lineno, frames[-1].name)}: {one_line(error)}"


def defined_at(function: Any) -> str:
    """For a message about what a function takes or returns."""
    if code := getattr(function, "__code__", None):
        return _place(code.co_filename, code.co_firstlineno, code.co_name)
    return repr(function)


def check_signature(function: Any, form: str) -> None:
    """`form` is a call as the docs write it, such as `solve(task)`."""
    try:
        inspect.signature(function).bind(*re.findall(r"\w+", form)[1:])
    except (TypeError, ValueError):
        raise InputError(f"{defined_at(function)}: expected a function {form}") from None


def imported_files(code: CodeType, root: Path) -> set[Path]:
    """The user's files that this code imports, however deeply, if it runs in `root`."""
    return set(_sources(_imports(code, root), root))


def _place(file: str, line: int | None, function: str) -> str:
    return f"{'notebook cell' if 'ipykernel_' in file else file}, line {line}, in {function}"


def _named(text: str) -> _Parts:
    target, _, name = text.rpartition(":")
    if not target or not name.isidentifier():
        raise InputError("expected file.py:name or module:name")
    module = "" if target.endswith(".py") else target
    path = _module_file(module) if module else Path(target).expanduser().resolve()
    if not path or not path.is_file():
        raise InputError(f"found no {'module' if module else 'file'} {target}")
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    sources = _sources([path], root := path.parents[len(package.split(".")) if package else 0])
    defined = compile(sources[path], path, "exec").co_names
    if name.encode() not in sources[path] and difflib.get_close_matches(name, defined, cutoff=0.75):
        raise InputError(f"{path}: {unknown('name', name, defined)}")  # a typo, found without a run
    load = partial(_attribute, path, sources[path], root, package, name)
    return f"{module or path.name}:{name}", b"".join(sources.values()), set(map(str, sources)), load


def _module_file(module: str) -> Path | None:
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    for path in (Path(f"{module.replace('.', '/')}{end}") for end in (".py", "/__init__.py")):
        if path.is_file():  # the `arckit` command lacks the working directory on its path
            return path.resolve()
    spec = find_spec(module.partition(".")[0]) and find_spec(module)
    return Path(spec.origin) if spec and spec.origin else None


def _sources(paths: Iterable[Path], root: Path) -> dict[Path, bytes]:
    """These files and those of the user's that they import, however deeply."""
    sources, waiting = {}, list(paths)
    while waiting:
        if (file := waiting.pop()) not in sources:
            sources[file] = file.read_bytes()
            waiting += _imports(compile(sources[file], file, "exec"), root)
    return sources


def _imports(code: CodeType, root: Path) -> Iterator[Path]:
    steps = list(_instructions(code))
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and step.argval.partition(".")[0] != "arckit":
            near = Path(code.co_filename).parents[level.argval - 1 : level.argval]
            for path, name in product(near or [root, *map(Path, sys.path)], names.argval or [""]):
                for part in f"{step.argval}.{name}".split("."):
                    files = path / f"{part}.py", (path := path / part) / "__init__.py"
                    yield from (f.resolve() for f in files if not is_library(f) and f.is_file())


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opname != "EXTENDED_ARG":
            yield step


def is_library(file: object) -> bool:
    return str(file).startswith(_LIBRARIES) or bool(re.search("/(site|dist)-packages/", str(file)))


def _attribute(path: Path, source: bytes, root: Path, package: str, name: str) -> Any:
    if name not in (defined := vars(_run(path, source, root, package))):
        raise InputError(f"{path}: {unknown('name', name, defined)}")
    return defined[name]


@cache
def _run(path: Path, source: bytes, root: Path, package: str) -> ModuleType:
    sys.path.append(str(root))
    module = sys.modules[f"own_{path.stem}"] = ModuleType(f"own_{path.stem}")
    module.__file__, module.__package__ = str(path), package
    exec(compile(source, path, "exec"), vars(module))
    return module


def _pickled(given: Any) -> _Parts:
    name = getattr(given, "__name__", type(given).__name__)
    try:
        _Pickler(pickled := io.BytesIO()).dump(given)
        (hasher := _Hasher(essence := io.BytesIO())).dump(given)
    except Exception as error:
        raise InputError(f"{name} cannot be sent to a worker ({one_line(error)})") from None
    return name, essence.getvalue(), hasher.files, partial(pickle.loads, pickled.getvalue())


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, CodeType):  # cloudpickle would drop its file's name
            return marshal.loads, (marshal.dumps(thing),)
        if hasattr(type(thing), "cache_info") and thing.__module__ == "__main__":
            return cache, (thing.__wrapped__,)
        return super().reducer_override(thing)


class _Hasher(_Pickler):
    """Leaves out what differs when the same cells run again, such as their temporary files."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files, self._seen = set[str](), set[object]()

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, set | frozenset):
            return sorted(thing, key=repr)
        if hasattr(type(thing), "detach"):  # a tensor's pickle has its address
            return thing.detach().cpu().double().numpy()
        if isinstance(thing, CodeType):
            self.files |= set() if is_library(thing.co_filename) else {thing.co_filename}
            imported = self._read(_imports(thing, Path()))
            return thing.co_code, thing.co_consts, thing.co_names, imported
        if not isinstance(thing, ModuleType | FunctionType | type):
            return None
        module, name = inspect.getmodule(thing), getattr(thing, "__qualname__", thing.__name__)
        if thing in self._seen:
            return name
        self._seen.add(thing)
        if module and module.__spec__ and module.__name__ != "__main__" and "<" not in name:
            file = Path(getattr(module, "__file__", None) or "")  # the worker imports it
            is_own = file.suffix == ".py" and not is_library(file)
            return module.__name__, name, is_own and self._read([file])
        if isinstance(thing, FunctionType):
            names = (s.argval for s in _instructions(thing.__code__) if s.opname in _LOADS)
            used = {name: thing.__globals__.get(name) for name in names}
            return thing.__code__, thing.__defaults__, thing.__kwdefaults__, thing.__closure__, used
        members = {key: x for key, x in vars(thing).items() if not _INCIDENTAL.match(key)}
        return name, getattr(thing, "__bases__", ()), members

    def _read(self, files: Iterable[Path]) -> list[bytes]:
        self.files.update(map(str, sources := _sources(files, Path())))
        return list(sources.values())
