"""Training batches: shuffled, built on demand, and grouped by length to avoid padding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil

from arckit.llm.format import Example
from arckit.seeds import seeded

_POOL = 512  # batches that are built and sorted together


@dataclass(frozen=True)
class Examples:
    """`make(index)` always gives the same example, so a resumed run sees the same data."""

    count: int
    make: Callable[[int], Example]
    seed: int

    def batch_count(self, size: int) -> int:
        return ceil(self.count / size)

    def batches(self, size: int, start: int = 0) -> Iterator[list[Example]]:
        order = seeded(self.seed, "examples").permutation(self.count)
        for first in range(start - start % _POOL, self.batch_count(size), _POOL):
            indices = order[first * size : (first + _POOL) * size].tolist()
            pool = sorted(map(self.make, indices), key=lambda example: len(example.tokens))
            starts = seeded(self.seed, "batches", first).permutation(range(0, len(pool), size))
            for at in starts[max(start - first, 0) :]:
                yield pool[at : at + size]
            del pool  # before the next is built
