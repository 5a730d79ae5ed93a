"""`arckit sync`: each notebook is a pair of a script, `NAME.py`, and a notebook, `NAME.ipynb`.

File times say nothing after a git checkout. So the record `.synced/NAME.json` holds a hash of each
half as it was at the last sync, and the half that no longer fits its hash is the edited one.
"""

import ast
import re
import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from arckit.kaggle.entry.extras import import_extra
from arckit.support.errors import InputError, NewerFormat, one_line, printable
from arckit.support.files import read_as, replacing, write_versioned
from arckit.support.seeds import stable_hash

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
_SCRIPT_FORMAT = {"extension": ".py", "format_name": "percent"}
# jupytext notes in these how a script lays out a cell. They are never written as metadata.
_LAYOUT_KEYS = {"cell_marker", "lines_to_next_cell", "lines_to_end_of_cell_marker"}
_INDENTED_MAGIC_ASSIGNMENT = re.compile(r"^([ \t]+)(\w+ *= *[!%].*)", re.MULTILINE)
_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)


@dataclass(frozen=True)
class SyncRecord:
    """The hashes of a pair's halves. Neither depends on line ends, outputs or cell ids."""

    script: str
    notebook: str


class NotebookPair:
    """The two files of one notebook, of which one may be missing."""

    def __init__(self, half: Path) -> None:
        self.script = half.with_suffix(".py")
        self.notebook = half.with_suffix(".ipynb")
        self.record = half.parent / ".synced" / f"{half.stem}.json"

    def edited_half(self) -> Path | None:
        """Return the half that the other must follow, or None if they are in step."""
        if not self.notebook.exists():
            return self.script
        if not self.script.exists():
            return self.notebook

        before = self._read_record()
        now = self._hashes()
        if before == now:
            return None
        if before and before.notebook == now.notebook:
            return self.script
        if before and before.script == now.script:
            return self.notebook
        if _content(self.read_script()) == _content(read_notebook(self.notebook)):
            return None

        if before:
            cause = "both were edited since the last sync"
        else:
            cause = "no record of a sync says which was edited"
        raise InputError(
            f"{self.script} and {self.notebook} differ, and {cause}; "
            "`arckit sync --keep FILE` makes the other follow FILE, and saves a copy of it first"
        )

    def sync(self, source: Path | None) -> None:
        """Make the other half follow `source`, if there is one, and record the result."""
        if source == self.script:
            _update(self.notebook, self._script_as_notebook())
        elif source == self.notebook:
            _update(self.script, self._notebook_as_script())
        if not self.is_recorded():
            self.record.parent.mkdir(exist_ok=True)
            write_versioned(self.record, self._hashes(), indent=1)

    def read_script(self) -> Any:
        """Read the script, with those magics of the notebook that jupytext leaves as comments."""
        script = read_notebook(self.script)
        old_cells = read_notebook(self.notebook).cells if self.notebook.exists() else []
        old_code = "\n".join(cell.source for cell in old_cells if cell.cell_type == "code")
        magics = {
            f"{indent}# {assignment}": indent + assignment
            for indent, assignment in _INDENTED_MAGIC_ASSIGNMENT.findall(old_code)
        }
        for cell in script.cells:
            cell.source = "\n".join(magics.get(line, line) for line in cell.source.split("\n"))
        return script

    def is_recorded(self) -> bool:
        """Say whether neither half has changed since the last sync."""
        return self._read_record() == self._hashes()

    def _hashes(self) -> SyncRecord:
        read_notebook(self.script)  # A half that cannot be read is refused, and never followed.
        notebook = read_notebook(self.notebook)
        kernel = notebook.metadata.get("kernelspec", KERNELSPEC).get("name")
        return SyncRecord(
            script=stable_hash(_read_text(self.script).rstrip()),
            notebook=stable_hash([kernel, _content(notebook)]),
        )

    def _read_record(self) -> SyncRecord | None:
        try:
            return read_as(SyncRecord, self.record)
        except NewerFormat:
            raise
        except InputError:  # It is missing, or a merge has left conflict markers in it.
            return None

    def _script_as_notebook(self) -> str:
        """Return the text of a notebook with the script's cells and the old notebook's outputs."""
        notebook = self.read_script()
        notebook.metadata.setdefault("jupytext", {}).update(_metadata_filters(notebook))
        if self.notebook.exists():
            old = read_notebook(self.notebook)
            notebook.metadata.setdefault("kernelspec", old.metadata.get("kernelspec", KERNELSPEC))
            notebook = import_extra("jupytext.combine").combine_inputs_with_outputs(notebook, old)
        notebook.metadata.setdefault("kernelspec", KERNELSPEC)
        return str(import_extra("jupytext").writes(notebook, "ipynb")) + "\n"

    def _notebook_as_script(self) -> str:
        """Return the text of a script with the notebook's cells and the old script's header."""
        notebook = read_notebook(self.notebook)
        if self.script.exists():
            script = read_notebook(self.script)
        else:
            script = import_extra("nbformat").v4.new_notebook()
        text_format = _SCRIPT_FORMAT | _metadata_filters(script)
        script.cells = notebook.cells
        script.metadata["kernelspec"] = notebook.metadata.get("kernelspec", KERNELSPEC)
        return str(import_extra("jupytext").writes(script, text_format))


