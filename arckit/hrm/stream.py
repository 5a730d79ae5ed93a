"""The stream is an endless sequence of training examples, any of which can be had by its index."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arckit.hrm.canvas import Canvas, Tokens
from arckit.hrm.variants import Variant
from arckit.support.seeds import seeded
from arckit.tasks.task import Pair


class EnrolledTask(NamedTuple):
    pairs: Sequence[Pair]
    variants: Sequence[Variant]


class EncodedPair(NamedTuple):
    id: int  # of its variant
    input: Tokens
    label: Tokens


class _Epoch(NamedTuple):
    order: NDArray[np.int64]  # for each visit, the index of its task
    starts: NDArray[np.int64]  # for each visit, the place of its first example
    choices: NDArray[np.float64]  # [visits, 2] from 0 to 1: the variant, and the unshifted pair
    shifts: NDArray[np.float64]  # [examples, 2] from 0 to 1: down, and to the right


class Stream:
    """An epoch visits each task once, and takes all its pairs under one variant."""

    def __init__(self, tasks: Sequence[EnrolledTask], canvas: Canvas, seed: int) -> None:
        self.tasks = tasks
        self.canvas = canvas
        self.seed = seed
        self._pair_counts = np.array([len(task.pairs) for task in tasks])
        self._epoch_length = int(self._pair_counts.sum())
        self._epoch = lru_cache(1)(self._draw_epoch)

    def __getitem__(self, index: int) -> EncodedPair:
        epoch_number, place = divmod(index, self._epoch_length)
        epoch = self._epoch(epoch_number)
        visit = int(epoch.starts.searchsorted(place, "right")) - 1
        pairs, variants = self.tasks[epoch.order[visit]]
        variant_choice, pair_choice = epoch.choices[visit]
        variant = variants[int(variant_choice * len(variants))]
        pair_index = place - epoch.starts[visit]
        question, answer = map(variant.view.apply, pairs[pair_index].grids)

        # Test inputs lie in the corner, so one pair of each visit does too.
        if pair_index == int(pair_choice * len(pairs)):
            offset = [0, 0]
        else:
            extent = np.maximum(question.shape, answer.shape)
            room = np.subtract((self.canvas.rows, self.canvas.columns), extent)
            offset = (epoch.shifts[place] * (room + 1)).astype(int).tolist()
        encode = self.canvas.encode
        return EncodedPair(variant.id, encode(question, *offset), encode(answer, *offset))

    def _draw_epoch(self, number: int) -> _Epoch:
        rng = seeded(self.seed, "epoch", number)
        order = rng.permutation(len(self.tasks))
        counts = self._pair_counts[order]
        return _Epoch(
            order,
            starts=counts.cumsum() - counts,
            choices=rng.random((len(order), 2)),
            shifts=rng.random((self._epoch_length, 2)),
        )
