"""Tasks that are spooled to a temporary file, so that any dataset takes little memory."""

from array import array
from typing import IO

import numpy as np

from arckit.tasks.task import Grid, Pair, Task

_HEADER = 8  # bytes, which hold the shapes of a pair's two grids
_MOST_DEMONSTRATIONS = 10  # as in the public sets


class Corpus:
    def __init__(self, spool: IO[bytes]) -> None:
        self.ids: list[str] = []
        self.fingerprints = array("Q")  # of each pair
        self._spool = spool
        self._offsets = array("q")  # of each pair in the spool
        self._first_pairs = array("q", [0])  # of each task
        self._test_counts = array("q")  # how many of a task's last pairs are its tests

    def add(self, task: Task, pairs: list[Pair]) -> None:
        """Keep these answered pairs of the task."""
        for pair in pairs:
            self._offsets.append(self._spool.tell())
            self.fingerprints.append(pair.fingerprint)
            self._spool.write(np.array([grid.shape for grid in pair.grids], np.uint16).tobytes())
            self._spool.writelines(grid.astype(np.int8).tobytes() for grid in pair.grids)
        tests = [pair for pair in pairs if any(pair is test for test in task.test)]
        self.ids.append(task.id)
        self._first_pairs.append(len(self._offsets))
        self._test_counts.append(min(max(len(tests), 1), len(pairs) - 1))

    def pairs_of(self, task: int) -> range:
        return range(self._first_pairs[task], self._first_pairs[task + 1])

    def draw(self, task: int, count: int, rng: np.random.Generator) -> list[Pair]:
        """Draw at most `count` of a task's pairs, and return them in their order."""
        pairs = self.pairs_of(task)
        chosen = rng.choice(len(pairs), min(count, len(pairs)), replace=False)
        return [self._read(pairs[index]) for index in sorted(chosen)]

    def task(self, index: int) -> Task:
        """Return the task with the pairs that were kept, less a large pool's surplus."""
        pairs = self.pairs_of(index)
        tests = self._test_counts[index]
        train = tuple(map(self._read, pairs[:-tests][:_MOST_DEMONSTRATIONS]))
        return Task(self.ids[index], train, tuple(map(self._read, pairs[-tests:])))

    def _read(self, index: int) -> Pair:
        self._spool.seek(self._offsets[index])
        shapes = np.frombuffer(self._spool.read(_HEADER), np.uint16).reshape(2, 2).tolist()
        return Pair(*(self._read_grid(*shape) for shape in shapes))

    def _read_grid(self, rows: int, columns: int) -> Grid:
        return np.frombuffer(self._spool.read(rows * columns), np.int8).reshape(rows, columns)
