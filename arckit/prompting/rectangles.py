"""Dividing a grid into solid rectangles, always taking the largest that remains."""

import heapq

import numpy as np
from numpy.typing import NDArray

from arckit.tasks.task import Grid


def greedy_rectangles(grid: Grid, background: int) -> NDArray[np.int64]:
    """Labels by ascending color. Ties go to the leftmost, the topmost, and then the tallest."""
    labels, count = np.zeros(grid.shape, np.int64), 0
    bounds = _run_lengths(grid) * _run_lengths(grid.T).T
    for color in sorted(set(np.unique(grid).tolist()) - {background}):
        mask = grid == color
        free = [int.from_bytes(row, "little") for row in np.packbits(mask, 1, bitorder="little")]
        tops, lefts = (axis.tolist() for axis in np.nonzero(mask))
        # Areas only shrink, so a corner is measured only when its last known area leads.
        corners = sorted(zip((-bounds[mask]).tolist(), lefts, tops, strict=True))
        while corners:
            bound, left, top = heapq.heappop(corners)
            area, height = _largest(free, top, left)
            if area == -bound:
                width, count = area // height, count + 1
                labels[top : top + height, left : left + width] = count
                for row in range(top, top + height):
                    free[row] &= ~((1 << width) - 1 << left)
            elif area:
                heapq.heappush(corners, (-area, left, top))
    return labels


def _largest(free: list[int], top: int, left: int) -> tuple[int, int]:
    """Area and height of the best rectangle with this corner. A row is a bit for each cell."""
    best, shared = (0, 0), -1
    for row in range(top, len(free)):
        shared &= free[row] >> left
        if not (width := (shared ^ shared + 1).bit_length() - 1):
            break
        best = max(best, (width * (row - top + 1), row - top + 1))
    return best


def _run_lengths(grid: Grid) -> NDArray[np.int64]:
    """From each cell to the right, for as long as the color stays."""
    lengths = np.ones(grid.shape, np.int64)
    for column in reversed(range(grid.shape[1] - 1)):
        lengths[:, column] += lengths[:, column + 1] * (grid[:, column] == grid[:, column + 1])
    return lengths
