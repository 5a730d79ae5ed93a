"""Tasks spooled to a temporary file, so that a dataset of any size takes little memory."""

from array import array
from collections.abc import Iterable
from typing import IO

import numpy as np

from arckit.tasks.task import Pair, Task

_HEADER = 8  # bytes: the shapes of a pair's two grids
_MOST_DEMONSTRATIONS = 10  # as in the public sets


class Corpus:
    """Keeps the answered pairs that are small enough, of the tasks that have two or more."""

    def __init__(self, tasks: Iterable[Task], max_cells: int, spool: IO[bytes]) -> None:
        self.ids: list[str] = []
        self.fingerprints = array("Q")  # of each pair
        self._tests = array("q")  # how many of a task's last pairs are its tests
        self._spool, self._offsets, self._firsts = spool, array("q"), array("q", [0])
        for task in tasks:
            small = [p for p in task.answered_pairs if max(map(np.size, p.grids)) <= max_cells]
            if len(small) > 1:
                for pair in small:
                    self._append(pair)
                self.ids.append(task.id)
                self._tests.append(max(sum(any(p is t for t in task.test) for p in small), 1))
                self._firsts.append(len(self._offsets))

    def pairs_of(self, task: int) -> range:
        return range(self._firsts[task], self._firsts[task + 1])

    def draw(self, task: int, count: int, rng: np.random.Generator) -> list[Pair]:
        """At most `count` of a task's pairs, in their order."""
        pairs = self.pairs_of(task)
        chosen = rng.choice(len(pairs), min(count, len(pairs)), replace=False)
        return [self._read(pairs[index]) for index in sorted(chosen)]

    def task(self, index: int) -> Task:
        """As it was given, but for what is too large, and a pool's surplus of demonstrations."""
        pairs, tests = self.pairs_of(index), min(self._tests[index], len(self.pairs_of(index)) - 1)
        parts = pairs[:-tests][:_MOST_DEMONSTRATIONS], pairs[-tests:]
        return Task(self.ids[index], *(tuple(map(self._read, part)) for part in parts))

    def _append(self, pair: Pair) -> None:
        self._offsets.append(self._spool.tell())
        self.fingerprints.append(pair.fingerprint)
        self._spool.write(np.array([grid.shape for grid in pair.grids], np.uint16).tobytes())
        self._spool.writelines(grid.astype(np.int8).tobytes() for grid in pair.grids)

    def _read(self, index: int) -> Pair:
        self._spool.seek(self._offsets[index])
        shapes = np.frombuffer(self._spool.read(_HEADER), np.uint16).reshape(2, 2).tolist()
        cells = (np.frombuffer(self._spool.read(h * w), np.int8).reshape(h, w) for h, w in shapes)
        return Pair(*cells)
