"""The endless stream of training examples. Any one can be made without those before it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arckit.hrm.canvas import Canvas, Tokens
from arckit.hrm.variants import Variant
from arckit.seeds import seeded
from arckit.tasks.task import Pair


class Lesson(NamedTuple):
    pairs: Sequence[Pair]
    variants: Sequence[Variant]


class Example(NamedTuple):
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

    def __getitem__(self, index: int) -> Example:
        epoch, place = self._epoch(index // self._length), index % self._length
        turn = int(epoch.starts.searchsorted(place, "right")) - 1
        pairs, variants = self.lessons[epoch.order[turn]]
        chosen, staying = (epoch.choices[turn] * (len(variants), len(pairs))).astype(int)
        variant, pair = variants[chosen], place - epoch.starts[turn]
        grids = [variant.view.apply(grid) for grid in pairs[pair].grids]
        room = (self.canvas.rows, self.canvas.columns) - np.maximum(*(g.shape for g in grids))
        # Test inputs lie in the corner, so one pair of each visit does too.
        offset = (0, 0) if pair == staying else (epoch.shifts[place] * (room + 1)).astype(int)
        return Example(variant.id, *(self.canvas.encode(grid, *offset) for grid in grids))

    def _draw_epoch(self, number: int) -> _Epoch:
        rng = seeded(self.seed, "epoch", number)
        order = rng.permutation(len(self.lessons))
        starts = self._counts[order].cumsum() - self._counts[order]
        return _Epoch(order, starts, rng.random((len(order), 2)), rng.random((self._length, 2)))
