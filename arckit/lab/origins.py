"""Trace a run back to its origins: its stages, or the runs that it was merged or reranked from.

A merged result does not say which solver gave a candidate, or how that one trained. The folders of
the origins do, for as long as they are there.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arckit.candidates import grid_key
from arckit.lab.opening import open_source, read_if_ours
from arckit.run.folder import MANIFEST
from arckit.run.journal import Journal
from arckit.run.report import Run
from arckit.support.errors import InputError
from arckit.support.files import read_as


@dataclass(frozen=True)
class Origin:
    """An origin is a run, with the parts that it was made of."""

    name: str  # The whole run has none.
    run: Run
    journals: list[Journal]
    parts: list["Origin"]

    def of(self, task_id: str) -> list["Origin"]:
        """Return the origins of a task's result. Parts that no longer add up to it are not used."""
        grids_of_parts = {grid for part in self.parts for grid in part._grids(task_id)}
        if self.parts and grids_of_parts == self._grids(task_id):
            return [origin for part in self.parts for origin in part.of(task_id)]
        return [self]

    def joint_trainings(self, task_id: str) -> list[dict[str, Any]]:
        """Return the summary of the task's joint training, or of all if we cannot tell which."""
        if task_id not in self.run.tasks.ids:
            return []
        if self.parts or not self.journals:
            return list(self.run.report.get("training", []))
        return [
            summary
            for journal in self.journals
            for shard, summary in journal.training.items()
            if task_id in journal.shares[shard]
        ]

    def messages(self, task_id: str) -> list[str]:
        """Return what went wrong in the work on a task, and what the solver warned of."""
        messages = [
            incident.message
            for journal in self.journals
            for incident in journal.incidents
            if incident.subject == f"task {task_id}"
        ]
        result = self.run.results.get(task_id)
        if result:
            messages += result.problems + result.warnings
            if not result.complete:
                messages.append("the work on this task was cut short")
        return list(dict.fromkeys(messages))

    def _grids(self, task_id: str) -> set[object]:
        result = self.run.results.get(task_id)
        rankings = enumerate(result.candidates if result else [])
        return {(test, grid_key(rival.grid)) for test, rivals in rankings for rival in rivals}


def trace(run: Run, name: str = "", above: Sequence[Path] = ()) -> Origin:
    """Open all that the run was made of. Runs may be merged in a circle, so skip those `above`."""
    above = [*above, run.folder.resolve()]
    parts = []
    for part_name, path in [*_stages(run), *_sources(run)]:
        if path.resolve() not in above:
            with suppress(InputError):  # It has been damaged or replaced since.
                full_name = f"{name}, {part_name}" if name else part_name
                parts.append(trace(open_source(path, run.tasks), full_name, above))
    return Origin(name, run, list(_journals(run.folder)), parts)


def _stages(run: Run) -> Iterator[tuple[str, Path]]:
    manifests = run.folder.glob(f"stages/*/{MANIFEST}")
    numbers = [int(path.parent.name) for path in manifests if path.parent.name.isdecimal()]
    for number in sorted(numbers):
        folder = run.folder / "stages" / str(number)
        solver = str(read_if_ours(folder / MANIFEST).get("solver"))
        yield f"stage {number} ({solver.partition('#')[0]})", folder


def _sources(run: Run) -> Iterator[tuple[str, Path]]:
    """A relative path is from where the run was made, which is here or else likely above it."""
    paths = [Path(text) for text in run.report.get("merged", [])]
    names_differ = len({path.name for path in paths}) == len(paths)
    for path in paths:
        places = [folder / path for folder in (Path.cwd(), *run.folder.resolve().parents)]
        found = next(filter(Path.exists, places), None)
        if found:
            yield path.name if names_differ else str(path), found


def _journals(folder: Path) -> Iterator[Journal]:
    for path in sorted(folder.glob("nodes/[0-9]*.json")):
        with suppress(InputError):  # The run itself would make a damaged one anew.
            yield read_as(Journal, path)
