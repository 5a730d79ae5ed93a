"""The id map: which row of the embedding table belongs to which view of which task."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arckit.config import Config
from arckit.hrm.canvas import Canvas
from arckit.seeds import seeded, stable_hash
from arckit.tasks.task import COLORS, Task
from arckit.tasks.views import Symmetry, View, draw_view

_DRAWS = 5  # for each variant wanted; a task with few colors has only so many
_SYMMETRIES = tuple(Symmetry)  # stored by their place here


class Variant(NamedTuple):
    id: int
    view: View


class IdMap:
    """A task goes by its demonstrations, because ids such as `task1` recur in other sets."""

    def __init__(self) -> None:
        self._known: dict[int, list[Variant]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def enrol(self, task: Task, canvas: Canvas, config: Config, seed: int) -> None:
        """Add to the task's variants, until as many fit the canvas as the settings ask for."""
        key, looks, fitting = _key(task), _Looks(task), canvas.symmetries_for(task)
        seen = {looks.under(variant.view) for variant in self.fitting(task, canvas)}
        for view in _views(task, config, seed):
            if len(seen) >= config.hrm.variants:
                break
            if view.symmetry in fitting and (look := looks.under(view)) not in seen:
                seen.add(look)
                self._add(key, view)

    def fitting(self, task: Task, canvas: Canvas) -> list[Variant]:
        symmetries = canvas.symmetries_for(task)
        return [variant for variant in self.of(task) if variant.view.symmetry in symmetries]

    def of(self, task: Task) -> list[Variant]:
        return self._known.get(_key(task), [])

    def only(self, task: Task) -> "IdMap":
        """With the task's variants numbered from zero."""
        ids, key = IdMap(), _key(task)
        for variant in self.of(task):
            ids._add(key, variant.view)
        return ids

    def to_array(self) -> NDArray[np.int64]:
        """A row for each id: the task's key, the symmetry and the colors."""
        rows = np.empty((len(self), 2 + COLORS), np.int64)
        for key, variants in self._known.items():
            for row, view in variants:
                rows[row] = key, _SYMMETRIES.index(view.symmetry), *view.colors
        return rows

    @classmethod
    def from_array(cls, rows: NDArray[np.int64]) -> "IdMap":
        ids = cls()
        for key, symmetry, *colors in rows.tolist():
            ids._add(key, View(_SYMMETRIES[symmetry], tuple(colors)))
        return ids

    def _add(self, key: int, view: View) -> None:
        self._known.setdefault(key, []).append(Variant(self._count, view))
        self._count += 1


class _Looks:
    """Tells when two views show the same, as a row does upside down."""

    def __init__(self, task: Task) -> None:
        grids = task.visible_grids
        self._colors = np.unique(np.concatenate(grids, axis=None)).tolist()
        turned = [[symmetry.apply(grid).tolist() for grid in grids] for symmetry in Symmetry]
        self._first_alike = dict(zip(Symmetry, map(turned.index, turned), strict=True))

    def under(self, view: View) -> Hashable:
        return self._first_alike[view.symmetry], *(view.colors[color] for color in self._colors)


def _key(task: Task) -> int:
    return int(stable_hash(sorted(pair.fingerprint for pair in task.train))[:15], 16)


def _views(task: Task, config: Config, seed: int) -> Iterator[View]:
    rng, turns = seeded(seed, _key(task), "variants"), range(1, _DRAWS * config.hrm.variants)
    drawn = (replace(draw_view(task, turn, config.views, rng), order=()) for turn in turns)
    return chain([View()], drawn)
