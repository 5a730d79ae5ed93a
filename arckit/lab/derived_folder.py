"""Save a derived run, which is one that was merged or reranked from others.

Its `run.json` lists the hash of each file that was written. A later merge or rerank into the same
folder replaces or deletes only the files that still match that list.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from arckit.lab.opening import has_placeholders, read_if_ours
from arckit.run.folder import MANIFEST, REPORT, SUBMISSION, result_path
from arckit.run.report import Run
from arckit.support.errors import InputError
from arckit.support.files import PathLike, write_versioned
from arckit.support.manifest import make_folder
from arckit.tasks.task import TaskSet, identify


def save_derived(run: Run, sources: Sequence[Run], tasks_path: PathLike | None = None) -> None:
    """Write `run` into its folder, unless that would harm one of its inputs or a user's file."""
    out = run.folder
    inputs = [path for source in sources for path in _files_read(source)]
    if tasks_path is not None:
        inputs.append(Path(tasks_path).expanduser())
    make_folder(out)  # Until it is made, a path such as `new/../run` leads nowhere.
    try:
        replaceable = _earlier_output(out)
        targets = [out / SUBMISSION, out / REPORT, out / MANIFEST, *replaceable]
        targets += [result_path(out, task_id) for task_id in run.tasks.ids]
        _refuse_inputs(out, targets, inputs)
        _refuse_foreign_files(out, targets, replaceable)
        manifest = {"derived": True, "tasks": _identify_tasks(run.tasks, sources)}
        with TemporaryDirectory(prefix=".new-", dir=out) as scratch:
            _write(run, Path(scratch))
            _move_in(Path(scratch), out, manifest, replaceable)
    except OSError as error:
        raise InputError(f"{out}: cannot write there ({error.strerror})") from None


def _files_read(source: Run) -> list[Path]:
    """List the paths that a source comes from. The `folder` of a plain submission is its file."""
    folder = source.folder
    results = [result_path(folder, task_id) for task_id in source.results]
    return [folder, folder / SUBMISSION, folder / REPORT, folder / MANIFEST, *results]


def _earlier_output(out: Path) -> list[Path]:
    """List the files in `out` that a merge or a rerank wrote, and that nobody has changed since."""
    if not (out / MANIFEST).exists():
        is_derived = "merged" in read_if_ours(out / REPORT)  # It may consist of these two alone.
        return [out / SUBMISSION, out / REPORT] if is_derived else []
    manifest = read_if_ours(out / MANIFEST)
    if not manifest.get("derived"):
        return []
    written = set(manifest.get("files", []))
    present = [out / SUBMISSION, out / REPORT, *out.glob("candidates/*.json")]
    unchanged = [path for path in present if path.is_file() and _record(path, out) in written]
    return [out / MANIFEST, *unchanged]


def _refuse_inputs(out: Path, targets: Sequence[Path], inputs: Sequence[Path]) -> None:
    protected = {_inode(path): path for path in inputs if path.exists()}
    for target in [out, *targets]:
        if target.exists() and _inode(target) in protected:
            harmed = protected[_inode(target)]
            raise InputError(f"{out}: would overwrite the input {harmed}; choose another folder")


def _refuse_foreign_files(out: Path, targets: Sequence[Path], replaceable: Sequence[Path]) -> None:
    ours = set(replaceable)
    for target in targets:
        if os.path.lexists(target) and target not in ours:
            name = target.relative_to(out)
            raise InputError(f"{out}: would overwrite {name}; choose another folder")


def _identify_tasks(tasks: TaskSet, sources: Sequence[Run]) -> str | None:
    """Return the tasks' hash. If they were not given, a source's folder may have it."""
    if not has_placeholders(tasks):
        return identify(tasks)
    for source in sources:
        identity: str | None = read_if_ours(source.folder / MANIFEST).get("tasks")
        if identity and len(source.tasks) == len(tasks):
            return identity
    return None


def _write(run: Run, folder: Path) -> None:
    (folder / "candidates").mkdir()
    for task_id, result in run.results.items():
        write_versioned(result_path(folder, task_id), result)
    run.submission.save(folder / SUBMISSION)
    write_versioned(folder / REPORT, run.report, indent=1)


def _move_in(scratch: Path, out: Path, manifest: dict[str, Any], old_files: Sequence[Path]) -> None:
    """Replace the old files by those in `scratch`, so that it can be tried again if it is cut off.

    The report goes first and comes back last, because a folder without one does not open as a run.
    """
    old_files = [path for path in old_files if path.name != MANIFEST and path.exists()]
    new_files = [*scratch.glob("candidates/*.json"), scratch / SUBMISSION, scratch / REPORT]
    old_records = [_record(path, out) for path in old_files]
    new_records = [_record(path, scratch) for path in new_files]

    (out / "candidates").mkdir(exist_ok=True)
    write_versioned(out / MANIFEST, manifest | {"files": old_records + new_records}, indent=1)
    (out / REPORT).unlink(missing_ok=True)
    for path in old_files:
        path.unlink(missing_ok=True)
    for path in new_files:
        path.replace(out / path.relative_to(scratch))
    write_versioned(out / MANIFEST, manifest | {"files": sorted(new_records)}, indent=1)


def _record(file: Path, folder: Path) -> str:
    digest = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    return f"{file.relative_to(folder).as_posix()} {digest}"


def _inode(path: Path) -> tuple[int, int]:
    """Identify a file or a folder, through any link and any spelling of its path."""
    status = path.stat()
    return status.st_dev, status.st_ino
