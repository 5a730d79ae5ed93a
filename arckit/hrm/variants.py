"""A variant is one view of one task. The id map gives each its row in the table of embeddings."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arckit.augmentations import Symmetry, View, draw_view
from arckit.config import Config
from arckit.hrm.canvas import Canvas
from arckit.support.seeds import seeded, stable_hash
from arckit.tasks.task import COLORS, Task

_DRAWS_PER_VARIANT = 5  # at most, since a task with few colors has only so many variants
_SYMMETRIES = tuple(Symmetry)  # a checkpoint stores a symmetry by its place here


class Variant(NamedTuple):
    id: int
    view: View


class IdMap:
    """A task goes by its demonstrations, because ids such as `task1` recur in other sets."""

    def __init__(self) -> None:
        self._by_task: dict[int, list[Variant]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def enrol(self, task: Task, canvas: Canvas, config: Config, seed: int) -> None:
        """Add to the task's variants, until as many fit the canvas as the settings ask for."""
        key = _key(task)
        symmetries = canvas.symmetries_for(task)
        appearance = _Appearance(task)
        seen = {appearance.under(variant.view) for variant in self.fitting(task, canvas)}
        for view in _draw_views(task, config, seed):
            if len(seen) >= config.hrm.variants:
                break
            look = appearance.under(view)
            if view.symmetry in symmetries and look not in seen:
                seen.add(look)
                self._add(key, view)

    def of(self, task: Task) -> list[Variant]:
        return self._by_task.get(_key(task), [])

    def fitting(self, task: Task, canvas: Canvas) -> list[Variant]:
        symmetries = canvas.symmetries_for(task)
        return [variant for variant in self.of(task) if variant.view.symmetry in symmetries]

    def only(self, task: Task) -> "IdMap":
        """Return a map of this task's variants alone, numbered from zero."""
        ids = IdMap()
        key = _key(task)
        for variant in self.of(task):
            ids._add(key, variant.view)
        return ids

    def to_array(self) -> NDArray[np.int64]:
        """Return a row for each id, with the task's key, the symmetry and the colors."""
        rows = np.empty((len(self), 2 + COLORS), np.int64)
        for key, variants in self._by_task.items():
            for row, view in variants:
                rows[row] = [key, _SYMMETRIES.index(view.symmetry), *view.colors]
        return rows

    @classmethod
    def from_array(cls, rows: NDArray[np.int64]) -> "IdMap":
        ids = cls()
        for key, symmetry, *colors in rows.tolist():
            ids._add(key, View(_SYMMETRIES[symmetry], tuple(colors)))
        return ids

    def _add(self, key: int, view: View) -> None:
        self._by_task.setdefault(key, []).append(Variant(self._count, view))
        self._count += 1


class _Appearance:
    """This tells when two views of a task show the same, as a single row does upside down."""

    def __init__(self, task: Task) -> None:
        grids = task.visible_grids
        self._colors = np.unique(np.concatenate(grids, axis=None)).tolist()
        images = {
            symmetry: [symmetry.apply(grid).tolist() for grid in grids] for symmetry in Symmetry
        }
        in_order = list(images.values())
        self._first_alike = {symmetry: in_order.index(images[symmetry]) for symmetry in Symmetry}

    def under(self, view: View) -> Hashable:
        colors = tuple(view.colors[color] for color in self._colors)
        return self._first_alike[view.symmetry], colors


def _key(task: Task) -> int:
    digest = stable_hash(sorted(pair.fingerprint for pair in task.train))
    return int(digest[:15], 16)  # which fits a signed 64-bit integer


def _draw_views(task: Task, config: Config, seed: int) -> Iterator[View]:
    """The task as it is comes first. The HRM sees one pair at a time, so no view has an order."""
    yield View()
    rng = seeded(seed, _key(task), "variants")
    for index in range(1, _DRAWS_PER_VARIANT * config.hrm.variants):
        yield replace(draw_view(task, index, config.views, rng), order=())
