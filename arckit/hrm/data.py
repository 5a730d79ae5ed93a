"""The HRM's data: the canvas, the pairs that a stage may see, their variants and their stream.

Each grid lies on the canvas, with end markers below it and to its right. The id map says which
row of the embedding table belongs to which view of which task.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arckit.augmentations import Symmetry, View, draw_view
from arckit.config import Config
from arckit.support.seeds import seeded, stable_hash
from arckit.tasks.load import load_tasks
from arckit.tasks.task import COLORS, Grid, Pair, Task

Tokens = NDArray[np.int64]
PADDING, END, FIRST_COLOR = 0, 1, 2
VOCABULARY = FIRST_COLOR + COLORS
_DRAWS = 5  # for each variant wanted; a task with few colors has only so many
_SYMMETRIES = tuple(Symmetry)  # stored by their place here


@dataclass(frozen=True)
class Canvas:
    rows: int = 1
    columns: int = 1

    def __len__(self) -> int:
        return self.rows * self.columns

    def __str__(self) -> str:
        return f"{self.rows} x {self.columns}"

    def encode(self, grid: Grid, top: int = 0, left: int = 0) -> Tokens:
        bottom, right = top + grid.shape[0], left + grid.shape[1]
        canvas = np.full((self.rows, self.columns), PADDING)
        canvas[top:bottom, left:right] = grid + FIRST_COLOR
        canvas[bottom : bottom + 1, left:right] = canvas[top:bottom, right : right + 1] = END
        return canvas.ravel()

    def decode(self, tokens: Tokens) -> Grid | None:
        """The largest rectangle of colors in the top left corner; of equals, the flattest."""
        canvas = tokens.reshape(self.rows, self.columns)
        widths = np.minimum.accumulate((canvas >= FIRST_COLOR).cumprod(axis=1).sum(axis=1))
        last = np.argmax(widths * np.arange(1, self.rows + 1))
        grid = canvas[: last + 1, : widths[last]] - FIRST_COLOR
        return grid.astype(np.int8) if grid.size else None

    def symmetries_for(self, task: Task) -> set[Symmetry]:
        """Those under which all its grids fit."""
        shapes, sides = _shapes(task), (self.rows, self.columns)
        return {s for s in Symmetry if np.less_equal(_extent(shapes, s), sides).all()}

    def misfit(self, task: Task, config: Config) -> str | None:
        """Why no view of the task can lie on this canvas, if none can."""
        if self.symmetries_for(task).intersection(_symmetries(task, config)):
            return None
        return (
            f"its grids need {Canvas(*_extent(_shapes(task), Symmetry.IDENTITY))} cells and the "
            f"canvas has {self}; in a new run, raise hrm.rows and hrm.columns or set them to 0"
        )

    def grown(self, tasks: Sequence[Task], config: Config) -> "Canvas":
        """A side that the settings leave open becomes long enough for every view of the tasks."""
        extents = [(self.rows, self.columns)]
        for task in tasks:
            shapes = _shapes(task) + _scaled_answers(task)
            extents += [_extent(shapes, symmetry) for symmetry in _symmetries(task, config)]
        rows, columns = _extent(extents, Symmetry.IDENTITY)
        return Canvas(config.hrm.rows or rows, config.hrm.columns or columns)


def _symmetries(task: Task, config: Config) -> tuple[Symmetry, ...]:
    return Symmetry.IDENTITY, *config.views.symmetries_for(task)


def _shapes(task: Task) -> list[tuple[int, ...]]:
    return [grid.shape for pair in task.train + task.test for grid in pair.grids]


def _scaled_answers(task: Task) -> list[tuple[int, ...]]:
    """Where all demonstrations scale alike, an answer may be larger than any grid in sight."""
    scales = {tuple(np.divide(pair.grids[-1].shape, pair.input.shape)) for pair in task.train}
    if len(scales) != 1 or not task.test:
        return []
    scaled = np.rint(np.multiply([pair.input.shape for pair in task.test], scales.pop()))
    return list(map(tuple, np.minimum(scaled, task.max_side).astype(int).tolist()))


def _extent(shapes: Sequence[tuple[int, ...]], symmetry: Symmetry) -> tuple[int, int]:
    rows, columns = map(max, zip(*shapes, strict=True))
    return (columns, rows) if symmetry.transposes else (rows, columns)


def training_tasks(config: Config) -> Sequence[Task]:
    return load_tasks(config.hrm.training_tasks) if config.hrm.training_tasks else ()


def finetuning_tasks(evaluation: Sequence[Task], training: Sequence[Task]) -> list[Task]:
    """Both sets, less every pair that would answer one of the evaluation's test inputs.

    Public training sets hold tasks of other evaluation sets, test outputs and all.
    """
    questions = [task.without_answers() for task in evaluation]
    asked = {pair.fingerprint for task in questions for pair in task.test}

    def safe(pairs: Sequence[Pair]) -> tuple[Pair, ...]:
        return tuple(pair for pair in pairs if Pair(pair.input).fingerprint not in asked)

    kept = (Task(task.id, safe(task.train), safe(task.test)) for task in training)
    return [*questions, *(task for task in kept if task.train)]


def traces(tasks: Sequence[Task]) -> Iterator[int]:
    """Hashes of what is learnt. A test pair also goes by its input, for when that is all we get."""
    for task in tasks:
        yield from (pair.fingerprint for pair in task.answered_pairs)
        yield from (Pair(pair.input).fingerprint for pair in task.test if pair.output is not None)


def identify_pairs(tasks: Sequence[Task]) -> str:
    """For a manifest: all that there is to learn from these tasks."""
    pairs = [[pair.fingerprint for pair in task.train + task.test] for task in tasks]
    return f"{len(tasks)} tasks with hash {stable_hash(pairs)[:16]}"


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
        key, looks, fitting = _key(task), _Appearance(task), canvas.symmetries_for(task)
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


class _Appearance:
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


class Lesson(NamedTuple):
    pairs: Sequence[Pair]
    variants: Sequence[Variant]


class EncodedPair(NamedTuple):
    id: int
    input: Tokens
    label: Tokens


class _Epoch(NamedTuple):
    order: NDArray[np.int64]  # of the lessons
    starts: NDArray[np.int64]  # of each, in that order
    choices: NDArray[np.float64]  # [lessons, 2] from 0 to 1: the variant, the pair that stays
    shifts: NDArray[np.float64]  # [examples, 2] from 0 to 1


class Stream:
    """An epoch visits each task once, and takes all its pairs under one variant."""

    def __init__(self, lessons: Sequence[Lesson], canvas: Canvas, seed: int) -> None:
        self.lessons, self.canvas, self.seed = lessons, canvas, seed
        self._counts = np.array([len(lesson.pairs) for lesson in lessons])
        self._length = int(self._counts.sum())
        self._epoch = lru_cache(1)(self._draw_epoch)

    def __getitem__(self, index: int) -> EncodedPair:
        epoch, place = self._epoch(index // self._length), index % self._length
        turn = int(epoch.starts.searchsorted(place, "right")) - 1
        pairs, variants = self.lessons[epoch.order[turn]]
        chosen, staying = (epoch.choices[turn] * (len(variants), len(pairs))).astype(int)
        variant, pair = variants[chosen], place - epoch.starts[turn]
        grids = [variant.view.apply(grid) for grid in pairs[pair].grids]
        room = (self.canvas.rows, self.canvas.columns) - np.maximum(*(g.shape for g in grids))
        # Test inputs lie in the corner, so one pair of each visit does too.
        offset = (0, 0) if pair == staying else (epoch.shifts[place] * (room + 1)).astype(int)
        return EncodedPair(variant.id, *(self.canvas.encode(grid, *offset) for grid in grids))

    def _draw_epoch(self, number: int) -> _Epoch:
        rng = seeded(self.seed, "epoch", number)
        order = rng.permutation(len(self.lessons))
        starts = self._counts[order].cumsum() - self._counts[order]
        return _Epoch(order, starts, rng.random((len(order), 2)), rng.random((self._length, 2)))


def misfit_warning(tasks: Sequence[Task], config: Config) -> str | None:
    canvas = Canvas().grown(tasks, config)
    misfits = [f"{task.id}: {why}" for task in tasks if (why := canvas.misfit(task, config))]
    if not misfits:
        return None
    return f"{len(misfits)} of {len(tasks)} tasks are left out, such as {misfits[0]}"
