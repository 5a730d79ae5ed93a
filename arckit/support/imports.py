"""This file finds the user's own modules, and imports them anew."""

import ast
import importlib
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import product
from pathlib import Path
from types import CodeType, ModuleType

from arckit.support.libraries import is_library, usual_path


def own_modules() -> dict[str, ModuleType]:
    """Return the imported modules that come from the user's source files."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if _is_own_source(str(getattr(module, "__dict__", {}).get("__file__")))
        and name not in ("__main__", "__mp_main__")
    }


@cache
def _is_own_source(file: str) -> bool:
    return file.endswith(".py") and Path(file).is_absolute() and not is_library(file)


def outdated_modules(names: Iterable[str]) -> set[str]:
    """Return those of these modules whose file, or one that it imports, has been edited since."""
    files = {name: Path(str(module.__file__)).resolve() for name, module in own_modules().items()}
    edited = {file for name, file in files.items() if _is_edited(sys.modules[name])}
    if not edited:
        return set()
    outdated = set()
    for name in names:
        with suppress(OSError, SyntaxError):  # the worker will report that
            if edited.isdisjoint(read_with_imports([files[name]], files[name].parent)):
                continue
        outdated.add(name)
    return outdated


def _is_edited(module: ModuleType) -> bool:
    """Compare the source with the bytecode that Python cached, and with our own first look."""
    try:
        source = Path(str(module.__file__))
        status = source.stat()
        first_look = vars(module.__spec__).setdefault("_arckit_source", source.read_bytes())
    except (OSError, TypeError):  # it has no file or no spec, so it cannot be imported again
        return False
    with suppress(OSError, AttributeError, TypeError):
        header = Path(module.__cached__).read_bytes()[4:16]
        is_hash_based, mtime, size = struct.unpack("<III", header)
        is_comparable = not sys.dont_write_bytecode and not is_hash_based
        if is_comparable and (mtime, size) != (int(status.st_mtime), status.st_size):
            return True
    return bool(first_look != source.read_bytes())


def imported_files(source: str | bytes, file: Path, root: Path) -> set[Path]:
    """Return the user's files that this source imports, however deeply, if it runs in `root`."""
    return set(read_with_imports(_direct_imports(source, file, root), root))


def read_with_imports(files: Iterable[Path], root: Path) -> dict[Path, bytes]:
    """Read these files and those of the user's that they import. Stored hashes need this order."""
    sources: dict[Path, bytes] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        if file not in sources:
            sources[file] = file.read_bytes()
            waiting += _direct_imports(sources[file], file, root)
    return sources


def _direct_imports(source: str | bytes, file: Path, root: Path) -> Iterator[Path]:
    nodes = ast.walk(ast.parse(source, file))
    statements = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    folders = [root, *map(Path, usual_path())]
    for statement in sorted(statements, key=lambda node: (node.lineno, node.col_offset)):
        names = [alias.name for alias in statement.names]
        if isinstance(statement, ast.Import):
            for name in names:
                yield from _module_files(folders, [name])
        else:
            package = file.parents[statement.level - 1 : statement.level]
            members = [f"{statement.module or ''}.{name}" for name in names]
            yield from _module_files(package or folders, members)


def _module_files(folders: Sequence[Path], dotted_names: Sequence[str]) -> Iterator[Path]:
    for folder, name in product(folders, dotted_names):
        if name.partition(".")[0] == "arckit":
            continue
        for part in name.split("."):
            files = [folder / f"{part}.py", folder / part / "__init__.py"]
            yield from (file.resolve() for file in files if not is_library(file) and file.is_file())
            folder /= part


class _SourceLoader(SourceFileLoader):
    """Python's cached bytecode would miss an edit of the same size within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _SourceFinder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader and not is_library(spec.origin):
            spec.loader = _SourceLoader(name, spec.loader.path)
        if spec is None:  # a run records that the module is missing, as it may be there next time
            for folder in path or sys.path:
                sys.audit("open", Path(folder, f"{name.rpartition('.')[2]}.py"), "r", 0)
        return spec


_FINDER = _SourceFinder()


@contextmanager
def fresh_imports() -> Iterator[None]:
    """Within this block, the user's modules are imported anew from their files, once each."""
    if _FINDER in sys.meta_path:
        yield
        return
    hidden = {name: sys.modules.pop(name) for name in own_modules()}
    importlib.invalidate_caches()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _FINDER)
    try:
        yield
    finally:
        sys.meta_path.remove(_FINDER)
        for name in own_modules():
            del sys.modules[name]
        sys.modules.update(hidden)
