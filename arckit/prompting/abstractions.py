"""ARGA's abstractions (Xu, Khalil and Sanner, 2023) are nine ways to split a grid into objects."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from arckit.tasks.task import Grid

Labels = NDArray[np.int64]  # the number of each cell's object, or 0 if it has none

# A cell in the middle is connected to these.
_SIDES = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])
_COLUMN = np.array([[0, 1, 0], [0, 1, 0], [0, 1, 0]])
_ROW = _COLUMN.T


@dataclass(frozen=True)
class Abstraction:
    label: Callable[[Grid, int], Labels]  # from the grid and its background
    on_black: bool = False  # whatever the grid's own background is
    multicolor: bool = False


def _whole_grid(grid: Grid, background: int) -> Labels:
    return np.ones(grid.shape, np.int64)


def _regions(grid: Grid, background: int | None, connected: NDArray[np.int64] = _SIDES) -> Labels:
    """Label the connected regions of each color but the background, by ascending color."""
    labels = np.zeros(grid.shape, np.int64)
    count = 0
    for color in _colors(grid, background):
        regions, new_count = scipy.ndimage.label(grid == color, connected)
        labels = np.where(regions > 0, regions + count, labels)
        count += new_count
    return labels


def _all_regions(grid: Grid, background: int) -> Labels:
    return _regions(grid, None)


def _inner_regions(grid: Grid, background: int, corners_only: bool) -> Labels:
    """Label all regions but those of the background that reach a corner, or any edge."""
    rim = np.zeros(grid.shape, bool)
    if corners_only:
        rim[np.ix_([0, -1], [0, -1])] = True
    else:
        rim[[0, -1], :] = True
        rim[:, [0, -1]] = True
    labels = _regions(grid, None)
    outside = labels[rim & (grid == background)]
    return np.where(np.isin(labels, outside), 0, labels)


def _multicolor_regions(grid: Grid, background: int) -> Labels:
    labels: Labels = scipy.ndimage.label(grid != background)[0]
    return labels


def _largest_rectangles(grid: Grid, background: int) -> Labels:
    """Label the largest rectangle that is left of each color, again and again.

    Ties go to the leftmost, the topmost, and then the tallest.
    """
    labels = np.zeros(grid.shape, np.int64)
    count = 0
    area_bounds = _run_lengths(grid) * _run_lengths(grid.T).T
    for color in _colors(grid, background):
        mask = grid == color
        # Each row is an integer, with a bit for each of its cells that no rectangle has yet.
        packed = np.packbits(mask, axis=1, bitorder="little")
        free = [int.from_bytes(row, "little") for row in packed]
        tops, lefts = np.nonzero(mask)
        # This is a heap of top left corners, with the largest area first. Areas only shrink, so a
        # corner is measured only when it comes to the top.
        negated_areas = -area_bounds[mask]
        corners = sorted(zip(negated_areas.tolist(), lefts.tolist(), tops.tolist(), strict=True))
        while corners:
            negated_area, left, top = heapq.heappop(corners)
            area, height = _largest_from_corner(free, top, left)
            if area == -negated_area:
                width = area // height
                count += 1
                labels[top : top + height, left : left + width] = count
                taken = (2**width - 1) << left
                for row in range(top, top + height):
                    free[row] &= ~taken
            elif area > 0:
                heapq.heappush(corners, (-area, left, top))
    return labels


def _largest_from_corner(free: list[int], top: int, left: int) -> tuple[int, int]:
    """Return the area and the height of the best free rectangle with this top left corner."""
    best = (0, 0)
    free_in_all_rows = ~0
    for row in range(top, len(free)):
        free_in_all_rows &= free[row] >> left
        # Adding one flips the lowest run of ones, and the zero above it.
        flipped = free_in_all_rows ^ (free_in_all_rows + 1)
        width = flipped.bit_length() - 1
        if width == 0:
            break
        height = row - top + 1
        best = max(best, (width * height, height))
    return best


def _run_lengths(grid: Grid) -> NDArray[np.int64]:
    """Count from each cell to the right, for as long as the color stays."""
    lengths = np.ones(grid.shape, np.int64)
    goes_on = grid[:, :-1] == grid[:, 1:]
    for column in reversed(range(grid.shape[1] - 1)):
        lengths[:, column] += np.where(goes_on[:, column], lengths[:, column + 1], 0)
    return lengths


def _colors(grid: Grid, background: int | None) -> list[int]:
    return [color for color in np.unique(grid).tolist() if color != background]


ABSTRACTIONS = {
    "na": Abstraction(_whole_grid, multicolor=True),
    "nbccg": Abstraction(_regions, on_black=True),
    "ccgbr": Abstraction(partial(_inner_regions, corners_only=True)),
    "ccgbr2": Abstraction(partial(_inner_regions, corners_only=False)),
    "ccg": Abstraction(_all_regions),
    "mcccg": Abstraction(_multicolor_regions, multicolor=True),
    "lrg": Abstraction(_largest_rectangles, on_black=True),
    "nbvcg": Abstraction(partial(_regions, connected=_COLUMN)),
    "nbhcg": Abstraction(partial(_regions, connected=_ROW)),
}