def sync(folder: Path = Path("notebooks"), keep: Sequence[Path] = ()) -> None:
    """Bring each pair into step. Each file in `keep` wins over its other half, whatever changed.

    A pair that cannot be synced is left as it is, and does not hold up the others.
    """
    pairs = find_pairs(folder)
    halves = {half.resolve() for pair in pairs for half in (pair.script, pair.notebook)}
    for path in keep:
        if not path.is_file() or path.resolve() not in halves:
            raise InputError(f"--keep: {path} is not a notebook's .py or .ipynb file in {folder}")

    kept = {path.resolve() for path in keep}
    problems = []
    for pair in pairs:
        try:
            _sync_pair(pair, kept)
        except InputError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"{pair.script}: cannot sync this pair ({one_line(error)})")
    if problems:
        raise InputError(". ".join(problems))


def find_pairs(folder: Path) -> list[NotebookPair]:
    """Return the folder's pairs. A script without cells is a module, and is not one of them."""
    scripts = {path for path in folder.glob("[!.]*.py") if re.search(rb"# ?%%", path.read_bytes())}
    scripts |= {path.with_suffix(".py") for path in folder.glob("[!.]*.ipynb")}
    if not scripts:
        raise InputError(f"{folder}: no notebooks here; `arckit init .` writes them")
    return [NotebookPair(script) for script in sorted(scripts)]


def read_notebook(path: Path) -> Any:
    """Read either half of a pair."""
    import_extra("jupytext")  # If it is missing, the file is not to blame.
    try:
        text = _read_text(path)
        _refuse_conflict(text, f"{path}: ")
        notebook = deepcopy(_parse(text, is_script=path.suffix == ".py"))
        _content(notebook)  # JSON that is no notebook fails here.
        for number, cell in enumerate(notebook.cells, 1):  # nbdime puts its markers into cells.
            if cell.cell_type == "code":
                _refuse_conflict(cell.source, f"{path}: cell {number}, ")
    except InputError:
        raise
    except Exception as error:  # jupytext and nbformat have no common type of error.
        raise InputError(f"{path}: cannot read the notebook ({one_line(error)})") from None
    return notebook


def _refuse_conflict(text: str, place: str) -> None:
    """Refuse the markers of a merge conflict, unless they are only a string in sound Python."""
    marker = _CONFLICT_MARKER.search(text)
    if not marker:
        return
    try:
        ast.parse(text)
    except SyntaxError:
        line = text.count("\n", 0, marker.start()) + 1
        advice = "resolve it, or give the other half to `arckit sync --keep`"
        raise InputError(f"{place}line {line}: the marker of a merge conflict; {advice}") from None


@lru_cache(maxsize=64)
def _parse(text: str, is_script: bool) -> Any:
    """One build reads the same notebook many times, and jupytext is slow."""
    # Left to guess, jupytext may choose a format in which magics stay commented out.
    file_format = _SCRIPT_FORMAT if is_script else "ipynb"
    return import_extra("jupytext").reads(text, file_format, as_version=4)


def unused_name(path: Path) -> Path:
    """Return a name for a copy of the file, which no command takes for a notebook."""
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(name for name in names if not name.exists())


def _sync_pair(pair: NotebookPair, kept: set[Path]) -> None:
    chosen = [half for half in (pair.script, pair.notebook) if half.resolve() in kept]
    if len(chosen) > 1:
        raise InputError(f"--keep: give {pair.script} or {pair.notebook}, not both")
    if not chosen:
        pair.sync(pair.edited_half())
        return

    [source] = chosen
    other = pair.notebook if source == pair.script else pair.script
    read_notebook(source)
    if other.exists():
        copy = unused_name(other)
        shutil.copyfile(other, copy)
        print(printable(f"Saved {other} as {copy}"))
        try:
            read_notebook(other)
        except InputError:  # Nothing can be taken over from it, so it is written anew.
            other.unlink()
    pair.sync(source)


def _content(notebook: Any) -> list[tuple[str, list[str], list[str]]]:
    """Return what both halves hold of each cell: its type, its lines and its tags."""
    return [
        (cell.cell_type, cell.source.rstrip().splitlines(), cell.metadata.get("tags", []))
        for cell in notebook.cells
    ]


def _metadata_filters(script: Any) -> dict[str, str]:
    """Tell jupytext that a script holds the kernel, the tags and whatever else it has already."""
    notebook_keys = {"kernelspec", *script.metadata} - {"jupytext"}
    cell_keys = {"tags", *(key for cell in script.cells for key in cell.metadata)}
    cell_keys -= _LAYOUT_KEYS
    return {
        "notebook_metadata_filter": ",".join([*sorted(notebook_keys), "-jupytext"]),
        "cell_metadata_filter": ",".join([*sorted(cell_keys), "-all"]),
    }


def _read_text(path: Path) -> str:
    return path.read_text("utf-8-sig")


def _update(path: Path, text: str) -> None:
    if not path.exists() or _read_text(path) != text:
        with replacing(path.resolve()) as partial:
            partial.write_text(text, "utf-8", newline="\n")
